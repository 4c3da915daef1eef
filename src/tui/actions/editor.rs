//! Opens a file that a message names, in the user's editor.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use crate::markup::file_links::FileLink;
use crate::markup::markdown;
use crate::tui::command::TerminalRequest;
use crate::tui::dialog::{ChatEffect, Dialog, MenuItem};
use crate::tui::format;
use crate::tui::lines::span;
use crate::tui::style::{DIM, PLAIN};
use crate::{Error, Result};

/// Asks which file to open if the message names several. `channel_dir` holds `_files/`.
pub fn open_file_of(body: &str, channel_dir: &Path) -> Result<ChatEffect> {
    let mut files = markdown::linked_files(body, channel_dir);
    if files.len() > 1 {
        let items = files.into_iter().map(menu_item).collect();
        return Ok(ChatEffect::Show(Dialog::pick_one("Open", items, open)));
    }
    match files.pop() {
        Some(file) => open(file),
        None => Err(Error::refused(
            "this message names no file by its full path",
        )),
    }
}

fn menu_item(file: FileLink) -> MenuItem<FileLink> {
    let name = file.path.file_name().unwrap_or_default().display();
    let location = match file.line {
        Some(line) => format!("{name}:{line}  "),
        None => format!("{name}  "),
    };
    let folder = format::folder(file.path.parent().unwrap_or(&file.path));
    MenuItem {
        label: vec![span(location, PLAIN), span(folder, DIM)],
        value: file,
    }
}

fn open(file: FileLink) -> Result<ChatEffect> {
    if let Err(cause) = file.path.metadata() {
        return Err(Error::io("open", &file.path, cause));
    }

    // `$EDITOR` may hold arguments, as in `code --wait`, so a shell runs it, as git does. The path
    // comes from a message, so it is passed as an argument and never as part of the script.
    let editor = user_editor();
    let mut shell = Command::new("sh");
    shell
        .arg("-c")
        .arg(format!("{editor} \"$@\""))
        .arg("sh")
        .args(arguments(&editor, file));
    Ok(ChatEffect::Terminal(TerminalRequest::Run {
        name: editor,
        command: Box::new(shell),
    }))
}

fn user_editor() -> String {
    for variable in ["VISUAL", "EDITOR"] {
        if let Ok(editor) = std::env::var(variable)
            && !editor.trim().is_empty()
        {
            return editor;
        }
    }
    "vi".into()
}

/// The arguments that open a file at its line. The path is absolute, so it is never taken for an
/// option.
fn arguments(editor: &str, file: FileLink) -> Vec<OsString> {
    let path = file.path.into_os_string();
    let Some(line) = file.line else {
        return vec![path];
    };
    let mut path_with_line = path.clone();
    path_with_line.push(format!(":{line}"));

    let program_path = editor.split_whitespace().next().unwrap_or_default();
    let program = program_path.rsplit('/').next().unwrap_or_default();
    match program {
        "code" | "codium" | "cursor" => vec!["--goto".into(), path_with_line],
        "subl" | "zed" | "hx" => vec![path_with_line],
        _ => vec![format!("+{line}").into(), path],
    }
}
