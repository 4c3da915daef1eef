//! A log file that never grows past a fixed size.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

/// Past this size, only the newest [`KEPT_BYTES`] stay.
const MAX_BYTES: u64 = 2 * 1024 * 1024;
const KEPT_BYTES: usize = 256 * 1024;

/// The file must be open for appending and reading. It is cut in place, because other processes
/// may have it open too.
pub struct BoundedLog(pub File);

impl Write for &BoundedLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut file = &self.0;
        let length = file.metadata()?.len();
        if length > MAX_BYTES {
            let mut kept = vec![0; KEPT_BYTES];
            file.read_exact_at(&mut kept, length - KEPT_BYTES as u64)?;
            file.set_len(0)?;
            file.write_all(&kept)?;
        }
        file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
