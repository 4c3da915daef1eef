//! A SQLite database under `state/`, which a reader in a sandbox can open too.
//!
//! It is in write-ahead mode. "The log" in this file is SQLite's write-ahead log.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row};

use crate::fs::dir::{Dir, OpenMode};
use crate::fs::lock::Lock;
use crate::fs::machine::MachineClaim;
use crate::{Error, Result};

/// This leaves room for every statement that the server runs.
const CACHED_STATEMENTS: usize = 128;

const LONG_LOG_BYTES: u64 = 256 * 1024;

/// Describes one kind of database.
#[derive(Debug)]
pub struct Design {
    pub file: &'static str,
    /// The version that `schema` gives a new file.
    pub version: u32,
    pub schema: &'static str,
    /// How long to wait for another writer.
    pub busy_timeout: Duration,
    /// What the user can do if the file is damaged.
    pub remedy: &'static str,
}

#[derive(Debug)]
pub struct Database {
    connection: Connection,
    design: &'static Design,
    path: PathBuf,
    is_damaged: Cell<bool>,
    /// This is dropped after the connection, since fields are dropped in order.
    _claim: Option<MachineClaim>,
}

/// A query's result, such as a tuple of its columns.
pub(super) trait FromRow: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error> {}

impl<T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>> FromRow for T {}

impl Database {
    /// Connects to a file that exists. Nothing of it is read yet.
    pub(super) fn connect(folder: &Path, design: &'static Design) -> Result<Self> {
        let path = folder.join(design.file);
        // SQLite falls back to reading if it may not write, as in an agent's sandbox.
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let claim = MachineClaim::if_on_network(folder)?;
        Ok(Self {
            _claim: claim,
            ..Self::new(Connection::open_with_flags(&path, flags), path, design)?
        })
    }

    /// Connects, and makes the file and its tables first if there are none.
    pub(super) fn create(dir: &Dir, design: &'static Design) -> Result<Self> {
        // SQLite does not wait for another process when it changes the journal's mode.
        let _lock = Lock::take(dir, &format!("{}.flock", design.file))?;
        if !dir.has(design.file)? {
            create_empty_file(dir, design.file)?;
        }

        let database = Self::connect(dir.path(), design)?;
        if database.version()? == 0 {
            database.batch("PRAGMA journal_mode = WAL")?;
            database.create_tables()?;
            database.tidy();
        }
        Ok(database)
    }

    pub(super) fn in_memory(design: &'static Design) -> Result<Self> {
        let database = Self::new(Connection::open_in_memory(), ":memory:".into(), design)?;
        database.create_tables()?;
        Ok(database)
    }

    fn new(
        opened: rusqlite::Result<Connection>,
        path: PathBuf,
        design: &'static Design,
    ) -> Result<Self> {
        let failed = |cause| describe_error(&path, design, &cause);
        let connection = opened.map_err(failed)?;
        configure(&connection, design).map_err(failed)?;
        Ok(Self {
            connection,
            design,
            path,
            is_damaged: Cell::new(false),
            _claim: None,
        })
    }

    fn create_tables(&self) -> Result<()> {
        self.transaction(|| {
            self.batch(self.design.schema)?;
            self.set_version(self.design.version)
        })
    }

    /// Returns 0 until the tables are made. Call this before anything else, and outside a
    /// transaction, because it also sets how the connection syncs.
    pub(super) fn version(&self) -> Result<u32> {
        // On macOS, only a full sync outlasts a power cut.
        self.batch("PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON")?;
        self.stored_version()
    }

    /// Only reads the version, and so may be called inside a transaction.
    pub(super) fn stored_version(&self) -> Result<u32> {
        let (version,) = self.row("PRAGMA user_version", [])?.unwrap_or_default();
        Ok(version)
    }

    pub(super) fn set_version(&self, version: u32) -> Result<()> {
        self.batch(&format!("PRAGMA user_version = {version}"))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Whether a statement has found damage.
    pub(super) fn is_damaged(&self) -> bool {
        self.is_damaged.get()
    }

    /// Runs `work`, turns its failure into one of our errors, and remembers any damage.
    fn with_connection<T>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        work(&self.connection).map_err(|cause| {
            if is_damage(&cause) {
                self.is_damaged.set(true);
            }
            describe_error(&self.path, self.design, &cause)
        })
    }

    pub(super) fn batch(&self, sql: &str) -> Result<()> {
        self.with_connection(|connection| connection.execute_batch(sql))
    }

    /// Returns how many rows were changed.
    pub(super) fn run(&self, sql: &str, values: impl Params) -> Result<usize> {
        self.with_connection(|connection| connection.prepare_cached(sql)?.execute(values))
    }

    /// Returns the new row's id.
    pub(super) fn insert(&self, sql: &str, values: impl Params) -> Result<i64> {
        self.with_connection(|connection| connection.prepare_cached(sql)?.insert(values))
    }

    pub(super) fn rows<T: FromRow>(&self, sql: &str, values: impl Params) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, values, |row| rows.push(row))?;
        Ok(rows)
    }

    /// Visits the rows one by one, for a result that may be too large to hold.
    pub(super) fn each<T: FromRow>(
        &self,
        sql: &str,
        values: impl Params,
        mut visit: impl FnMut(T),
    ) -> Result<()> {
        self.with_connection(|connection| {
            let mut statement = connection.prepare_cached(sql)?;
            let mut rows = statement.query(values)?;
            while let Some(row) = rows.next()? {
                visit(T::try_from(row)?);
            }
            Ok(())
        })
    }

    /// Returns the first row, if there is any.
    pub(super) fn row<T: FromRow>(&self, sql: &str, values: impl Params) -> Result<Option<T>> {
        self.with_connection(|connection| {
            let mut statement = connection.prepare_cached(sql)?;
            let mut rows = statement.query(values)?;
            rows.next()?.map(T::try_from).transpose()
        })
    }

    pub(super) fn exists(&self, sql: &str, values: impl Params) -> Result<bool> {
        self.with_connection(|connection| connection.prepare_cached(sql)?.exists(values))
    }

    /// Keeps all of `work`, or none. A kill loses no commit, but a power cut may lose the last
    /// ones unless a sync has followed them.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.in_transaction("BEGIN IMMEDIATE", work)
    }

    /// Lets `work` read the database as it is at one moment.
    pub(super) fn snapshot<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.in_transaction("BEGIN", work)
    }

    /// If a transaction is open already, `work` becomes part of that one.
    fn in_transaction<T>(&self, begin: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.connection.is_autocommit() {
            return work();
        }

        self.run(begin, [])?;
        let result = work().and_then(|value| {
            self.run("COMMIT", [])?;
            Ok(value)
        });
        if result.is_err() {
            // This fails if SQLite has rolled back by itself.
            let _ = self.run("ROLLBACK", []);
        }
        result
    }

    /// Whether the log is long enough for [`Self::tidy`] to be worthwhile.
    pub fn has_long_log(&self) -> bool {
        let mut log = self.path.clone().into_os_string();
        log.push("-wal");
        std::fs::metadata(log).is_ok_and(|metadata| metadata.len() > LONG_LOG_BYTES)
    }

    /// Empties the log, which every command would otherwise read while no server runs.
    pub fn tidy(&self) {
        let connection = &self.connection;
        // This does not wait for a reader that is in the way. The next call will try again.
        let _ = connection.busy_timeout(Duration::ZERO);
        let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        let _ = connection.busy_timeout(self.design.busy_timeout);
    }
}

fn create_empty_file(dir: &Dir, name: &str) -> Result<()> {
    // Another process may still have a deleted database's log open.
    dir.remove(&format!("{name}-wal"))?;
    dir.remove(&format!("{name}-shm"))?;
    // SQLite would let other users read the file. It gives its other files this one's mode.
    dir.open_or_create(name, OpenMode::Update)?;
    dir.sync()
}

fn configure(connection: &Connection, design: &Design) -> rusqlite::Result<()> {
    connection.busy_timeout(design.busy_timeout)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    // The log's files must outlast us, because a reader in a sandbox cannot make them.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // Otherwise SQLite compiles a statement again for each new value that is bound to it.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(())
}

fn is_damage(cause: &rusqlite::Error) -> bool {
    matches!(
        cause.sqlite_error_code(),
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt)
    )
}

fn describe_error(path: &Path, design: &Design, cause: &rusqlite::Error) -> Error {
    let error = Error::failed(format!("cannot use {}: {cause}", path.display()));
    if is_damage(cause) {
        return error.hint(design.remedy);
    }
    match cause.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => error.hint("free some space on that disk"),
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => {
            error.hint("run this outside a sandbox, as the user who owns the home")
        }
        _ => error,
    }
}
