//! Keeps a folder on a network file system to one machine at a time.
//!
//! SQLite's processes share memory through a file. That works on NFS while all of them are on one
//! machine, and damages the database otherwise. So each holds a shared lock on a file that has its
//! machine's name, and that name can be changed only while nobody holds the lock.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use fs2::FileExt;

use super::dir::{Dir, OpenMode};
use crate::platform::system;
use crate::protocol::text::excerpt;
use crate::{Error, Result};

const FILE: &str = "machine.flock";

/// A command on another machine is waited for this long. A server there never lets go.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Keeps other machines out of a folder until it is dropped.
#[derive(Debug)]
pub struct MachineClaim {
    _file: File,
}

impl MachineClaim {
    /// Returns `None` for a folder on a local disk, which needs no claim.
    pub fn if_on_network(folder: &Path) -> Result<Option<Self>> {
        if !system::is_on_network(folder) {
            return Ok(None);
        }
        let names = rustix::system::uname();
        let machine = names.nodename().to_string_lossy();
        Self::take(&Dir::ensure_at(folder)?, &machine).map(Some)
    }

    fn take(dir: &Dir, machine: &str) -> Result<Self> {
        let failed = |cause| dir.error("lock", FILE, cause);
        let file = match dir.open_or_create(FILE, OpenMode::Update) {
            Ok(file) => file,
            // A reader in a sandbox can share a claim that this machine has made.
            Err(error) => dir.open(FILE, OpenMode::Read)?.ok_or(error)?,
        };
        let started = Instant::now();
        loop {
            FileExt::lock_shared(&file).map_err(failed)?;
            let holder = read_name(&file).map_err(failed)?;
            if holder == machine {
                return Ok(Self { _file: file });
            }
            FileExt::unlock(&file).map_err(failed)?;

            if FileExt::try_lock_exclusive(&file).is_ok() {
                write_name(&file, machine).map_err(failed)?;
                FileExt::unlock(&file).map_err(failed)?;
            } else if started.elapsed() < PATIENCE {
                std::thread::sleep(POLL_INTERVAL);
            } else {
                return Err(in_use(dir, &holder));
            }
        }
    }
}

fn read_name(mut file: &File) -> io::Result<String> {
    let mut name = String::new();
    file.rewind()?;
    file.read_to_string(&mut name)?;
    Ok(name)
}

fn write_name(mut file: &File, name: &str) -> io::Result<()> {
    file.set_len(0)?;
    file.rewind()?;
    file.write_all(name.as_bytes())
}

fn in_use(dir: &Dir, holder: &str) -> Error {
    let holder = excerpt(holder, 80);
    Error::refused(format!(
        "{} is on a network file system and in use on {holder}, and two machines would damage its databases",
        dir.path().display()
    ))
    .hint(format!(
        "run desk on {holder}, stop its server there, or set DESK_HOME to a local folder"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_machine_is_refused_until_the_first_is_done() {
        let folder = tempfile::tempdir().unwrap();
        let dir = Dir::ensure_at(folder.path()).unwrap();
        let server = MachineClaim::take(&dir, "first-machine").unwrap();
        let command = MachineClaim::take(&dir, "first-machine").unwrap();
        drop(server);

        let refusal = MachineClaim::take(&dir, "second").unwrap_err();
        assert!(refusal.message.contains("in use on first-machine"));

        drop(command);
        let _second = MachineClaim::take(&dir, "second").unwrap();
        assert!(MachineClaim::take(&dir, "first-machine").is_err());
    }
}
