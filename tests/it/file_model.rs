//! Random histories of what people and programs do to a channel's files. Each reader must see every
//! message once, and the index must change no answer.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::growth::add_threads;
use crate::support::scripted::lines;
use crate::support::{DESK, Desk, append, block, read, wait_until};

const STEPS: usize = 120;
const ZONES: [&str; 4] = ["UTC", "Asia/Tokyo", "America/New_York", "Asia/Kathmandu"];
const WORDS: [&str; 6] = ["otter", "Heron", "ÉLAND", "stoat", "vipeR", "bison"];

struct World {
    desk: Desk,
    /// A home with the same channels, in which no index can be made.
    plain: Desk,
    random: u64,
    zone: &'static str,
    /// The messages that exist, each with its thread.
    live: BTreeMap<String, Option<String>>,
    seen: [BTreeSet<String>; 2],
}

impl World {
    fn below(&mut self, count: usize) -> usize {
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (self.random >> 33) as usize % count
    }

    fn run(&self, args: &[&str]) -> String {
        self.desk
            .run_with(&[("TZ", self.zone)], &[&["channels"], args].concat())
            .ok()
    }

    fn text(&mut self) -> String {
        format!(
            "@waiter {} {}",
            ["@human", "@ci", ""][self.below(3)],
            WORDS[self.below(WORDS.len())]
        )
    }

    fn any(&mut self, is_wanted: fn(&Option<String>) -> bool) -> Option<String> {
        let all = Vec::from_iter(
            self.live
                .iter()
                .filter(|(_, thread)| is_wanted(thread))
                .map(|(id, _)| id.clone()),
        );
        (!all.is_empty()).then(|| all[self.below(all.len())].clone())
    }

    /// The main conversation, or one of the first few threads.
    fn conversation(&mut self) -> (Option<String>, PathBuf) {
        let thread = (self.below(2) == 0).then(|| format!("msg-p{}", self.below(4)));
        let name = thread
            .as_ref()
            .map_or("root.md".into(), |parent| format!("thread-{parent}.md"));
        (thread, self.desk.file(&format!("ops/{name}")))
    }

    fn post(&mut self, thread: Option<String>) {
        let (text, author) = (self.text(), ["ci", "human"][self.below(2)]);
        let mut args = vec!["post", "ops", "--as", author, &text];
        args.extend(thread.iter().flat_map(|parent| ["--thread", parent]));
        self.live
            .insert(self.run(&args).trim().into(), thread.clone());
    }

    fn forget(&mut self, id: &str) {
        self.live
            .retain(|own, thread| own != id && thread.as_deref() != Some(id));
    }

    fn step(&mut self, number: usize) {
        let (thread, path) = self.conversation();
        let (whole, text) = (read(&path), self.text());
        match self.below(17) {
            0..=2 => self.post(thread),
            3 => {
                let parent = self.any(Option::is_none);
                self.post(parent);
            }
            4 => drop(
                self.any(|_| true)
                    .map(|id| self.run(&["edit", "ops", "--message", &id, &text])),
            ),
            5 => {
                if let Some(id) = self.any(|_| true) {
                    self.run(&["delete", "ops", "--yes", "--message", &id]);
                    self.forget(&id);
                }
            }
            6 | 7 => {
                let id = format!("msg-outside{number}");
                append(&path, block(&id, ["ci", "human"][self.below(2)], &text));
                self.live.insert(id, thread);
            }
            8 => {
                // An editor cuts off the last block, and changes a word for one of the same length.
                let start = whole.rfind("\n### msg-").unwrap();
                let id = whole[start + 5..].lines().next().unwrap();
                let goes = self.live.contains_key(id)
                    && self.live.values().flatten().all(|it| it != id)
                    && self.below(2) == 0;
                fs::write(
                    &path,
                    whole[..if goes { start } else { whole.len() }].replacen("otter", "stoat", 1),
                )
                .unwrap();
                if goes {
                    self.forget(id);
                }
            }
            9 => {
                // Readers come while a save is half done, or while git has an older version there.
                let cut = self.below(whole.len());
                fs::write(&path, &whole.as_bytes()[..cut]).unwrap();
                self.read(false);
                fs::write(&path, whole).unwrap();
            }
            10 => {
                let aside = self.desk.path("aside");
                fs::remove_file(&path)
                    .and_then(|()| fs::write(&aside, whole))
                    .unwrap();
                if self.below(2) == 0 && thread.is_some() {
                    self.read(false);
                }
                fs::rename(aside, path).unwrap();
            }
            11 => self.zone = ZONES[self.below(ZONES.len())],
            12 => {
                let index = self.desk.home().join("state/index");
                match self.below(4) {
                    0 => drop(fs::remove_dir_all(index)),
                    1 => drop(fs::write(index.join("index.db"), "damaged".repeat(2000))),
                    _ => drop(self.run(&["read", "ops", "--unread"])),
                }
            }
            13 | 14 => {
                // A merge brings a run of blocks, and puts it anywhere.
                let starts =
                    Vec::from_iter(whole.match_indices("\n---\n\n### msg-").map(|it| it.0));
                let at = starts[self.below(starts.len())];
                let ids = Vec::from_iter(
                    (0..[1, 2, 20][self.below(3)]).map(|n| format!("msg-merged{number}x{n}")),
                );
                let run: String = ids.iter().map(|id| block(id, "ci", &text)).collect();
                fs::write(&path, format!("{}{run}{}", &whole[..at], &whole[at..])).unwrap();
                self.live
                    .extend(ids.into_iter().map(|id| (id, thread.clone())));
            }
            _ => {
                let more =
                    [&["done"][..], &["done"], &["seen"], &["done", "--remove"]][self.below(4)];
                self.any(|_| true)
                    .map(|id| self.run(&[&["react", "ops", &id], more].concat()));
            }
        }
    }

    fn read(&mut self, is_whole: bool) {
        let wait = self.desk.run(&[
            "channels",
            "wait",
            "ops",
            "--as",
            "waiter",
            "--timeout",
            "0",
            "--json",
        ]);
        let outputs = [
            self.run(&["read", "ops", "--unread", "--as", "reader", "--json"]),
            wait.stdout,
        ];
        for (seen, output) in self.seen.iter_mut().zip(outputs) {
            for id in ids(&output) {
                assert!(seen.insert(id.clone()), "{id} came twice");
            }
            let missed = self.live.keys().find(|id| is_whole && !seen.contains(*id));
            assert_eq!(missed, None, "it never came");
        }
    }

    fn compare(&mut self) {
        let (word, id) = (
            WORDS[self.below(WORDS.len())].to_lowercase(),
            self.any(Option::is_some).unwrap_or("msg-r9".into()),
        );
        for query in [
            &["inbox"][..],
            &["search", &word],
            &["search", "", "--since", "1h"],
            &["read", "ops", "--unread", "--peek"],
            &["read", "ops", "--message", &id],
        ] {
            let [indexed, scanned] = [&self.desk, &self.plain].map(|desk| {
                lines(
                    &desk
                        .run_with(
                            &[("TZ", self.zone)],
                            &[&["channels"], query, &["--json"]].concat(),
                        )
                        .ok(),
                )
            });
            assert_eq!(indexed, scanned, "{query:?}");
        }
    }
}

fn ids(output: &str) -> Vec<String> {
    lines(output)
        .iter()
        .map(|line: &Value| line["id"].as_str().unwrap().to_owned())
        .collect()
}

fn simulate(seed: u64, has_server: bool) {
    let (desk, plain) = (Desk::with_members(&["ci"]), Desk::new());
    add_threads(&desk, 80, "human", "@human old");
    desk.ok(&["members", "add", "ops", "reader", "waiter"]);
    desk.ok(&["channels", "set", "ops", "--loop-limit", "0"]);
    // With so many, the reactions are read from the index.
    let old = (0..300).map(|n| serde_json::json!({"channel": "ops", "file": format!("thread-msg-p{n}.md"), "id": format!("msg-r{}", n * (n % 2)), "kind": "done", "createdAt": "2026-06-01T00:00:00Z"}));
    desk.write(
        desk.file("reactions.json"),
        serde_json::json!({"version": 1, "items": Vec::from_iter(old)}).to_string(),
    );
    plain.write(plain.home().join("state/index"), "");
    std::os::unix::fs::symlink(desk.file(""), plain.home().join("channels")).unwrap();
    let _server = has_server.then(|| desk.serve());
    let follower = desk.background(
        DESK,
        &[
            "channels", "read", "ops", "--follow", "--last", "1", "--json",
        ],
    );
    wait_until("the follower", || follower.stdout().ends_with('\n'));
    let mut world = World {
        desk,
        plain,
        random: seed,
        zone: "UTC",
        live: BTreeMap::new(),
        seen: Default::default(),
    };
    for number in 0..STEPS {
        println!("seed {seed}, step {number}");
        world.step(number);
        match world.below(4) {
            0 => world.read(true),
            1 => world.compare(),
            _ => {}
        }
    }
    world.read(true);
    wait_until("the follower", || {
        world
            .live
            .keys()
            .all(|id| follower.stdout().contains(&format!("\"id\":\"{id}\"")))
    });
    let followed = ids(&follower.stdout());
    assert_eq!(
        followed.len(),
        BTreeSet::from_iter(&followed).len(),
        "{followed:?}"
    );
    world.compare();
    assert!(world.desk.home().join("state/index/index.db").exists());
}

/// Seed 9 has a merge that a reader first meets amid a save. `DESK_TEST_SEEDS` asks for more.
fn seeds() -> impl Iterator<Item = u64> {
    (9..).take(std::env::var("DESK_TEST_SEEDS").map_or(2, |count| count.parse().unwrap()))
}

#[test]
fn with_no_server() {
    seeds().for_each(|seed| simulate(seed, false));
}

#[test]
fn with_a_server() {
    seeds().for_each(|seed| simulate(1000 + seed, true));
}
