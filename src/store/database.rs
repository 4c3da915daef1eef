//! A SQLite database under `state/`, which a reader in a sandbox can open too.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row};

use crate::fs::dir::{Dir, OpenMode};
use crate::fs::lock::Lock;
use crate::{Error, Result};

/// Room for every statement that the server runs.
const CACHED_STATEMENTS: usize = 128;

const LONG_LOG_BYTES: u64 = 256 * 1024;

/// One kind of database.
#[derive(Debug)]
pub struct Design {
    pub file: &'static str,
    pub version: u32,
    pub schema: &'static str,
    /// How long to wait for another writer.
    pub patience: Duration,
    /// What the user can do if it is damaged.
    pub remedy: &'static str,
}

/// The default one has no file. It is empty, and keeps nothing that it is told.
#[derive(Debug, Default)]
pub struct Database {
    connection: Option<(Connection, &'static Design)>,
    path: PathBuf,
    is_damaged: Cell<bool>,
}

/// A query's result, such as a tuple of its columns.
pub(super) trait FromRow: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error> {}

impl<T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>> FromRow for T {}

fn is_damage(cause: &rusqlite::Error) -> bool {
    matches!(
        cause.sqlite_error_code(),
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt)
    )
}

fn explain(path: &Path, design: &Design, cause: &rusqlite::Error) -> Error {
    let error = Error::failed(format!("cannot use {}: {cause}", path.display()));
    match cause.sqlite_error_code() {
        _ if is_damage(cause) => error.hint(design.remedy),
        Some(ErrorCode::DiskFull) => error.hint("free some space on that disk"),
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => {
            error.hint("run this outside a sandbox, as the user who owns the home")
        }
        _ => error,
    }
}

impl Database {
    /// Connects to a file that exists. Nothing of it is read yet.
    pub(super) fn connect(folder: &Path, design: &'static Design) -> Result<Self> {
        let path = folder.join(design.file);
        // SQLite falls back to reading if it may not write, as in an agent's sandbox.
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        Self::new(Connection::open_with_flags(&path, flags), path, design)
    }

    pub(super) fn in_memory(design: &'static Design) -> Result<Self> {
        let database = Self::new(Connection::open_in_memory(), ":memory:".into(), design)?;
        database.batch(design.schema).map(|()| database)
    }

    fn new(
        opened: rusqlite::Result<Connection>,
        path: PathBuf,
        design: &'static Design,
    ) -> Result<Self> {
        let prepare = |connection: Connection| {
            connection.busy_timeout(design.patience)?;
            connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
            // The log's files must outlast us, because a reader in a sandbox cannot make them.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            // Otherwise SQLite compiles a statement again for each new value that is bound to it.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
            Ok(connection)
        };
        let connection = opened
            .and_then(prepare)
            .map_err(|cause| explain(&path, design, &cause))?;
        Ok(Self {
            connection: Some((connection, design)),
            path,
            is_damaged: Cell::new(false),
        })
    }

    /// Connects, and makes the file and its tables first if there are none.
    pub(super) fn create(dir: &Dir, design: &'static Design) -> Result<Self> {
        // SQLite does not wait for another process when it changes the journal's mode.
        let _lock = Lock::take(dir, &format!("{}.flock", design.file))?;
        if !dir.has(design.file)? {
            // Another process may still have a deleted database's log open.
            ["wal", "shm"]
                .iter()
                .try_for_each(|end| dir.remove(&format!("{}-{end}", design.file)))?;
            // SQLite would let others read the file. Its other files get this one's mode.
            dir.open_or_create(design.file, OpenMode::Update)?;
            dir.sync()?;
        }
        let database = Self::connect(dir.path(), design)?;
        if database.version()? == 0 {
            let Design {
                schema, version, ..
            } = design;
            database.batch("PRAGMA journal_mode = WAL")?;
            database.transaction(|| {
                database.batch(&format!("{schema} PRAGMA user_version = {version}"))
            })?;
            database.tidy();
        }
        Ok(database)
    }

    /// Call this before anything else. It is 0 until the tables are made.
    pub(super) fn version(&self) -> Result<u32> {
        // On macOS, only a full sync outlasts a power cut.
        self.batch("PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON")?;
        Ok(self
            .row("PRAGMA user_version", [])?
            .map_or(0, |(version,)| version))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn has_file(&self) -> bool {
        self.connection.is_some()
    }

    /// Whether a statement has found damage.
    pub(super) fn is_damaged(&self) -> bool {
        self.is_damaged.get()
    }

    fn with<T: Default>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let Some((connection, design)) = &self.connection else {
            return Ok(T::default());
        };
        work(connection).map_err(|cause| {
            self.is_damaged.set(self.is_damaged() || is_damage(&cause));
            explain(&self.path, design, &cause)
        })
    }

    pub(super) fn batch(&self, sql: &str) -> Result<()> {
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
            connection
                .prepare_cached(sql)?
                .query_map(values, |row| T::try_from(row))?
                .collect()
        })
    }

    /// Hands over the rows one by one, for a result that may be too large to hold.
    pub(super) fn each<T: FromRow>(
        &self,
        sql: &str,
        values: impl Params,
        mut take: impl FnMut(T),
    ) -> Result<()> {
        self.with(|connection| {
            let mut statement = connection.prepare_cached(sql)?;
            statement
                .query_map(values, |row| T::try_from(row))?
                .try_for_each(|row| row.map(&mut take))
        })
    }

    pub(super) fn row<T: FromRow>(&self, sql: &str, values: impl Params) -> Result<Option<T>> {
        self.with(|connection| {
            let mut statement = connection.prepare_cached(sql)?;
            statement
                .query(values)?
                .next()?
                .map(T::try_from)
                .transpose()
        })
    }

    pub(super) fn exists(&self, sql: &str, values: impl Params) -> Result<bool> {
        self.with(|connection| connection.prepare_cached(sql)?.exists(values))
    }

    /// All of `work` is kept, or none. A kill loses no commit, but a power cut may lose the last
    /// ones unless a sync has followed them.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.within("BEGIN IMMEDIATE", work)
    }

    /// Lets `work` read the database as it is at one moment.
    pub(super) fn snapshot<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.within("BEGIN", work)
    }

    fn within<T>(&self, begin: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self
            .connection
            .as_ref()
            .is_none_or(|(connection, _)| !connection.is_autocommit())
        {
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

    pub fn has_long_log(&self) -> bool {
        let mut log = self.path.clone().into_os_string();
        log.push("-wal");
        std::fs::metadata(log).is_ok_and(|it| it.len() > LONG_LOG_BYTES)
    }

    /// Empties the log, which every command would otherwise read while no server runs.
    pub fn tidy(&self) {
        let Some((connection, design)) = &self.connection else {
            return;
        };
        // A reader may be in the way, and then the next call does it.
        let _ = connection.busy_timeout(Duration::ZERO);
        let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        let _ = connection.busy_timeout(design.patience);
    }
}
