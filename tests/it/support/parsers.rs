//! What must hold of our parsers for any bytes. The fuzzer and the tests both call these.

use std::sync::Arc;

use desk::fs::ids;
use desk::protocol::channel::manifest::Manifest;
use desk::protocol::message::{block, mention};
use desk::protocol::{Body, Conversation, Handle, Line, Member, Message, text};
use desk::store::{Attempt, Cursor, Disk, Filter, Home, Storage, Store};

/// The ids of finalised blocks, by the plainest reading of the format.
fn finalised(bytes: &[u8]) -> Vec<String> {
    let (text, mut open, mut ids) = (String::from_utf8_lossy(bytes), None, Vec::new());
    for line in text.strip_prefix('\u{feff}').unwrap_or(&text).split('\n') {
        match line.trim_end_matches([' ', '\t', '\r']) {
            block::END_MARKER => ids.extend(open.take()),
            line => {
                let id = line
                    .strip_prefix("### ")
                    .filter(|id| id.parse::<desk::protocol::MessageId>().is_ok());
                open = id.map(str::to_owned).or(open);
            }
        }
    }
    ids
}

/// As a conversation file, and as a body.
pub fn blocks(bytes: &[u8]) {
    let dir = tempfile::tempdir().unwrap();
    let disk = Disk::new(Home::new(dir.path(), Arc::new(|_| ())).unwrap());
    let root = Conversation::root(&"ops".parse().unwrap());
    std::fs::create_dir_all(dir.path().join("channels/ops")).unwrap();
    std::fs::write(disk.locate(&root), bytes).unwrap();
    // Or a post would wait for the writer of an unfinished block.
    std::fs::File::open(disk.locate(&root))
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    let read = || {
        let mut all: Vec<Message> = Vec::new();
        let mut visit = |entry: desk::protocol::Entry| {
            all.push(entry.message);
            Ok(())
        };
        disk.read(
            &root,
            &Filter::default(),
            &mut Cursor::default(),
            &mut visit,
        )
        .map(|()| all)
    };
    let mut expected = match read() {
        Ok(all) => all,
        Err(refusal) => return assert!(refusal.message.contains("is saved"), "{refusal}"),
    };
    assert_eq!(
        expected
            .iter()
            .map(|m| m.id.to_string())
            .collect::<Vec<_>>(),
        finalised(bytes)
    );
    let mut backwards = Vec::new();
    let mut collect = |entry: desk::protocol::Entry| {
        backwards.insert(0, entry.message);
        Ok(std::ops::ControlFlow::Continue(()))
    };
    disk.newest_first(
        std::slice::from_ref(&root.channel),
        Default::default(),
        &|_| true,
        &mut collect,
    )
    .unwrap();
    assert_eq!(backwards, expected);
    disk.check(&root.channel, false).unwrap();

    let typed = String::from_utf8_lossy(bytes);
    let body = typed
        .parse()
        .or_else(|_| Body::abridge(&typed, None))
        .unwrap();
    expected.push(ids::message(None, &Handle::human(), &body).unwrap());
    disk.append(&root, expected.last().unwrap(), Attempt::First)
        .unwrap();
    assert_eq!(read().unwrap(), expected, "after a post");

    let id = expected[0].id.clone();
    let at = expected
        .iter()
        .rposition(|message| message.id == id)
        .unwrap();
    disk.begin(&root.channel)
        .unwrap()
        .edit(&root, &id, &body)
        .unwrap();
    expected[at].body = body.to_string();
    assert_eq!(read().unwrap(), expected, "after an edit");
    disk.begin(&root.channel)
        .unwrap()
        .delete(&root, &id)
        .unwrap();
    expected.remove(at);
    assert_eq!(read().unwrap(), expected, "after a delete");
}

pub fn manifests(bytes: &[u8]) {
    let Ok(mut manifest) = Manifest::parse(bytes) else {
        return;
    };
    assert_eq!(manifest.encode(), text::decode(bytes).unwrap());
    let Ok(old) = manifest.member("beta".parse().unwrap()) else {
        return;
    };
    let role = manifest
        .encode()
        .parse()
        .ok()
        .filter(|line: &Line| !line.is_empty());
    let new = Member {
        role,
        supervisor: !old.supervisor,
        session: "s 1".parse().ok(),
        away: None,
        ..old
    };
    manifest.update(&new);
    assert_eq!(
        Manifest::parse(manifest.encode().as_bytes())
            .unwrap()
            .member(new.handle.clone()),
        Ok(new)
    );
}

pub fn mentions(bytes: &[u8]) {
    let body = String::from_utf8_lossy(bytes);
    for found in mention::find(&body) {
        assert_eq!(body[found.range.clone()], format!("@{}", found.handle));
        let before = body[..found.range.start].trim_end_matches('_');
        assert!(!before.ends_with(|c: char| c.is_ascii_alphanumeric()));
    }
    assert!(mention::names(
        &format!("@first\n\n{body}"),
        &"first".parse().unwrap()
    ));
    assert_eq!(
        mention::find(&format!("    x {}", body.replace(['\n', '\r'], "\n    x "))),
        []
    );
}
