//! A program that embeds desk. Its channels live in memory, and a wake-up is printed.
//!
//! Run it with `cargo run --example embedding`.

mod memory;

use std::sync::Arc;

use desk::client::{Client, Endpoint};
use desk::ops::{AddMembers, CreateChannel, MemberChanges, Newcomer, Post, Search};
use desk::protocol::session::queue::Outcome;
use desk::protocol::{ChannelName, Entry, Routing};
use desk::server::{Options, Parts, Server};
use desk::store::Home;
use desk::transport::{Delivery, Transport};
use tokio::sync::Notify;

use crate::memory::Memory;

struct Print(Arc<Notify>);

#[desk::async_trait]
impl Transport for Print {
    async fn send(&self, delivery: &Delivery) -> Outcome {
        println!("to {}: {}", delivery.session, delivery.headline);
        self.0.notify_one();
        Outcome::Delivered
    }
}

fn post_and_search(client: &Client) -> desk::Result<()> {
    let channel: ChannelName = "ops".parse()?;
    let goal = "Show how embedding works".parse()?;
    client.call(CreateChannel {
        channel: channel.clone(),
        goal,
        routing: Routing::Everyone,
    })?;
    let newcomers = vec![Newcomer::Session {
        session: "ant".parse()?,
        handle: None,
    }];
    client.call(AddMembers {
        channel: channel.clone(),
        newcomers,
        traits: MemberChanges::default(),
    })?;
    client.call(Post::new(channel, "@ant hello".parse()?))?;

    let mut hits: Vec<Entry> = Vec::new();
    client.stream(
        Search {
            query: "hello".into(),
            ..Search::default()
        },
        &mut hits,
    )?;
    hits.iter()
        .for_each(|hit| println!("found: {}", hit.message.body));
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    desk::serve_if_asked();
    // The queues, the lock and the token stay in a home on disk, whatever the store.
    let folder = tempfile::tempdir()?;
    let home = Home::new(folder.path(), Arc::new(|problem| eprintln!("{problem}")))?;
    let memory = Arc::new(Memory::default());
    let delivered = Arc::new(Notify::new());
    let parts = Parts {
        store: memory.clone(),
        files: memory.clone(),
        views: memory,
        transport: Arc::new(Print(delivered.clone())),
        ..Parts::standard(&home)
    };
    let options = Options {
        port: Some(0),
        ..Options::default()
    };
    let server = Server::start(home.clone(), parts.clone(), options).await?;

    // Operations block, so they stay off the runtime's own thread.
    let client = Client::new(home, parts, Endpoint::default());
    tokio::task::spawn_blocking(move || post_and_search(&client)).await??;
    Ok(server.run(delivered.notified()).await?)
}
