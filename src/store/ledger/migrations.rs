//! Brings a ledger's tables up to this release's version.
//!
//! To change the tables, add a file to `migrations/` and list it here. Never change the statements
//! of one that has been released. Only a writer migrates, so every query that a command runs must
//! also cope with the older versions.

use crate::store::database::Database;
use crate::{Error, Result};

/// A ledger of version N has had the first N of these.
pub(super) const MIGRATIONS: [&str; 4] = [
    include_str!("migrations/0001_rounds.sql"),
    include_str!("migrations/0002_tasks.sql"),
    include_str!("migrations/0003_landing.sql"),
    include_str!("migrations/0004_requests.sql"),
];

pub(super) const LATEST_VERSION: u32 = MIGRATIONS.len() as u32;

/// Applies the migrations that the database lacks, all in one transaction.
pub(super) fn apply(database: &Database) -> Result<()> {
    if database.stored_version()? == LATEST_VERSION {
        return Ok(());
    }

    database.transaction(|| {
        // Another process may have migrated it while this one waited for the write lock.
        let version = database.stored_version()?;
        refuse_newer(database, version)?;
        for migration in &MIGRATIONS[version as usize..] {
            database.batch(migration)?;
        }
        database.set_version(LATEST_VERSION)
    })
}

pub(super) fn refuse_newer(database: &Database, version: u32) -> Result<()> {
    if version <= LATEST_VERSION {
        return Ok(());
    }
    let path = database.path().display();
    let message = format!("{path} has version {version}, from a newer desk");
    Err(Error::refused(message).hint("upgrade desk"))
}
