//! Ends what a member outside the sandbox has left running in its worktree.

use std::collections::BTreeMap;
use std::path::Path;

use super::init;
use crate::platform::{process, system};
use crate::protocol::team::variable;

/// A process may start another while the first pass is under way.
const PASSES: usize = 2;

/// Whether desk or tmux has started this process as a member's program, and still watches it.
fn is_program(pid: u32, siblings: &BTreeMap<u32, u32>) -> bool {
    let Some(own) = system::process(pid) else {
        return false;
    };
    let parent_name = system::process(own.parent)
        .map(|it| it.name)
        .unwrap_or_default();
    // The operator may be at work in a tmux server by now, whoever has started it.
    let is_tmux = own.name.starts_with("tmux") || parent_name.starts_with("tmux");
    if is_tmux || own.parent == std::process::id() || ["desk", "ta"].contains(&parent_name.as_str())
    {
        return true;
    }
    // A sandbox's first process adopts orphans too, and its eldest child is the program.
    let is_in_sandbox = system::command_line(own.parent)
        .first()
        .is_some_and(|it| it == init::NAME);
    let is_older = |other: &u32| system::process(*other).is_some_and(|it| it.birth < own.birth);
    is_in_sandbox
        && !siblings
            .iter()
            .any(|(other, parent)| *parent == own.parent && is_older(other))
}

/// Kills each process that has inherited this worktree's variable, unless it descends from the
/// member's program.
pub fn end_strays(worktree: &Path) {
    let mark = format!("{}={}", variable::WORKTREE, worktree.display());
    for _ in 0..PASSES {
        let marked = system::processes()
            .into_iter()
            .filter(|pid| system::variables(*pid).contains(&mark));
        let parents: BTreeMap<u32, u32> = marked
            .filter_map(|pid| Some((pid, system::process(pid)?.parent)))
            .collect();
        let eldest_of = |pid: u32| {
            let ancestors = std::iter::successors(Some(pid), |pid| parents.get(pid).copied());
            ancestors
                .take(parents.len())
                .take_while(|pid| parents.contains_key(pid))
                .last()
        };
        let is_stray = |pid: &u32| {
            *pid != std::process::id()
                && eldest_of(*pid).is_some_and(|it| !is_program(it, &parents))
        };
        let strays = Vec::from_iter(parents.keys().copied().filter(is_stray));
        if strays.is_empty() {
            return;
        }
        strays.into_iter().for_each(process::kill);
    }
}
