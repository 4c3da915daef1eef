//! Stars, views, filters, quotes, shares and files in `desk chat`, driven in real tmux.

use serde_json::json;

use crate::support::chat::{Chat, Size, at_both_sizes};
use crate::support::{Desk, append, assert_has, block, read, wait_until};

at_both_sizes!(
    a_search_is_filtered_and_saved,
    a_message_is_starred_quoted_and_shared,
    a_file_is_attached_and_opened
);

fn two_channels() -> Desk {
    let desk = Desk::with_members(&["alpha", "beta"]);
    desk.ok(&["channels", "create", "web", "--title", "首页"]);
    for (channel, id, author, body) in [
        ("web", "msg-1", "alpha", "The cart page is slow."),
        ("ops", "msg-2", "alpha", "The cart is a cent off."),
        ("ops", "msg-3", "beta", "@human may @alpha mend the cart?"),
    ] {
        append(
            &desk.file(&format!("{channel}/root.md")),
            block(id, author, body),
        );
    }
    desk
}

fn a_search_is_filtered_and_saved(size: Size) {
    let desk = two_channels();
    let chat = Chat::open(&desk, size, "");
    chat.step(&["C-f"], "from:NAME");
    chat.step(&["cart"], "3 found");
    chat.step(&[" from:alpha"], "2 found");
    chat.step(&[" in:web"], "1 found");
    chat.keep("search");
    chat.step(&["C-s"], "a view keeps only");
    chat.step(&["C-u", "since:soon"], "give a time");
    chat.step(&["C-u", "cart since:1h"], "Nothing matches");
    chat.step(&["C-u", "mentions:me"], "1 found");
    chat.step(&["C-s", "For me", "Enter"], "Saved the view For me");
    assert_eq!(
        desk.json(&["channels", "views"])[0]["filter"],
        json!({"mentionsMe": true})
    );

    chat.step(&["C-g"], "what is waiting");
    chat.step(&["C-k", "for m", "Enter"], "For me  1 found");
    chat.keep("view");
    chat.step(&["Escape"], "x delete the view");
    chat.step(&["x"], "Its messages stay");
    chat.step(&["y"], "Deleted the view");
    assert_eq!(desk.ok(&["channels", "views"]), "");
}

fn a_message_is_starred_quoted_and_shared(size: Size) {
    let desk = two_channels();
    let chat = Chat::open(&desk, size, "");
    chat.see("#web 首页");
    chat.step(&["Up", "*"], "★");
    chat.step(
        &["f", "首", "Enter", "For the record", "Enter"],
        "Shared to #web",
    );
    assert_has(
        &desk.ok(&["channels", "read", "web"]),
        "For the record\n\nShared from #ops",
    );
    chat.step(&[">", "Yes."], "Yes.");
    chat.keep("quote");
    chat.step(&["Enter"], "○ human");
    assert_eq!(
        desk.bodies(&["--last", "1"]),
        ["> `@human` may `@alpha` mend the cart?\n\nYes."]
    );

    chat.step(&["C-k", "stars", "Enter"], "kept at hand");
    chat.keep("stars");
    chat.step(&["*"], "Press * on a message");
    assert_eq!(desk.ok(&["channels", "star"]), "");
}

fn a_file_is_attached_and_opened(size: Size) {
    let desk = Desk::with_members(&["alpha"]);
    let source = desk.path("a;$(touch${IFS}ran).rs");
    desk.write(source.clone(), "fn main() {}");
    desk.write(desk.path("notes.txt"), "Remember");
    desk.write(
        desk.path("editor"),
        "echo \"$@\" > opened; echo Editing; read -r typed; echo \"$typed\" >> opened",
    );
    let chat = Chat::in_shell(crate::support::tmux::Tmux::new(&desk), &desk, size);
    chat.launch("EDITOR='sh editor'", "");
    let tapped = chat.tap();
    chat.step(&["Escape"], "Enter thread");
    chat.step(&["A", "/dev/stdin", "Enter"], "there is no file");
    chat.step(
        &["C-u", "~/notes.txt", "Tab", "My notes", "Enter"],
        "○ human",
    );
    chat.keep("attachment");
    let attached = desk.file("ops/_files/notes.txt");
    assert_eq!(read(&attached), "Remember");
    wait_until("a link", || {
        read(&tapped).contains(&format!(";file://{}\x1b\\n\x1b]8;;", attached.display()))
    });

    desk.post(&[
        "--as",
        "alpha",
        &format!("See [it](<{}:12>) and /no/such.rs", source.display()),
    ]);
    chat.see("such.rs");
    chat.step(&["G", "o", "such", "Enter"], "cannot open /no/such.rs");
    chat.step(&["C-u", "Enter"], "Editing");
    chat.step(&["every key arrives", "Enter"], "? keys");
    assert_eq!(
        read(desk.path("opened")),
        format!("+12 {}\nevery key arrives\n", source.display())
    );
    assert!(!desk.path("ran").exists());
    chat.step(&["o", "Enter"], "Editing");
    chat.step(&["C-z"], "Stopped");
    chat.step(&["clear; fg", "Enter"], "exec desk chat");
    chat.step(&["C-c"], "sh editor has failed");
    chat.step(&["b"], "There are no tasks yet");
}
