//! A git repository called `shop`, whose team has the channel `ops`.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;

use serde_json::Value;

use super::{Desk, Output, Server, read, wait_for, wait_until};

/// An agent that is handed nothing, and so leaves the tasks to scripts.
pub const IDLE_TEAM: &str = "[agents.lead]\ncommand = 'true'\n";

/// Counts desk's own runs in `~/git-runs`. The subcommand named in `~/full-for` can write only small files,
/// as on a full disk, and the one in `~/slow-for` waits. All fail in the worktree named in `~/broken-in`.
const WATCHED_GIT: &str = r#"#!/bin/sh
[ -n "$DESK_CHECKOUT" ] || exec GIT "$@"
echo >> ~/git-runs
is_named_in() { [ -e "$1" ] && read -r word < "$1" && case " $arguments " in *" $word "*) true;; *) false;; esac; }
arguments=$*
while is_named_in ~/slow-for; do touch ~/is-slow; sleep 0.02; done
if is_named_in ~/full-for; then trap '' XFSZ; ulimit -f 32; fi
if [ -e ~/broken-in ] && [ "${PWD##*/}" = "$(cat ~/broken-in)" ]; then exit 128; fi
exec GIT "$@"
"#;

pub struct Shop {
    pub server: Option<Server>,
    pub desk: Desk,
}

impl Deref for Shop {
    type Target = Desk;

    fn deref(&self) -> &Desk {
        &self.desk
    }
}

/// Stops the server that `desk up` may have started.
impl Drop for Shop {
    fn drop(&mut self) {
        self.server = None;
        self.desk.run(&["serve", "--stop"]);
    }
}

impl Shop {
    /// It has `a.txt` and `b.txt`, and ignores `cache/` and `*.log`. Git knows no user.
    pub fn of(desk: Desk) -> Self {
        let shop = Self { desk, server: None };
        shop.desk.shell("git init -q -b main shop").ok();
        shop.sh(r"seq 5 > a.txt; echo b > b.txt; printf 'cache/\n*.log\n' > .gitignore");
        shop.commit("Start");
        shop
    }

    /// Its first commit also has what this script does.
    pub fn after(script: &str) -> Self {
        let shop = Self::of(Desk::new());
        shop.sh(script);
        shop.sh("git add -A; git -c user.name=u -c user.email=u@u commit -q --amend --no-edit");
        shop
    }

    /// Its git is [`WATCHED_GIT`].
    pub fn watching_git() -> Self {
        let desk = Desk::new();
        let git = desk.shell("command -v git").ok();
        desk.write(desk.path("bin/git"), WATCHED_GIT.replace("GIT", git.trim()));
        desk.shell("chmod +x bin/git").ok();
        Self::of(desk)
    }

    /// Its headless agents follow this script.
    pub fn scripted(script: Value) -> Self {
        let shop = Self::of(Desk::with_script(script.clone()));
        shop.write(shop.path("shop/script.json"), script.to_string());
        shop.sh("echo received.jsonl >> .gitignore");
        shop.commit("Add a script");
        shop
    }

    /// Brings up a team with these keys and [`IDLE_TEAM`]. Its members `x` and `y` have no session.
    pub fn with(keys: &str) -> Self {
        Self::of(Desk::new()).with_team(keys)
    }

    /// Like [`Self::with`], for a repository that has been prepared.
    pub fn with_team(self, keys: &str) -> Self {
        let shop = self.up(&format!("{keys}\n{IDLE_TEAM}"));
        shop.ok(&["members", "add", "ops", "x", "y"]);
        shop.ok(&["members", "set", "ops", "lead", "--supervisor"]);
        shop
    }

    /// With a lead, and `count` coders that run `script` for each task.
    pub fn with_coders(keys: &str, count: usize, script: &str) -> Self {
        Self::of(Desk::new()).and_coders(keys, count, script)
    }

    /// Like [`Self::with_coders`], for a repository that has been prepared.
    pub fn and_coders(self, keys: &str, count: usize, script: &str) -> Self {
        let shop = self;
        let prompts = r#"[ "$DESK_DUTY" = work ] || exit 0; prompt=$(cat); printf '%s\n' "$prompt" >> ~/$DESK_TASK.prompts"#;
        shop.write(shop.path("coder.sh"), format!("{prompts}\n{script}"));
        let shop = shop.up(&format!(
            "{keys}\n{IDLE_TEAM}[agents.coder]\ncommand = 'sh ~/coder.sh'\ncount = {count}"
        ));
        // One that is still being briefed would be passed over for the first task.
        (1..=count).for_each(|it| drop(shop.wait_for_state(&format!("coder-{it}"), "ready", 0)));
        shop
    }

    /// The check may write `~/out`.
    pub fn team_file(&self, text: &str) {
        self.touch("out/.keep");
        let text = format!("channel = 'ops'\nwritable = ['~/out']\n{text}");
        self.write(self.path("shop/desk.toml"), text);
    }

    /// Returns once the check has been tried on the target. `~/out/runs` does not count that run.
    pub fn up(mut self, text: &str) -> Self {
        self.team_file(text);
        self.server = Some(self.serve());
        self.sh("desk up --yes");
        self.wait_for_trial();
        let _ = fs::remove_file(self.path("out/runs"));
        self
    }

    /// Waits for the check that the last `desk up` has started on the target.
    #[track_caller]
    pub fn wait_for_trial(&self) {
        let field = |file: &str, name: &str| {
            let text = read(self.home().join("teams/ops").join(file));
            serde_json::from_str::<Value>(&text).unwrap_or_default()[name].take()
        };
        let up_since = field("team.json", "upSince");
        wait_until("the trial of the check", || {
            field("trial.json", "endedFor") == up_since
        });
    }

    /// Runs a script in a folder of the test's.
    pub fn sh_in(&self, dir: &str, script: &str) -> Output {
        self.shell(&format!("set -e; cd '{dir}'; {script}"))
    }

    /// Runs a script in the repository, and returns what it prints.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.sh_in("shop", script).ok().trim_end().into()
    }

    #[track_caller]
    pub fn commit(&self, message: &str) {
        self.sh(&format!("git add -A -- . ':!desk.toml'; git -c user.name=u -c user.email=u@example.com commit -qm '{message}'"));
    }

    pub fn worktree(&self, member: &str) -> PathBuf {
        self.path(&format!("shop.desk/{member}"))
    }

    /// Runs a script in a member's worktree.
    #[track_caller]
    pub fn work(&self, member: &str, script: &str) -> String {
        self.sh_in(&format!("shop.desk/{member}"), script)
            .ok()
            .trim_end()
            .into()
    }

    /// Adds a task, has a member take it, and runs a script in that member's worktree.
    #[track_caller]
    pub fn begin(&self, member: &str, script: &str) -> String {
        let id = self.add_task(&["A change"]);
        self.tasks("take", &[&id, "--as", member]).ok();
        self.work(member, script);
        id
    }

    /// Has a member take up its task that has come back, and runs a script in its worktree.
    #[track_caller]
    pub fn retake(&self, member: &str, script: &str) {
        self.tasks("take", &["--as", member]).ok();
        self.work(member, script);
    }

    /// Finishes a member's task, and waits until it lands or comes back.
    pub fn land(&self, member: &str) -> Output {
        self.tasks(
            "done",
            &["--as", member, "--wait", &format!("Work of {member}")],
        )
    }

    pub fn done(&self, member: &str) {
        self.tasks("done", &["--as", member, &format!("Work of {member}")])
            .ok();
    }

    /// The subjects of the commits that have landed, oldest first.
    pub fn landed(&self) -> Vec<String> {
        self.sh("git log --reverse --format=%s team --")
            .lines()
            .skip(1)
            .map(Into::into)
            .collect()
    }

    pub fn story(&self, id: &str) -> String {
        let task = self.task(id);
        Vec::from_iter(
            task["history"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["text"].as_str().unwrap()),
        )
        .join("\n")
    }

    #[track_caller]
    pub fn wait_for_story(&self, id: &str, part: &str) -> String {
        wait_for(part, || {
            Some(self.story(id)).filter(|story| story.contains(part))
        })
    }

    /// Waits until a task needs a person, for a reason that has `part` in it.
    #[track_caller]
    pub fn wait_for_hold(&self, id: &str, part: &str) -> Value {
        wait_for(part, || {
            Some(self.task(id))
                .filter(|it| it["next"].as_str().is_some_and(|next| next.contains(part)))
        })
    }

    /// The ref that a task's thread says its work is kept at.
    #[track_caller]
    pub fn kept(&self, id: &str) -> String {
        let story = self.wait_for_story(id, "is kept at `");
        story
            .rsplit_once("is kept at `")
            .unwrap()
            .1
            .split('`')
            .next()
            .unwrap()
            .into()
    }

    pub fn prompts_of(&self, id: &str) -> String {
        read(self.path(&format!("{id}.prompts")))
    }
}
