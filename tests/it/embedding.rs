//! A program that brings its own store, router, transport and renderer.

use std::sync::{Arc, Mutex};

use desk::client::{Client, Endpoint};
use desk::prompts::{News, Renderer};
use desk::protocol::queue::Outcome;
use desk::protocol::wire::Post;
use desk::protocol::*;
use desk::routing::{Position, Router};
use desk::server::{Options, Parts, Server};
use desk::store::{Attempt, Home, Store};
use desk::transport::{Delivery, Transport};
use desk::{Error, Result};
use tokio::sync::mpsc;

/// One conversation, and how much of it has been taken in.
#[derive(Default)]
struct Memory(Mutex<(Vec<Message>, usize)>);

impl Store for Memory {
    fn channels(&self) -> Result<Vec<ChannelName>> {
        Ok(vec!["ops".parse()?])
    }

    fn channel(&self, name: &ChannelName) -> Result<Channel> {
        let agent =
            |name: &str| Member::new(name.parse().unwrap(), MemberType::bash(), name.parse().ok());
        let members = vec![
            Member::new(Handle::human(), MemberType::human(), None),
            agent("ant"),
            agent("bee"),
        ];
        Ok(Channel {
            name: name.clone(),
            goal: Line::default(),
            routing: Routing::Everyone,
            limits: Limits::default(),
            members,
        })
    }

    fn conversations(&self, channel: &ChannelName) -> Result<Vec<Conversation>> {
        Ok(vec![Conversation::root(channel)])
    }

    fn locate(&self, _: &Conversation) -> String {
        "memory".into()
    }

    fn message(&self, at: &Conversation, id: &MessageId) -> Result<Option<Entry>> {
        let found = self.0.lock().unwrap().0.iter().find(|message| message.id == *id).cloned();
        Ok(found.map(|message| Entry::new(at.clone(), message, 0)))
    }

    fn append(&self, _: &Conversation, message: &Message, _: Attempt<'_>) -> Result<()> {
        self.0.lock().unwrap().0.push(message.clone());
        Ok(())
    }

    fn edit(&self, _: &Conversation, _: &MessageId, _: &Body) -> Result<()> {
        Err(Error::refused("append only"))
    }

    fn delete(&self, _: &Conversation, _: &MessageId) -> Result<()> {
        Err(Error::refused("append only"))
    }

    fn intake(
        &self,
        _: &Conversation,
        accept: &mut dyn FnMut(&[Message]) -> Result<()>,
    ) -> Result<()> {
        let (messages, taken) = &mut *self.0.lock().unwrap();
        accept(&messages[*taken..])?;
        *taken = messages.len();
        Ok(())
    }
}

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

#[tokio::test]
async fn every_port_can_be_replaced() {
    let dir = tempfile::tempdir().unwrap();
    let home = Home::new(dir.path(), Arc::new(|problem| panic!("{problem}"))).unwrap();
    let (store, (sender, mut mailbox)) = (Arc::new(Memory::default()), mpsc::unbounded_channel());
    let parts = Parts {
        store: store.clone(),
        router: Arc::new(ByFirstLetter),
        transport: Arc::new(Mailbox(sender)),
        renderer: Arc::new(Terse),
    };
    let server =
        Server::start(home.clone(), parts, Options { port: Some(0), ..Options::default() })
            .await
            .unwrap();
    let endpoint = Endpoint {
        allows_plaintext: false,
        api: Some(server.url()),
        token: desk::store::host::home_token::token(&home).ok(),
    };
    let exchange = async {
        let post = Post::new("ops".parse().unwrap(), "buzz, not @ant".parse().unwrap());
        let posted = tokio::task::spawn_blocking(|| Client::new(home, endpoint).post(post))
            .await
            .unwrap()
            .unwrap();
        let delivery =
            tokio::time::timeout(crate::support::PATIENCE, mailbox.recv()).await.unwrap().unwrap();
        assert_eq!(
            (delivery.session.as_str(), delivery.prompt),
            ("bee", format!("{} in memory", posted.id))
        );
    };
    server.run(exchange).await.unwrap();
    assert!(mailbox.is_empty());
    assert_eq!(store.0.lock().unwrap().0.len(), 1);
    assert!(!dir.path().join("channels/ops").exists());
}

/// A store that gives no hints is served by the sweep.
#[tokio::test]
async fn the_sweep_finds_what_no_hint_announced() {
    let dir = tempfile::tempdir().unwrap();
    let home = Home::new(dir.path(), Arc::new(|problem| panic!("{problem}"))).unwrap();
    let (store, (sender, mut mailbox)) = (Arc::new(Memory::default()), mpsc::unbounded_channel());
    let parts = Parts {
        store: store.clone(),
        transport: Arc::new(Mailbox(sender)),
        ..Parts::standard(&home)
    };
    let options = Options {
        port: Some(0),
        sweep: std::time::Duration::from_millis(50),
        ..Options::default()
    };
    let server = Server::start(home, parts, options).await.unwrap();
    let post = Post::new("ops".parse().unwrap(), "@ant hello".parse().unwrap());
    desk::ops::message::post::post(&*store, &desk::routing::Mentions, &post).unwrap();
    let arrives = async {
        let delivery =
            tokio::time::timeout(crate::support::PATIENCE, mailbox.recv()).await.unwrap().unwrap();
        assert_eq!(delivery.session.as_str(), "ant");
    };
    server.run(arrives).await.unwrap();
}
