//! Ten years of a busy home, written as an outside program would.

use std::io::{BufWriter, Write};

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::Bench;

pub const MEMBERS: u64 = 20;

/// For each channel, its name, its messages in the main conversation, and its threads. A thread has
/// two replies, so there are 540,000 messages in all.
fn channels() -> impl Iterator<Item = (String, u64, u64)> {
    let others = (1..30).map(|number| (format!("project{number}"), 13_000, 1_000));
    [("ops".into(), 65_000, 20_000)].into_iter().chain(others)
}

const REACTIONS: usize = 48_000;
const SECONDS: u64 = 10 * 365 * 86_400;

#[derive(Default)]
struct Writer {
    seed: u64,
    reactions: Vec<Value>,
}

impl Writer {
    fn random(&mut self) -> u64 {
        self.seed = self
            .seed
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        self.seed >> 33
    }

    /// Words of a made-up language, of which a few are common and most are rare.
    fn body(&mut self) -> String {
        let mut body = String::new();
        while body.len() < 200 {
            let mut word = (self.random() % (2 << (self.random() % 14))) + 40;
            while word > 0 {
                body.push(char::from(b"tnshrdlcmwfgypbv"[(word % 16) as usize]));
                body.push(char::from(b"eaoiu"[(word / 16 % 5) as usize]));
                word /= 20;
            }
            body.push(' ');
        }
        body
    }

    /// Writes a block, and returns its id. One in ten calls the operator, who has mostly reacted.
    fn block(
        &mut self,
        out: &mut impl Write,
        (channel, file): (&str, &str),
        second: u64,
    ) -> String {
        let at =
            jiff::civil::date(2016, 1, 1).at(0, 0, 0, 0) + SignedDuration::from_secs(second as i64);
        let id = format!("msg-{}-{:08x}", at.strftime("%Y%m%d-%H%M%S"), self.random());
        let (kind, member) = (
            self.random() % 10,
            format!("m{}", self.random() % (MEMBERS - 1)),
        );
        let (author, mention) = match kind {
            0 => ("human", format!("@{member}")),
            1 => (&*member, "@human".into()),
            _ => (&*member, "@m0".into()),
        };
        if kind == 1 && self.reactions.len() < REACTIONS {
            self.reactions.push(
                json!({"channel": channel, "file": file, "id": id, "kind": "done",
                "author": "human", "createdAt": "2026-01-01T00:00:00Z"}),
            );
        }
        let (at, body) = (at.strftime("%Y-%m-%d %H:%M:%S"), self.body());
        write!(out, "\n---\n\n### {id}\n**@{author}** · {at}\n\n{mention} {body}\n\n<!-- END_TURN -->\n\n---\n")
            .expect("a write");
        id
    }

    /// Returns the id of the channel's first reply.
    fn channel(
        &mut self,
        bench: &Bench,
        name: &str,
        messages: u64,
        threads: u64,
    ) -> Option<String> {
        bench.run(&["channels", "create", name]);
        let (mut root, mut first) = (
            BufWriter::new(bench.appender(&format!("channels/{name}/root.md"))),
            None,
        );
        for number in 0..messages {
            let second = number * (SECONDS / messages);
            let id = self.block(&mut root, (name, "root.md"), second);
            if number * threads % messages < threads {
                let (file, mut text) = (format!("thread-{id}.md"), Vec::new());
                let replies =
                    [1, 2].map(|later| self.block(&mut text, (name, &file), second + later));
                std::fs::write(bench.path(&format!("channels/{name}/{file}")), text)
                    .expect("a thread");
                first = first.or(replies.into_iter().next());
            }
        }
        root.flush().expect("a flush");
        // The channel is then adopted, as one that Desk has written.
        std::fs::remove_dir_all(bench.path(&format!("channels/{name}/_intake")))
            .expect("its records");
        let members = Vec::from_iter((0..MEMBERS - 1).map(|number| format!("m{number}")));
        bench.run(
            &[
                vec!["members", "add", name],
                members.iter().map(|it| &**it).collect(),
            ]
            .concat(),
        );
        first
    }
}

/// Fills a home, and returns the id of the oldest reply in `ops`. A new home has only that channel,
/// with the same members and 100 messages.
pub fn write(bench: &Bench, is_old: bool) -> String {
    let mut writer = Writer::default();
    let all = if is_old {
        channels().collect()
    } else {
        vec![("ops".into(), 80, 10)]
    };
    let firsts = Vec::from_iter(
        all.iter()
            .map(|(name, messages, threads)| writer.channel(bench, name, *messages, *threads)),
    );
    let items = serde_json::to_string_pretty(&writer.reactions)
        .expect("JSON")
        .replace('\n', "\n  ");
    let text = format!("{{\n  \"version\": 1,\n  \"items\": {items}\n}}\n");
    std::fs::write(bench.path("channels/reactions.json"), text).expect("the reactions");
    firsts.into_iter().flatten().next().expect("a reply")
}
