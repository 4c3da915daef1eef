//! A program that replaces the ports, with the store of `examples/embedding`.

#[path = "../../examples/embedding/memory.rs"]
mod memory;

use std::sync::Arc;
use std::time::Duration;

use desk::client::{Client, Endpoint};
use desk::ops::{AddMembers, CreateChannel, MemberChanges, Newcomer, Post, SaveView};
use desk::prompts::{News, Renderer};
use desk::protocol::message::marks::ViewFilter;
use desk::protocol::session::queue::Outcome;
use desk::protocol::{Channel, ChannelName, Handle, Line, Member, Message, Routing};
use desk::routing::{Position, Router};
use desk::server::{Options, Parts, Server};
use desk::store::{Files, Home};
use desk::transport::{Delivery, Transport};
use tokio::sync::mpsc;

use self::memory::Memory;
use crate::support::{Desk, PATIENCE, assert_has};

struct ByFirstLetter;

impl Router for ByFirstLetter {
    fn route<'a>(
        &self,
        channel: &'a Channel,
        _: Position<'_>,
        message: &Message,
    ) -> Vec<&'a Member> {
        channel
            .members
            .iter()
            .filter(|member| member.handle.as_str()[..1] == message.body[..1])
            .collect()
    }
}

struct Terse;

impl Renderer for Terse {
    fn notice(&self, news: &News) -> String {
        format!("{} in {}", news.ids[0], news.location)
    }

    fn digest(&self, news: &[News]) -> String {
        format!("{} conversations", news.len())
    }

    fn briefing(&self, _: &Channel, member: &Handle, _: &str) -> String {
        format!("hello {member}")
    }
}

struct Mailbox(mpsc::UnboundedSender<Delivery>);

#[desk::async_trait]
impl Transport for Mailbox {
    async fn send(&self, delivery: &Delivery) -> Outcome {
        self.0.send(delivery.clone()).unwrap();
        Outcome::Delivered
    }
}

/// A home on disk, and parts that keep the channel `ops` in memory.
fn embed(desk: &Desk) -> (Home, Parts, Arc<Memory>, mpsc::UnboundedReceiver<Delivery>) {
    let home = Home::new(&desk.home(), Arc::new(|problem| panic!("{problem}"))).unwrap();
    let memory = Arc::new(Memory::default());
    let (sender, mailbox) = mpsc::unbounded_channel();
    let parts = Parts {
        store: memory.clone(),
        files: memory.clone(),
        views: memory.clone(),
        router: Arc::new(ByFirstLetter),
        transport: Arc::new(Mailbox(sender)),
        renderer: Arc::new(Terse),
    };
    let client = Client::new(home.clone(), parts.clone(), Endpoint::default());
    let channel: ChannelName = "ops".parse().unwrap();
    let (goal, routing) = (Line::default(), Routing::Everyone);
    client
        .call(CreateChannel {
            channel: channel.clone(),
            goal,
            routing,
        })
        .unwrap();
    let newcomer = |name: &str| Newcomer::Session {
        session: name.parse().unwrap(),
        handle: None,
    };
    let newcomers = ["ant", "bee"].map(newcomer).into();
    client
        .call(AddMembers {
            channel,
            newcomers,
            traits: MemberChanges::default(),
        })
        .unwrap();
    let filter = ViewFilter {
        text: Some("new".into()),
        author: None,
        mentions_me: false,
        has_thread: false,
    };
    client
        .call(SaveView {
            name: "fresh".parse().unwrap(),
            filter,
        })
        .unwrap();
    (home, parts, memory, mailbox)
}

/// The commands of a member, against a server that has no channel on disk.
fn use_commands(desk: &Desk, memory: &Memory) {
    let id = desk.messages(&["--last", "1"])[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let reply = desk.post(&["--thread", &id, "--as", "bee", "hello back"]);
    assert_eq!(desk.messages(&["--message", &id])[0]["replies"], 1);
    assert_eq!(desk.json(&["channels", "search", "BACK"])[0]["id"], reply);
    assert_eq!(desk.json(&["channels", "wait", "ops"])[0]["id"], reply);
    assert!(!desk.bodies(&["--unread"]).contains(&"hello back".into()));
    assert_eq!(desk.bodies(&["--unread"]).len(), 0);
    assert_has(
        &desk.ok(&["channels", "status", "ops", &id]),
        "@bee\tanswered",
    );
    desk.ok(&["channels", "edit", "ops", "--message", &id, "new words"]);
    assert_eq!(desk.bodies(&["--view", "fresh"]), ["new words"]);
    assert_has(&desk.ok(&["channels", "export", "ops"]), "> hello back");
    desk.run(&["channels", "delete", "ops", "--message", &id])
        .fails(1, "--yes");
    desk.ok(&["channels", "delete", "ops", "--message", &id, "--yes"]);
    assert_eq!(
        desk.ok(&["channels", "list"]),
        "#ops\t2 messages, 2 agents\t\n"
    );

    desk.pipe("log", &["channels", "post", "ops", "--attach", "-"])
        .ok();
    let link = desk.bodies(&["--last", "1"]).remove(0);
    let name = desk::store::Attachment::linked_in(&link).next().unwrap();
    let content = memory.content(&"ops".parse().unwrap(), name).unwrap();
    assert_eq!(std::io::read_to_string(content).unwrap(), "log");
}

#[tokio::test]
async fn every_port_can_be_replaced_for_reading_and_writing() {
    let mut desk = Desk::new();
    let (home, parts, memory, mut mailbox) = embed(&desk);
    let options = Options {
        port: Some(0),
        ..Options::default()
    };
    let server = Server::start(home, parts, options).await.unwrap();
    desk.env = vec![
        ("DESK_TOKEN".into(), desk.ok(&["token", "show"])),
        ("DESK_API".into(), server.url()),
    ];
    let exchange = async {
        let posting = move || (desk.post(&["buzz, not @ant"]), desk);
        let (id, desk) = tokio::task::spawn_blocking(posting).await.unwrap();
        let delivery = tokio::time::timeout(PATIENCE, mailbox.recv())
            .await
            .unwrap()
            .unwrap();
        assert_eq!(
            (delivery.session.as_str(), delivery.prompt),
            ("bee", format!("{id} in #ops"))
        );
        let using = move || {
            use_commands(&desk, &memory);
            assert!(!desk.file("ops").exists() && !desk.file("views.json").exists());
            desk
        };
        tokio::task::spawn_blocking(using).await.unwrap()
    };
    let mut kept = None;
    server
        .run(async { kept = Some(exchange.await) })
        .await
        .unwrap();
}

#[tokio::test]
async fn the_sweep_finds_what_no_hint_announced() {
    let desk = Desk::new();
    let (home, parts, _, mut mailbox) = embed(&desk);
    let options = Options {
        port: Some(0),
        sweep: Duration::from_millis(50),
        ..Options::default()
    };
    let server = Server::start(home, parts.clone(), options).await.unwrap();
    // A client of another home does not know of this server, and so writes to the store itself.
    let elsewhere = Home::new(&desk.path("elsewhere"), Arc::new(|_| ())).unwrap();
    let post = Post::new("ops".parse().unwrap(), "ahoy".parse().unwrap());
    Client::new(elsewhere, parts, Endpoint::default())
        .call(post)
        .unwrap();
    let arrives = async {
        let delivery = tokio::time::timeout(PATIENCE, mailbox.recv())
            .await
            .unwrap()
            .unwrap();
        assert_eq!(delivery.session.as_str(), "ant");
    };
    server.run(arrives).await.unwrap();
}
