//! The `ta` command. It runs the `desk` beside it under the name `ta`, so that the library is
//! compiled and installed once.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let desk = match find_desk() {
        Ok(desk) => desk,
        Err(cause) => {
            eprintln!("error: ta cannot tell which folder it is in: {cause}");
            return ExitCode::FAILURE;
        }
    };

    // A completion script runs the program by the path in `argv[0]` when the script was made. So
    // only the file name is set, and the folder by which `ta` was called is kept.
    let mut arguments = std::env::args_os();
    let called_as = PathBuf::from(arguments.next().unwrap_or_default());
    let cause = Command::new(&desk)
        .arg0(called_as.with_file_name("ta"))
        .args(arguments)
        .exec();

    eprintln!("error: ta cannot run {}: {cause}", desk.display());
    eprintln!("hint: install desk and ta in one folder");
    ExitCode::FAILURE
}

/// Returns the path of the `desk` that is installed beside this program. Symlinks are resolved
/// first, because a link to `ta` may be in a folder that has no `desk`.
fn find_desk() -> io::Result<PathBuf> {
    let ta = std::env::current_exe()?.canonicalize()?;
    Ok(ta.with_file_name("desk"))
}
