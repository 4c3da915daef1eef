//! Tells a holder of news on its task while it is still at work. Its next prompt would be too late.
//!
//! The board prompts the holder again. A terminal gets that prompt as it gets any other, within its
//! turn if its program allows it. A headless agent has the news added to its turn.

use std::collections::BTreeSet;

use super::members::worked_on;
use crate::board::{BoardTransaction, Task};
use crate::ops::agent::steer::{self, SteeringOutcome};
use crate::ops::task::news::Unseen;
use crate::protocol::team::task::TaskId;
use crate::protocol::{Channel, FileName, Member, MemberType, NamedAgent, Session, Via};
use crate::server::effects::Effects;
use crate::server::panics;
use crate::store::{Home, Ledger, Store, Transcript, Turns};
use crate::{Result, programs, prompts};

/// Keeps track of the tasks that may have news, so that no others are read.
#[derive(Default)]
pub struct NewsWatch {
    /// The conversations that have changed since the last look. The main one has every brief.
    pub changed: BTreeSet<FileName>,
    /// The tasks whose holders had yet to be shown their news at the last look.
    waiting: BTreeSet<TaskId>,
}

impl NewsWatch {
    /// Prompts each holder whose task has changed since that holder was last prompted.
    pub fn prompt_holders(
        &mut self,
        home: &Home,
        store: &dyn Store,
        transaction: &mut BoardTransaction<'_>,
    ) -> Result<()> {
        let channel = transaction.channel;
        let changed = std::mem::take(&mut self.changed);
        let waiting = std::mem::take(&mut self.waiting);
        if changed.is_empty() && waiting.is_empty() {
            return Ok(());
        }

        for task in transaction.board.working()? {
            let may_have_news = waiting.contains(&task.id)
                || changed.contains(&FileName::Root)
                || changed.contains(&task.file());
            let Some(holder) = task
                .holder
                .as_ref()
                .and_then(|handle| channel.member(handle))
            else {
                continue;
            };
            if !may_have_news || !can_be_prompted(home, holder, &task) {
                continue;
            }
            // A thread that cannot be read holds only its own task, at `done`.
            let Ok(unseen) = Unseen::of(store, &channel.name, holder, &task) else {
                continue;
            };
            if unseen.news.is_empty() {
                continue;
            }
            self.waiting.insert(task.id);
            if !unseen.has_had_prompt {
                continue;
            }
            let why = match unseen.news.brief {
                Some(_) => "Its brief has changed.",
                None => "Its thread has a new message.",
            };
            transaction.prompt_with_news(&task, why.into())?;
        }
        Ok(())
    }
}

/// Any process may take a task under a command's name, and that command must not run beside it.
fn can_be_prompted(home: &Home, holder: &Member, task: &Task) -> bool {
    let Some(Ok(Some(session))) = holder.wakes().map(|name| home.session(name)) else {
        return false;
    };
    task.prompt.is_some() || !matches!(session.via, Via::Exec { .. })
}

/// Adds the task's news to the turn in which a headless `holder` is working on it. Call this once,
/// as `holder` is woken for the task.
pub fn steer_holder(
    effects: &Effects,
    ledger: &Ledger,
    channel: &Channel,
    holder: &Member,
    task: &Task,
) -> Result<()> {
    let Some(session) = &holder.session else {
        return Ok(());
    };
    let sending = effects.engine.summary(session).items;
    let is_at_work = sending
        .iter()
        .any(|pending| worked_on(ledger, &channel.name, pending) == Ok(Some(task.id)));
    if !is_at_work {
        return Ok(());
    }
    let home = effects.worker.home.clone();
    let Some(named) = home.session(session)?.and_then(Session::into_agent) else {
        return Ok(());
    };
    let store = effects.worker.parts.store.clone();
    let unseen = Unseen::of(&*store, &channel.name, holder, task)?;
    let Some(text) = prompts::news_in_turn(task, &unseen.news) else {
        return Ok(());
    };

    tokio::spawn(async move {
        let is_read = panics::catch_async(add_to_turn(&home, &named, &text)).await;
        if home.or_report(is_read.flatten()) == Some(true) {
            unseen.mark_shown(&*store);
        }
    });
    Ok(())
}

/// Returns whether the agent's model has got the text.
async fn add_to_turn(home: &Home, named: &NamedAgent, text: &str) -> Result<bool> {
    let agent = &named.agent;
    let turns = Turns::open(home, &agent.id)?;
    if steer::offer(&turns, text).await? != SteeringOutcome::Injected {
        return Ok(false);
    }
    // A program that desk does not know may report no tool calls, so desk takes its word.
    if programs::of_type(&MemberType::of_provider(&agent.provider)).is_none() {
        return Ok(true);
    }
    // The command that is running may end in `done`, which must still be refused.
    let transcript = Transcript::open(home, &agent.id, agent.conversation)?;
    steer::await_next_model_call(&turns, &transcript, transcript.end()?).await
}
