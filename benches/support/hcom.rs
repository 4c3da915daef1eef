//! hcom, the closest peer, with a history of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Bench, body, time};

const PACKAGE: &str = "hcom==0.7.31";

pub struct Hcom {
    bench: Bench,
    program: PathBuf,
}

impl Hcom {
    pub fn with_messages(messages: u64) -> Self {
        let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join(PACKAGE);
        if !prefix.exists() {
            time(
                Command::new("python3")
                    .args(["-m", "pip", "install", "-q", PACKAGE, "--target"])
                    .arg(&prefix),
            );
        }
        let hcom = Self {
            bench: Bench::new(),
            program: prefix.join("bin/hcom"),
        };
        // Keeps it from looking for updates.
        let flags = hcom.bench.path(".hcom/.tmp/flags");
        std::fs::create_dir_all(&flags).expect("a folder");
        for flag in ["update_check", "update_check.attempt"] {
            std::fs::write(flags.join(flag), "").expect("a flag");
        }
        time(&mut hcom.command(&["start", "--as", "archive"]));
        time(&mut hcom.send("@archive", &body()));
        let copies = format!(
            "with recursive n(i) as (select 2 union all select i + 1 from n where i < {messages}) \
             insert into events (timestamp, type, instance, data) \
             select timestamp, type, instance, data from events, n where type = 'message'; \
             update instances set last_event_id = (select max(id) from events)"
        );
        let run_sql = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.executescript(sys.argv[2]); db.commit()";
        time(
            &mut hcom
                .bench
                .program("python3", &["-c", run_sql, ".hcom/hcom.db", &copies]),
        );
        time(&mut hcom.command(&["start", "--as", "reader"]));
        hcom
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.bench.program(&self.program, args)
    }

    pub fn send(&self, to: &str, body: &str) -> Command {
        self.command(&["send", "--from", "ci", to, "--", body])
    }
}
