//! `agents/<id>/topics.json`: which of an agent's conversations is about which task.
//!
//! In a team, each task has a conversation of its own, so that no task pays for the history of
//! another. An agent's current conversation is therefore not always its newest.

use serde::{Deserialize, Serialize};

use super::transcripts::Transcript;
use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::MessageId;
use crate::protocol::agent::Agent;
use crate::store::Home;

const FILE: &str = "topics.json";

/// A task that comes back after this many others starts a new conversation.
const MAX_TASKS: usize = 200;

/// What a turn is about.
#[derive(Clone, Debug)]
pub enum Topic {
    /// The task whose brief has this id.
    Task(MessageId),
    /// No task that the agent does or reviews. A lead plans and reports in this conversation.
    Own,
}

#[derive(Default, Serialize, Deserialize)]
struct Topics {
    newest: u32,
    /// The conversation that the agent last left for a task's.
    own: Option<u32>,
    /// The oldest is first.
    tasks: Vec<(MessageId, u32)>,
}

impl Versioned for Topics {}

impl Topics {
    fn is_of_task(&self, conversation: u32) -> bool {
        self.tasks.iter().any(|(_, number)| *number == conversation)
    }

    fn begin_conversation(&mut self) -> u32 {
        self.newest = self.newest.saturating_add(1);
        self.newest
    }
}

impl Home {
    fn topics(&self, agent: &Agent) -> Result<Topics> {
        let mut topics = Topics::default();
        if let Some(dir) = self.dir(&format!("agents/{}", agent.id))? {
            topics = json::read(self, &dir, FILE)?.unwrap_or_default();
        }
        topics.newest = topics.newest.max(agent.conversation);
        Ok(topics)
    }

    fn save_topics(&self, agent: &Agent, topics: &Topics) -> Result<()> {
        let dir = self.ensure_dir(&format!("agents/{}", agent.id))?;
        json::write(&dir, FILE, topics)
    }

    pub fn newest_conversation(&self, agent: &Agent) -> Result<u32> {
        Ok(self.topics(agent)?.newest)
    }

    /// Gives the agent a new conversation, in place of its current one. The caller saves the agent.
    pub fn restart_conversation(&self, agent: &mut Agent) -> Result<()> {
        let mut topics = self.topics(agent)?;
        let old = std::mem::replace(&mut agent.conversation, topics.begin_conversation());
        if !topics.is_of_task(old) {
            return Ok(());
        }
        for (_, number) in &mut topics.tasks {
            if *number == old {
                *number = agent.conversation;
            }
        }
        self.save_topics(agent, &topics)
    }

    /// The number of the agent's conversation on a topic, which is new if there is none.
    pub fn conversation_on(&self, agent: &Agent, topic: &Topic) -> Result<u32> {
        let mut topics = self.topics(agent)?;
        let current = agent.conversation;
        let is_in_own = !topics.is_of_task(current);
        let Topic::Task(brief) = topic else {
            if is_in_own {
                return Ok(current);
            }
            return Ok(topics.own.unwrap_or_else(|| topics.begin_conversation()));
        };

        let known = topics.tasks.iter().find(|(task, _)| task == brief);
        let known = known.map(|(_, number)| *number);
        if known == Some(current) {
            return Ok(current);
        }
        let is_unused = is_in_own && Transcript::find(self, &agent.id, current)?.is_none();
        if is_unused {
            topics.own = None;
        } else if is_in_own {
            topics.own = Some(current);
        }
        let number = match known {
            Some(number) => number,
            None if is_unused => current,
            None => topics.begin_conversation(),
        };
        topics.tasks.retain(|(task, _)| task != brief);
        topics.tasks.push((brief.clone(), number));
        let excess = topics.tasks.len().saturating_sub(MAX_TASKS);
        topics.tasks.drain(..excess);
        self.save_topics(agent, &topics)?;
        Ok(number)
    }
}
