//! Opens the ledger's database, and runs statements on it.
//!
//! Reading makes no file and migrates none. It works in a sandbox, and a home with no ledger reads
//! as empty. The first write makes or migrates the file, and fails if it cannot.

use std::cell::{Cell, OnceCell};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::Params;
use rusqlite::types::FromSql;

use super::migrations::{self, LATEST_VERSION, MIGRATIONS};
use crate::Result;
use crate::fs::dir::Dir;
use crate::fs::home::Home;
use crate::store::database::{Database, Design, FromRow};

const DIR: &str = "state";
pub const FILE: &str = "ledger.db";

/// A new ledger starts at version 1, and is then migrated like an old one.
const DESIGN: Design = Design {
    file: FILE,
    version: 1,
    schema: MIGRATIONS[0],
    // Transactions take milliseconds, so only a stopped process keeps us waiting this long.
    busy_timeout: Duration::from_secs(10),
    remedy: "restore it from a backup, or stop the server and move ledger.db* away, which forgets \
             waiting jobs, holds and spending",
};

#[derive(Debug)]
pub struct Ledger {
    /// The folder that the file is in, or will be made in.
    folder: PathBuf,
    /// It is unset until there is a file.
    database: OnceCell<Database>,
    /// The inode of the file that [`Self::open`] found, by which a replaced file is noticed.
    inode: Option<u64>,
    /// The database is known to have the latest version.
    is_migrated: Cell<bool>,
}

impl Ledger {
    /// Opens the home's ledger. A home that has none is left unchanged until the first write.
    pub fn open(home: &Home) -> Result<Self> {
        let folder = home.path().join(DIR);
        let Some(inode) = inode_of_file(&folder) else {
            return Ok(Self::unopened(home));
        };

        let database = Database::connect(&folder, &DESIGN)?;
        let version = database.version()?;
        migrations::refuse_newer(&database, version)?;
        if version == 0 {
            // Another process is making the tables, or was killed before it had.
            return Ok(Self::unopened(home));
        }
        Ok(Self {
            folder,
            database: database.into(),
            inode: Some(inode),
            is_migrated: Cell::new(version == LATEST_VERSION),
        })
    }

    /// Like [`Self::open`], for a reader that can do without. A failure is reported.
    pub fn open_or_empty(home: &Home) -> Self {
        home.or_report(Self::open(home))
            .unwrap_or_else(|| Self::unopened(home))
    }

    /// Opens the home's ledger, and makes or migrates it now instead of at the first write.
    pub fn create(home: &Home) -> Result<Self> {
        let ledger = Self::open(home)?;
        ledger.writable()?;
        Ok(ledger)
    }

    /// An empty ledger that is gone when it is dropped.
    pub fn in_memory() -> Result<Self> {
        let database = Database::in_memory(&DESIGN)?;
        migrations::apply(&database)?;
        Ok(Self {
            folder: PathBuf::new(),
            database: database.into(),
            inode: None,
            is_migrated: Cell::new(true),
        })
    }

    /// A ledger that reads as empty, until a write has opened or made its file.
    pub(super) fn unopened(home: &Home) -> Self {
        Self {
            folder: home.path().join(DIR),
            database: OnceCell::new(),
            inode: None,
            is_migrated: Cell::new(false),
        }
    }

    /// Whether [`Self::open`] found a file, and no other has taken its place since.
    pub(super) fn is_current(&self) -> bool {
        self.inode.is_some() && self.inode == inode_of_file(&self.folder)
    }

    /// With no file there are no rows, so a caller that only changes or deletes rows can stop.
    pub(super) fn has_file(&self) -> bool {
        self.database.get().is_some()
    }

    /// Whether a table exists. A ledger that has yet to be migrated may lack the later ones.
    pub(super) fn has_table(&self, name: &str) -> Result<bool> {
        if self.is_migrated.get() {
            return Ok(true);
        }
        self.exists("SELECT 1 FROM sqlite_schema WHERE name = ?", [name])
    }

    /// Returns the database, after making or migrating it if need be.
    fn writable(&self) -> Result<&Database> {
        let Some(database) = self.database.get() else {
            let database = Database::create(&Dir::ensure_at(&self.folder)?, &DESIGN)?;
            self.migrate(&database)?;
            return Ok(self.database.get_or_init(|| database));
        };
        if !self.is_migrated.get() {
            self.migrate(database)?;
        }
        Ok(database)
    }

    fn migrate(&self, database: &Database) -> Result<()> {
        migrations::apply(database)?;
        self.is_migrated.set(true);
        Ok(())
    }

    /// Keeps all of `work`, or none. A power cut may undo it until [`Self::sync`] has returned.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.writable()?.transaction(work)
    }

    /// Returns how many rows were changed.
    pub(super) fn run(&self, sql: &str, values: impl Params) -> Result<usize> {
        self.writable()?.run(sql, values)
    }

    /// Returns the new row's id.
    pub(super) fn insert(&self, sql: &str, values: impl Params) -> Result<i64> {
        self.writable()?.insert(sql, values)
    }

    /// Records that `what` is done. Returns false if that was recorded already.
    pub(super) fn mark_done(&self, what: &str) -> Result<bool> {
        Ok(self.run("INSERT OR IGNORE INTO done VALUES (?)", [what])? > 0)
    }

    /// Returns once every commit so far, by any process, is durable.
    pub fn sync(&self) -> Result<()> {
        let Some(database) = self.database.get() else {
            return Ok(());
        };
        // Ordinary commits are not synced, which keeps them fast. One commit in `FULL` mode syncs
        // the whole write-ahead log, and the table `syncs` exists to give it something to write.
        database.batch("PRAGMA synchronous = FULL")?;
        let synced = database.run("UPDATE syncs SET count = count + 1", []);
        database.batch("PRAGMA synchronous = NORMAL")?;
        synced?;
        Ok(())
    }

    /// Whether the write-ahead log is long enough for [`Self::tidy`] to be worthwhile.
    pub fn has_long_log(&self) -> bool {
        self.database.get().is_some_and(Database::has_long_log)
    }

    /// Empties the write-ahead log, which every command would otherwise read while no server runs.
    pub fn tidy(&self) {
        if let Some(database) = self.database.get() {
            database.tidy();
        }
    }

    /// Lets `work` read the ledger as it is at one moment.
    pub(super) fn snapshot<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match self.database.get() {
            Some(database) => database.snapshot(work),
            None => work(),
        }
    }

    pub(super) fn rows<T: FromRow>(&self, sql: &str, values: impl Params) -> Result<Vec<T>> {
        match self.database.get() {
            Some(database) => database.rows(sql, values),
            None => Ok(Vec::new()),
        }
    }

    /// Returns the first row, if there is any.
    pub(super) fn row<T: FromRow>(&self, sql: &str, values: impl Params) -> Result<Option<T>> {
        match self.database.get() {
            Some(database) => database.row(sql, values),
            None => Ok(None),
        }
    }

    /// Like [`Self::rows`], for a query with one column.
    pub(super) fn column<T: FromSql>(&self, sql: &str, values: impl Params) -> Result<Vec<T>> {
        let rows = self.rows(sql, values)?;
        Ok(rows.into_iter().map(|(value,)| value).collect())
    }

    /// Like [`Self::row`], for a query with one column.
    pub(super) fn value<T: FromSql>(&self, sql: &str, values: impl Params) -> Result<Option<T>> {
        Ok(self.row(sql, values)?.map(|(value,)| value))
    }

    pub(super) fn exists(&self, sql: &str, values: impl Params) -> Result<bool> {
        match self.database.get() {
            Some(database) => database.exists(sql, values),
            None => Ok(false),
        }
    }
}

fn inode_of_file(folder: &Path) -> Option<u64> {
    Some(folder.join(FILE).metadata().ok()?.ino())
}
