//! The least that a synced post can cost: lock, append, sync, exit.

use std::fs::OpenOptions;
use std::io::{self, Write};

fn main() -> io::Result<()> {
    let mut file = OpenOptions::new().create(true).append(true).open("floor.md")?;
    file.lock()?;
    file.write_all(&[b'.'; 300])?;
    file.sync_data()
}
