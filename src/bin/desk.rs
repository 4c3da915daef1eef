//! The `desk` command, which is also `ta` when it is run under that name.

use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    let called_as = std::env::args_os().next().unwrap_or_default();
    if Path::new(&called_as).ends_with("ta") {
        desk::cli::run_ta()
    } else {
        desk::cli::run_desk()
    }
}
