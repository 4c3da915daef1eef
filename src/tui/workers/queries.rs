//! The worker that looks up what a pane shows, where that may be slow.

use std::mem::discriminant;
use std::sync::mpsc::{Receiver, Sender};
use std::thread;

use crate::Result;
use crate::client::Client;
use crate::ops::{ListInbox, ShowRecap, ShowTask};
use crate::protocol::Entry;
use crate::tui::pacer::WORKER_COOLDOWN;
use crate::tui::panes::task_page::TaskPage;
use crate::tui::query::{self, MAX_HITS};
use crate::tui::update::Update;

pub enum BackgroundQuery {
    Inbox,
    Search(String),
    Task(ShowTask),
    Recap(ShowRecap),
}

pub fn run(client: &Client, queue: &Receiver<BackgroundQuery>, updates: &Sender<Update>) {
    while let Ok(first) = queue.recv() {
        for query in newest_of_each_kind(first, queue) {
            let update = answer(client, query).unwrap_or_else(Update::Problem);
            let _ = updates.send(update);
        }
        thread::sleep(WORKER_COOLDOWN);
    }
}

fn newest_of_each_kind(
    first: BackgroundQuery,
    queue: &Receiver<BackgroundQuery>,
) -> Vec<BackgroundQuery> {
    let mut newest = vec![first];
    for next in queue.try_iter() {
        newest.retain(|query| discriminant(query) != discriminant(&next));
        newest.push(next);
    }
    newest
}

fn answer(client: &Client, query: BackgroundQuery) -> Result<Update> {
    Ok(match query {
        BackgroundQuery::Inbox => Update::Inbox(client.call(ListInbox)?),
        BackgroundQuery::Search(query) => {
            let hits = search(client, &query);
            Update::SearchResults { query, hits }
        }
        BackgroundQuery::Task(show) => Update::Task(Box::new(TaskPage::fetch(client, show)?)),
        BackgroundQuery::Recap(show) => Update::Recap(Box::new(client.call(show)?)),
    })
}

fn search(client: &Client, typed: &str) -> Result<Vec<Entry>> {
    let mut search = query::parse(typed, &client.speaker())?;
    search.last = Some(MAX_HITS);

    let mut hits = Vec::new();
    client.stream(search, &mut hits)?;
    Ok(hits)
}
