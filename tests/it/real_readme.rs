//! Runs the README's commands as they are printed, and in its own order.

use serde_json::json;

use crate::support::nats::Broker;
use crate::support::real::{self, PATIENCE};
use crate::support::shop::Shop;
use crate::support::tmux::Tmux;
use crate::support::{assert_has, read, wait_up_to};

/// The commands in the README's shell blocks, in order.
fn readme_commands() -> Vec<String> {
    let readme = read(concat!(env!("CARGO_MANIFEST_DIR"), "/README.md"));
    let blocks = readme.split("```sh\n").skip(1);
    let lines = blocks.flat_map(|block| block.split("```").next().unwrap().lines());
    lines
        .filter(|line| !line.is_empty())
        .map(Into::into)
        .collect()
}

/// For the README's commands that wait for a person: what they show, and the keys that are pressed.
const KEYS: &[(&str, &str, &[&str])] = &[
    ("desk up", "[y/N]", &["y", "Enter"]),
    ("desk read ops --follow", "why is CI red?", &["C-c"]),
    ("desk chat", "#ops", &["C-c"]),
    ("ta agent chat", "reviewer", &["C-d"]),
];

/// This types the README into a shell, from top to bottom, with real Claude Code and a fake model.
/// `tests/try-installed` covers the three lines that build and test.
#[test]
#[ignore = "needs the real agents"]
fn the_readme_works_in_its_own_order() {
    let (desk, _model) = real::desk();
    let shop = Shop::of(desk);
    shop.sh("printf 'test:\\n\\ttrue\\n' >Makefile");
    shop.commit("Add tests");
    let mut claude: serde_json::Value =
        serde_json::from_str(&read(shop.path(".claude.json"))).unwrap();
    claude["projects"][shop.path("shop").to_str().unwrap()] =
        json!({"hasTrustDialogAccepted": true});
    shop.write(shop.path(".claude.json"), claude.to_string());
    let broker = Broker::start(&[]);
    let tmux = Tmux::default_of(&shop);
    tmux.start_shell("user");
    tmux.type_line("user", "cd shop");

    // The fake model answers nothing by itself, so this speaks for alpha.
    let stand_in = r#"
        until desk members list ops | grep -q alpha; do sleep 0.1; done 2>/dev/null
        desk read ops --follow --json | while read -r message; do
            id=$(echo "$message" | jq -r 'select(.body | startswith("@alpha ")) | select(.author != "desk") | .id')
            [ -z "$id" ] || desk post ops --as alpha --thread "$id" "It is a flaky test"
        done"#;
    shop.write(shop.path("stand-in.sh"), stand_in);
    // It runs in tmux, so that it ends with the test.
    tmux.run(&["new-session", "-d", "-s", "stand-in", "bash", "stand-in.sh"]);

    for (number, line) in readme_commands().iter().enumerate() {
        if line.starts_with("cargo ") || line.starts_with("tests/run") {
            continue;
        }
        let line = line.replace("tls://nats.example.com", &broker.url());
        // The fake model finishes no task, so nothing must be left to wait for.
        if line.contains("desk tasks wait") {
            shop.sh("desk tasks set site t2 --cancel; desk tasks set site t1 --cancel");
        }
        let code = shop.path(&format!("code-{number}"));
        tmux.type_line("user", "clear");
        tmux.run(&["clear-history", "-t", "user"]);
        shop.write(
            shop.path("line.sh"),
            format!("trap 'echo $? >{}' EXIT\n{line}\n", code.display()),
        );
        tmux.type_line("user", "bash ~/line.sh");

        let screen = || tmux.run(&["capture-pane", "-p", "-t", "user"]);
        if let Some((_, shown, keys)) = KEYS.iter().find(|(start, ..)| line.starts_with(start)) {
            wait_up_to(PATIENCE, &line, || screen().contains(shown).then_some(()));
            tmux.run(&[&["send-keys", "-t", "user"], *keys].concat());
        }
        let code = wait_up_to(PATIENCE, &line, || read(&code).trim().parse::<i32>().ok());
        let is_interrupted = line.contains("--follow") && code == 130;
        assert!(
            code == 0 || is_interrupted,
            "{line} exits {code}:\n{}",
            screen()
        );
    }
    assert_has(&shop.ok(&["read", "ops"]), "the nightly build failed");
    shop.sh("desk down");
}
