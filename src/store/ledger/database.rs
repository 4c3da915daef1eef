//! Opens the database, and runs statements on it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row};

use crate::fs::dir::OpenMode;
use crate::fs::home::Home;
use crate::fs::lock::Lock;
use crate::{Error, Result};

const DIR: &str = "state";
pub const FILE: &str = "ledger.db";
const SETUP_LOCK: &str = "ledger.flock";

const VERSION: u32 = 1;
const SCHEMA: &str = include_str!("schema.sql");

/// Transactions take milliseconds, so only a stopped process keeps us waiting this long.
const PATIENCE: Duration = Duration::from_secs(10);

/// Room for every statement that the server runs.
const CACHED_STATEMENTS: usize = 128;

/// The default ledger has no database. It is empty, and keeps nothing that it is told.
#[derive(Debug, Default)]
pub struct Ledger {
    connection: Option<Connection>,
    path: PathBuf,
}

/// A query's result, such as a tuple of its columns.
pub(super) trait FromRow: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error> {}

impl<T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>> FromRow for T {}

fn explain(path: &Path, cause: &rusqlite::Error) -> Error {
    let error = Error::failed(format!("cannot use {}: {cause}", path.display()));
    match cause.sqlite_error_code() {
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => error.hint(format!(
            "restore it from a backup, or stop the server and move {FILE}* away, which forgets \
             waiting jobs, holds and spending"
        )),
        Some(ErrorCode::DiskFull) => error.hint("free some space on that disk"),
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => {
            error.hint("run this outside a sandbox, as the user who owns the home")
        }
        _ => error,
    }
}

impl Ledger {
    /// Opens the home's ledger. A home that has none gets the default one, and is left unchanged.
    pub fn open(home: &Home) -> Result<Self> {
        let path = home.path().join(DIR).join(FILE);
        if !path.exists() {
            return Ok(Self::default());
        }
        let ledger = Self::connect(path)?;
        Ok(if ledger.version()? == 0 { Self::default() } else { ledger })
    }

    /// Like [`Self::open`], for a reader that can do without. A failure is reported.
    pub fn open_or_empty(home: &Home) -> Self {
        home.or_report(Self::open(home)).unwrap_or_default()
    }

    /// Opens the home's ledger, and makes it first if there is none.
    pub fn create(home: &Home) -> Result<Self> {
        let ledger = Self::open(home)?;
        if ledger.connection.is_some() {
            return Ok(ledger);
        }
        let dir = home.ensure_dir(DIR)?;
        // SQLite does not wait for another process when it changes the journal's mode.
        let _lock = Lock::take(&dir, SETUP_LOCK)?;
        if !dir.has(FILE)? {
            // SQLite would let others read the file. Its other files get this one's mode.
            dir.open_or_create(FILE, OpenMode::Update)?;
            dir.sync()?;
        }
        let ledger = Self::connect(dir.path_of(FILE))?;
        if ledger.version()? == 0 {
            ledger.batch("PRAGMA journal_mode = WAL")?;
            ledger.transaction(|| {
                ledger.batch(&format!("{SCHEMA} PRAGMA user_version = {VERSION}"))
            })?;
            ledger.tidy();
        }
        Ok(ledger)
    }

    /// An empty ledger that is gone when it is dropped.
    pub fn in_memory() -> Result<Self> {
        let path = PathBuf::from(":memory:");
        let connection = Connection::open_in_memory().map_err(|cause| explain(&path, &cause))?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        let ledger = Self { connection: Some(connection), path };
        ledger.batch(SCHEMA).map(|()| ledger)
    }

    fn connect(path: PathBuf) -> Result<Self> {
        let open = || {
            // SQLite falls back to reading if it may not write, as in an agent's sandbox.
            let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let connection = Connection::open_with_flags(&path, flags)?;
            connection.busy_timeout(PATIENCE)?;
            connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
            // The log's files must outlast us, because a reader in a sandbox cannot make them.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            connection.execute_batch("PRAGMA synchronous = NORMAL")?;
            Ok(connection)
        };
        let connection = open().map_err(|cause| explain(&path, &cause))?;
        Ok(Self { connection: Some(connection), path })
    }

    fn version(&self) -> Result<u32> {
        let (version,) = self.row("PRAGMA user_version", [])?.unwrap_or_default();
        if version > VERSION {
            let path = self.path.display();
            return Err(Error::refused(format!("{path} has version {version}, from a newer desk"))
                .hint("upgrade desk"));
        }
        Ok(version)
    }

    fn with<T: Default>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let done = self.connection.as_ref().map_or_else(|| Ok(T::default()), work);
        done.map_err(|cause| explain(&self.path, &cause))
    }

    fn batch(&self, sql: &str) -> Result<()> {
        self.with(|connection| connection.execute_batch(sql))
    }

    /// Returns how many rows were changed.
    pub(super) fn run(&self, sql: &str, values: impl Params) -> Result<usize> {
        self.with(|connection| connection.prepare_cached(sql)?.execute(values))
    }

    /// Returns the new row's id.
    pub(super) fn insert(&self, sql: &str, values: impl Params) -> Result<i64> {
        self.with(|connection| connection.prepare_cached(sql)?.insert(values))
    }

    pub(super) fn rows<T: FromRow>(&self, sql: &str, values: impl Params) -> Result<Vec<T>> {
        self.with(|connection| {
            connection.prepare_cached(sql)?.query_map(values, |row| T::try_from(row))?.collect()
        })
    }

    pub(super) fn row<T: FromRow>(&self, sql: &str, values: impl Params) -> Result<Option<T>> {
        self.with(|connection| {
            let mut statement = connection.prepare_cached(sql)?;
            statement.query(values)?.next()?.map(T::try_from).transpose()
        })
    }

    pub(super) fn exists(&self, sql: &str, values: impl Params) -> Result<bool> {
        self.with(|connection| connection.prepare_cached(sql)?.exists(values))
    }

    /// All of `work` is kept, or none. A kill loses no commit, but a power cut may lose the last
    /// ones unless [`Self::sync`] has followed them.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.within("BEGIN IMMEDIATE", work)
    }

    /// Lets `work` read the ledger as it is at one moment.
    pub(super) fn snapshot<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.within("BEGIN", work)
    }

    fn within<T>(&self, begin: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.connection.as_ref().is_none_or(|connection| !connection.is_autocommit()) {
            return work();
        }
        self.run(begin, [])?;
        let result = work().and_then(|value| self.run("COMMIT", []).map(|_| value));
        if result.is_err() {
            // SQLite may have rolled back by itself.
            let _ = self.run("ROLLBACK", []);
        }
        result
    }

    /// Returns once every commit so far, by any process, is durable.
    pub fn sync(&self) -> Result<()> {
        self.batch("PRAGMA synchronous = FULL")?;
        let synced = self.run("UPDATE syncs SET count = count + 1", []);
        self.batch("PRAGMA synchronous = NORMAL").and(synced.map(drop))
    }

    /// Empties the log, which every command would otherwise read while no server runs.
    pub fn tidy(&self) {
        // A reader may be in the way, and then the next call does it.
        let _ = self.with(|connection| {
            connection.busy_timeout(Duration::ZERO)?;
            let emptied = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
            connection.busy_timeout(PATIENCE).and(emptied)
        });
    }

    /// Returns true the first time that it is called for `what`.
    pub(super) fn is_first(&self, what: &str) -> Result<bool> {
        Ok(self.run("INSERT OR IGNORE INTO done VALUES (?)", [what])? > 0)
    }
}
