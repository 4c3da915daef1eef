//! Prints errors, warnings, hints and progress on stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anstyle::AnsiColor;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::painter::Painter;
use crate::Error;
use crate::ops::Progress;
use crate::protocol::text;
use crate::runtime::locked;

const SPINNER_TICK: Duration = Duration::from_millis(100);

/// Set by `--quiet`.
static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// Leaves out hints, progress and confirmations from now on.
pub fn be_quiet() {
    IS_QUIET.store(true, Ordering::Relaxed);
}

pub fn is_quiet() -> bool {
    IS_QUIET.load(Ordering::Relaxed)
}

pub fn hint(message: &str) {
    if !is_quiet() {
        print_labelled("hint", AnsiColor::Cyan, message);
    }
}

/// Like [`write_stderr`], for text that only says how the work is going.
pub fn progress(text: impl Display) {
    if !is_quiet() {
        write_stderr(text);
    }
}

pub fn warning(message: &str) {
    print_labelled("warning", AnsiColor::Yellow, message);
}

pub fn error(error: &Error) {
    print_labelled("error", AnsiColor::Red, &error.message);
    if let Some(remedy) = &error.hint {
        print_labelled("hint", AnsiColor::Cyan, remedy);
    }
}

fn print_labelled(label: &str, colour: AnsiColor, message: &str) {
    let painter = Painter::for_stream(&io::stderr());
    let label = painter.paint(colour.on_default().bold(), format!("{label}:"));
    write_stderr(format_args!("{label} {}\n", text::inert(message)));
}

/// Prints text as it is, in one write. The caller must already have made it inert.
pub fn write_stderr(text: impl Display) {
    // With stderr gone there is nobody left to tell.
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}

/// Returns a spinner, which shows on a terminal until it is dropped.
pub fn spinner(message: &str) -> ProgressBar {
    if is_quiet() {
        return ProgressBar::hidden();
    }
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        set_template(&spinner, "{spinner} {wide_msg}");
        spinner.set_message(text::inert_line(message));
        spinner.enable_steady_tick(SPINNER_TICK);
    }
    spinner
}

/// Returns a callback that shows a bar while the index is built, if a person is watching. A total
/// of 0 takes the bar away.
pub fn index_progress() -> Option<Progress> {
    if !io::stderr().is_terminal() {
        return None;
    }
    let slot = Mutex::new(None);
    Some(Arc::new(move |done, total| {
        let mut slot = locked(&slot);
        if total == 0 {
            *slot = None;
            return;
        }
        let bar = slot.get_or_insert_with(|| index_bar(total));
        bar.set_length(total);
        bar.set_position(done);
    }))
}

fn index_bar(total: u64) -> ProgressBar {
    let bar = ProgressBar::new(total).with_finish(ProgressFinish::AndClear);
    set_template(&bar, "Building the index {wide_bar} {percent}%");
    bar
}

fn set_template(bar: &ProgressBar, template: &str) {
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style);
    }
}
