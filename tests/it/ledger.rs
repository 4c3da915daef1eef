//! The ledger's file: when it is made, how it is migrated, and what a reader sees before that.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use desk::client::{Client, Endpoint};
use desk::ops::{Context, Scope};
use desk::protocol::Conversation;
use desk::protocol::api::wire::Identity;
use desk::server::Parts;
use desk::store::ledger::Alert;
use desk::store::{Home, Ledger};
use jiff::Timestamp;
use rusqlite::Connection;

use crate::support::{Desk, assert_has};

const LATEST_VERSION: u32 = 4;

fn home_of(desk: &Desk) -> Home {
    Home::new(&desk.home(), Arc::new(|_| ())).unwrap()
}

fn file_of(desk: &Desk) -> PathBuf {
    desk.home().join("state/ledger.db")
}

fn an_alert() -> Alert {
    let conversation = Conversation::root(&"ops".parse().unwrap());
    Alert::unfinished(conversation, "msg-1".parse().unwrap())
}

/// A home with only the ledger that 0.2.0 wrote, which has version 1 and the tables for tasks.
fn with_released_ledger() -> Desk {
    let desk = Desk::new();
    let recorded = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/homes/0.2.0/home/state");
    for name in ["ledger.db", "ledger.db-wal"] {
        let copy = desk.home().join("state").join(name);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(copy, fs::read(recorded.join(name)).unwrap()).unwrap();
    }
    desk
}

fn with_new_tables(mut counts: BTreeMap<String, u32>) -> BTreeMap<String, u32> {
    counts.extend(
        ["counted_turns", "landing_queues", "requests", "team_tasks"]
            .map(|table| (table.into(), 0)),
    );
    counts
}

fn version(desk: &Desk) -> u32 {
    let database = Connection::open(file_of(desk)).unwrap();
    let version = database.query_row("PRAGMA user_version", [], |row| row.get(0));
    version.unwrap()
}

/// How many rows each table has.
fn row_counts(desk: &Desk) -> BTreeMap<String, u32> {
    let database = Connection::open(file_of(desk)).unwrap();
    let sql = "SELECT name FROM sqlite_schema WHERE type = 'table'";
    let mut tables = database.prepare(sql).unwrap();

    let mut counts = BTreeMap::new();
    for name in tables.query_map([], |row| row.get(0)).unwrap() {
        let name: String = name.unwrap();
        let sql = format!("SELECT count(*) FROM {name}");
        let count = database.query_row(&sql, [], |row| row.get(0));
        counts.insert(name, count.unwrap());
    }
    counts
}

#[test]
fn reading_makes_no_ledger_and_the_first_write_does() {
    let desk = Desk::new();
    let home = home_of(&desk);
    let ledger = Ledger::open(&home).unwrap();
    assert!(ledger.alert_items().unwrap().is_empty());
    ledger.forget_session(&"gone".parse().unwrap()).unwrap();
    assert!(!file_of(&desk).exists());

    ledger.alert(&an_alert()).unwrap();
    let reopened = Ledger::open(&home).unwrap();
    assert_eq!(reopened.alert_items().unwrap().len(), 1);
    assert_eq!(version(&desk), LATEST_VERSION);
}

#[test]
fn a_write_fails_if_the_ledger_cannot_be_made() {
    let desk = Desk::new();
    let ledger = Ledger::open(&home_of(&desk)).unwrap();
    fs::create_dir_all(desk.home()).unwrap();
    fs::write(desk.home().join("state"), "a file is in the way").unwrap();
    assert_has(&ledger.alert(&an_alert()).unwrap_err().message, "state");
}

#[test]
fn a_released_ledger_keeps_every_row() {
    let desk = with_released_ledger();
    desk.sql(
        "INSERT INTO outages VALUES ('the agent a', 'no model', 'desk resume a', 1, 1);
         INSERT INTO task_turns VALUES (1, 'shop', 't1', 'work', 'a', 1, 2, NULL)",
    );
    let before = row_counts(&desk);
    assert_eq!((version(&desk), before["wakes"]), (1, 61));

    Ledger::create(&home_of(&desk)).unwrap();
    assert_eq!(version(&desk), LATEST_VERSION);
    assert_eq!(row_counts(&desk), with_new_tables(before));
}

#[test]
fn a_released_ledger_with_no_task_tables_is_read_as_it_is_and_migrated_by_a_write() {
    let desk = with_released_ledger();
    let mut expected = row_counts(&desk);
    desk.sql("DROP TABLE task_turns; DROP TABLE outages");

    let ledger = Ledger::open(&home_of(&desk)).unwrap();
    let ever = Timestamp::UNIX_EPOCH;
    assert_eq!(ledger.stored_jobs().unwrap().len(), 3);
    assert!(ledger.outage_items(ever).unwrap().is_empty());
    assert!(ledger.spent_by_task(ever, None).unwrap().is_empty());
    assert_eq!(version(&desk), 1);

    ledger.alert(&an_alert()).unwrap();
    expected.insert("alerts".into(), 1);
    assert_eq!(version(&desk), LATEST_VERSION);
    assert_eq!(row_counts(&desk), with_new_tables(expected));
}

#[test]
fn a_ledger_from_a_newer_release_is_refused_and_left_alone() {
    let desk = with_released_ledger();
    desk.sql("PRAGMA user_version = 99");
    let home = home_of(&desk);
    assert_has(&Ledger::open(&home).unwrap_err().message, "newer desk");

    let written = Ledger::open_or_empty(&home).alert(&an_alert());
    assert_has(&written.unwrap_err().message, "newer desk");
    assert_eq!((version(&desk), row_counts(&desk)["alerts"]), (99, 0));
}

#[test]
fn an_operation_opens_the_ledger_once_and_sees_one_that_is_made_later() {
    let desk = Desk::new();
    let home = home_of(&desk);
    let parts = Parts::standard(&home);
    let link = Client::new(home.clone(), parts.clone(), Endpoint::default());
    let cx = Context::new(&home, &parts, &link, Identity::default(), Scope::Home);
    assert!(cx.ledger().unwrap().alert_items().unwrap().is_empty());

    Ledger::create(&home).unwrap().alert(&an_alert()).unwrap();
    let ledger = cx.ledger().unwrap();
    assert_eq!(ledger.alert_items().unwrap().len(), 1);
    assert!(Rc::ptr_eq(&ledger, &cx.clone().ledger().unwrap()));
}
