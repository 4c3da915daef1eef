//! Man pages, completions and the demo.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::support::tmux::Tmux;
use crate::support::{Desk, Output, assert_has, read};

const REGENERATE: &str = "out of date: run tests/regenerate";

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn files(dir: &Path) -> BTreeMap<String, String> {
    let entries = dir.read_dir().unwrap().map(Result::unwrap);
    entries
        .map(|entry| (entry.file_name().into_string().unwrap(), read(entry.path())))
        .collect()
}

#[test]
fn man_pages_match_the_commands() {
    let desk = Desk::new();
    desk.ok(&["man", "man"]);
    desk.ta(&["man", "man"]).ok();
    assert!(
        files(&desk.path("man")) == files(&repository("man")),
        "man/ is {REGENERATE}"
    );
}

#[test]
fn completions_match_the_commands() {
    let desk = Desk::new();
    let scripts = |name| {
        let files = [
            (format!("{name}.bash"), "bash"),
            (format!("_{name}"), "zsh"),
            (format!("{name}.fish"), "fish"),
        ];
        files.map(|(file, shell)| {
            (
                file,
                desk.shell(&format!("{name} completions {shell}")).ok(),
            )
        })
    };
    let generated: BTreeMap<_, _> = ["desk", "ta"].into_iter().flat_map(scripts).collect();
    assert!(
        files(&repository("completions")) == generated,
        "completions/ is {REGENERATE}"
    );
}

#[test]
fn names_complete_live() {
    let desk = Desk::with_members(&["alpha"]);
    desk.ok(&["channels", "create", "other"]);
    desk.ok(&["members", "add", "other", "albert"]);
    desk.add_recorder("bot");
    let complete = |line: &str| {
        let words: Vec<&str> = ["--"].into_iter().chain(line.split(' ')).collect();
        desk.run_with(&[("DESK_COMPLETE", "fish")], &words).ok()
    };
    assert_eq!(complete("desk channels read o"), "ops\nother\n");
    assert_eq!(complete("desk channels post ops --as al"), "alpha\n");
    assert_eq!(complete("desk members mute other al"), "albert\n");
    assert_eq!(complete("desk engine pause b"), "bot\n");
    assert_eq!(complete("desk --home elsewhere channels read o"), "");
}

#[test]
#[ignore = "needs tmux, zsh and fish"]
fn completions_work_in_real_shells() {
    let desk = Desk::with_members(&["alpha"]);
    let (tmux, dir) = (Tmux::new(&desk), repository("completions"));
    let dir = dir.display();
    for (shell, start, load) in [
        ("bash", "bash --norc", format!("source {dir}/desk.bash")),
        (
            "zsh",
            "zsh -f",
            format!("fpath=({dir} $fpath); autoload compinit; compinit -u"),
        ),
    ] {
        tmux.run(&["new-session", "-d", "-s", shell, start]);
        tmux.type_line(shell, &format!("{load}; echo load''ed"));
        tmux.wait_for_screen(shell, "loaded");
        tmux.run(&[
            "send-keys",
            "-t",
            shell,
            "desk channels post op",
            "Tab",
            "--as al",
            "Tab",
        ]);
        tmux.wait_for_screen(shell, "desk channels post ops --as alpha");
    }
    let mut fish = desk.program("fish");
    fish.args([
        "-c",
        &format!("source {dir}/desk.fish; complete -C 'desk channels post ops --as al'"),
    ]);
    assert_eq!(Output::of(fish, b"").ok(), "alpha\n");
}

#[test]
fn the_demo_plays_through_and_leaves_nothing() {
    let desk = Desk::new();
    let shown = desk
        .run_with(
            &[("DESK_SESSION_ID", "mine"), ("PATH", "/nowhere")],
            &["demo"],
        )
        .ok();
    for part in [
        "#shop is up",
        "It conflicts with what has landed",
        "FAIL: a cart",
        "t3 has landed",
        "@lead: @human The checkout is ready",
        "Add 20% tax (coder-",
        "desk init",
    ] {
        assert_has(&shown, part);
    }
    assert_eq!(desk.path("").read_dir().unwrap().count(), 0);
}
