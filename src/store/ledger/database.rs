//! Opens the ledger's database.

use std::ops::Deref;
use std::time::Duration;

use crate::fs::home::Home;
use crate::store::database::{Database, Design};
use crate::{Error, Result};

const DIR: &str = "state";
pub const FILE: &str = "ledger.db";

const DESIGN: Design = Design {
    file: FILE,
    version: 1,
    schema: include_str!("schema.sql"),
    // Transactions take milliseconds, so only a stopped process keeps us waiting this long.
    patience: Duration::from_secs(10),
    remedy: "restore it from a backup, or stop the server and move ledger.db* away, which forgets \
             waiting jobs, holds and spending",
};

/// The default ledger has no database. It is empty, and keeps nothing that it is told.
#[derive(Debug, Default)]
pub struct Ledger(Database);

impl Deref for Ledger {
    type Target = Database;

    fn deref(&self) -> &Database {
        &self.0
    }
}

impl Ledger {
    /// Opens the home's ledger. A home that has none gets the default one, and is left unchanged.
    pub fn open(home: &Home) -> Result<Self> {
        let folder = home.path().join(DIR);
        if !folder.join(FILE).exists() {
            return Ok(Self::default());
        }
        let database = Database::connect(&folder, &DESIGN)?;
        match database.version()? {
            0 => Ok(Self::default()),
            version if version > DESIGN.version => {
                let path = database.path().display();
                Err(
                    Error::refused(format!("{path} has version {version}, from a newer desk"))
                        .hint("upgrade desk"),
                )
            }
            _ => Ok(Self(database)),
        }
    }

    /// Like [`Self::open`], for a reader that can do without. A failure is reported.
    pub fn open_or_empty(home: &Home) -> Self {
        home.or_report(Self::open(home)).unwrap_or_default()
    }

    /// Opens the home's ledger, and makes it first if there is none.
    pub fn create(home: &Home) -> Result<Self> {
        let ledger = Self::open(home)?;
        if ledger.has_file() {
            return ledger.add_task_tables();
        }
        Database::create(&home.ensure_dir(DIR)?, &DESIGN)
            .map(Self)?
            .add_task_tables()
    }

    /// An empty ledger that is gone when it is dropped.
    pub fn in_memory() -> Result<Self> {
        Database::in_memory(&DESIGN).map(Self)?.add_task_tables()
    }

    /// Returns once every commit so far, by any process, is durable.
    pub fn sync(&self) -> Result<()> {
        self.batch("PRAGMA synchronous = FULL")?;
        let synced = self.run("UPDATE syncs SET count = count + 1", []);
        self.batch("PRAGMA synchronous = NORMAL")
            .and(synced.map(drop))
    }

    /// Returns true the first time that it is called for `what`.
    pub(super) fn is_first(&self, what: &str) -> Result<bool> {
        Ok(self.run("INSERT OR IGNORE INTO done VALUES (?)", [what])? > 0)
    }
}
