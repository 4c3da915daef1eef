//! Opens a file that a message names, in the user's editor.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::markup::markdown;
use crate::tui::command::TerminalRequest;
use crate::tui::dialog::{Dialog, DialogStep};
use crate::tui::style::{self, PLAIN, span};
use crate::{Error, Result};

/// The arguments that open a file at a line. The path is absolute, and so is never taken for an option.
fn arguments(editor: &str, path: PathBuf, line: Option<u32>) -> Vec<OsString> {
    let Some(line) = line else {
        return vec![path.into()];
    };
    let program = editor
        .split_whitespace()
        .next()
        .and_then(|it| it.rsplit('/').next());
    let mut with_line = path.clone().into_os_string();
    with_line.push(format!(":{line}"));
    match program.unwrap_or_default() {
        "code" | "codium" | "cursor" => vec!["--goto".into(), with_line],
        "subl" | "zed" | "hx" => vec![with_line],
        _ => vec![format!("+{line}").into(), path.into()],
    }
}

fn open((path, line): (PathBuf, Option<u32>)) -> Result<DialogStep> {
    path.metadata()
        .map_err(|cause| Error::io("open", &path, cause))?;
    let named = ["VISUAL", "EDITOR"]
        .into_iter()
        .filter_map(|name| std::env::var(name).ok());
    let editor = named
        .into_iter()
        .find(|it| !it.trim().is_empty())
        .unwrap_or("vi".into());
    // As for git, the variable is a piece of shell. The path is only ever an argument.
    let mut shell = Command::new("sh");
    shell
        .arg("-c")
        .arg(format!("{editor} \"$@\""))
        .arg("sh")
        .args(arguments(&editor, path, line));
    Ok(DialogStep::Terminal(TerminalRequest::Run(
        editor,
        shell.into(),
    )))
}

/// `channel` is the folder that `_files/` is in.
pub fn open_file_of(body: &str, channel: &Path) -> Result<DialogStep> {
    let mut files = markdown::files(body, channel);
    if files.len() < 2 {
        return open(
            files
                .pop()
                .ok_or_else(|| Error::refused("this message names no file by its full path"))?,
        );
    }
    let option = |(path, line): (PathBuf, Option<u32>)| {
        let at = line.map(|line| format!(":{line}")).unwrap_or_default();
        let name = path.file_name().unwrap_or_default();
        let folder = path.parent().unwrap_or(&path);
        let label = vec![
            span(format!("{}{at}  ", name.display()), PLAIN),
            span(style::folder(folder), style::DIM),
        ];
        (label, (path, line))
    };
    Ok(DialogStep::Show(Dialog::one_of(
        "Open",
        files.into_iter().map(option).collect(),
        open,
    )))
}
