//! Ends what a member outside the sandbox has left running in its worktree.
//!
//! A member's program is started with a variable that names its worktree, and all that it starts
//! inherits that *mark*. A *stray* is a marked process that no longer descends from the program,
//! such as a server whose shell has exited.

use std::collections::BTreeMap;
use std::path::Path;

use super::init;
use crate::platform::process_info::ProcessInfo;
use crate::platform::{process, system};
use crate::protocol::team::variable;

/// How often the list of processes is searched. A process may start another during the first pass.
const PASSES: usize = 2;

/// Kills each process that has inherited this worktree's variable, unless it descends from the
/// member's program.
pub fn end_strays(worktree: &Path) {
    let mark = format!("{}={}", variable::WORKTREE, worktree.display());
    for _ in 0..PASSES {
        let strays = MarkedProcesses::find(&mark).strays();
        if strays.is_empty() {
            return;
        }
        for pid in strays {
            process::kill(pid);
        }
    }
}

/// The processes that have one worktree's variable.
struct MarkedProcesses {
    /// Maps each marked process to its parent, which may itself be unmarked.
    parents: BTreeMap<u32, u32>,
}

impl MarkedProcesses {
    fn find(mark: &String) -> Self {
        let mut parents = BTreeMap::new();
        for pid in system::processes() {
            if system::variables(pid).contains(mark)
                && let Some(info) = system::process(pid)
            {
                parents.insert(pid, info.parent);
            }
        }
        Self { parents }
    }

    fn strays(&self) -> Vec<u32> {
        let pids = self.parents.keys().copied();
        pids.filter(|&pid| {
            pid != std::process::id() && !self.is_program(self.topmost_ancestor(pid))
        })
        .collect()
    }

    /// Follows a process's parents for as long as they are marked.
    fn topmost_ancestor(&self, mut pid: u32) -> u32 {
        // The steps are counted, since a reused id could make a circle.
        for _ in 1..self.parents.len() {
            match self.parents.get(&pid) {
                Some(parent) if self.parents.contains_key(parent) => pid = *parent,
                _ => break,
            }
        }
        pid
    }

    /// Whether desk or tmux started this process as a member's program, and is still its parent.
    fn is_program(&self, pid: u32) -> bool {
        let Some(info) = system::process(pid) else {
            return false;
        };
        let parent_name = system::process(info.parent)
            .map(|parent| parent.name)
            .unwrap_or_default();

        // The operator may be at work in a tmux server by now, whoever has started it.
        let is_tmux = info.name.starts_with("tmux") || parent_name.starts_with("tmux");
        let is_child_of_desk =
            info.parent == std::process::id() || ["desk", "ta"].contains(&parent_name.as_str());
        if is_tmux || is_child_of_desk {
            return true;
        }

        // A sandbox's init adopts orphans too, so only its eldest child is the program.
        is_sandbox_init(info.parent) && !self.has_older_sibling(&info)
    }

    fn has_older_sibling(&self, info: &ProcessInfo) -> bool {
        self.parents.iter().any(|(&pid, &parent)| {
            parent == info.parent
                && system::process(pid).is_some_and(|sibling| sibling.birth < info.birth)
        })
    }
}

fn is_sandbox_init(pid: u32) -> bool {
    let words = system::command_line(pid);
    words.first().is_some_and(|name| name == init::NAME)
}
