//! One round: who was woken in it, what was posted, and where it was cut.

use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

use crate::error::Kind;
use crate::protocol::{Author, FileName, Handle, Limits, Message, MessageId, SessionName};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub file: FileName,
    pub id: MessageId,
}

/// One session, woken by one message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wake {
    pub session: SessionName,
    pub member: Handle,
    pub question: Place,
    pub asker: Author,
    pub at: DateTime,
    /// How many relays lie between the round's first message and this.
    pub hop: u32,
    /// For a job, the id that its answer will have. A terminal session's answer has no known id.
    pub answer: Option<MessageId>,
    pub is_open: bool,
    pub failure: Option<Kind>,
    /// The agent has had its turn. A job that closes without one was dropped.
    #[serde(default)]
    pub was_asked: bool,
    /// The post that is the answer, if the agent made that itself during its turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_answer: Option<Place>,
    /// The session is on another host.
    #[serde(default)]
    pub is_away: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cut {
    Hops(u32),
    Answers(u32),
    PerAgent(u32),
}

/// All the wake-ups and posts that follow from one message from outside the team.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Round {
    pub opener: Place,
    pub wakes: Vec<Wake>,
    /// What has been posted in it since, in order.
    pub posts: Vec<Place>,
    /// The first limit that it reached, and whom that kept from being woken.
    pub cut: Option<(Cut, Handle)>,
    pub is_noted: bool,
    /// It began on another host, which posts its note.
    #[serde(default)]
    pub is_away: bool,
}

/// A message's place in a round, as the host that it was posted on has decided.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relay {
    pub opener: Place,
    /// The hop number of the sessions that the message wakes.
    pub hop: u32,
    pub cut: Option<(Cut, Handle)>,
}

impl Round {
    pub(super) fn new(opener: &Place, is_away: bool) -> Self {
        Self {
            opener: opener.clone(),
            wakes: Vec::new(),
            posts: Vec::new(),
            cut: None,
            is_noted: false,
            is_away,
        }
    }

    pub(super) fn add_post(&mut self, place: &Place, message: &Message) {
        self.posts.push(place.clone());
        // A crash may keep the job's own report from ever coming.
        for wake in self.wakes.iter_mut().filter(|wake| wake.answer.as_ref() == Some(&place.id)) {
            wake.was_asked = true;
            wake.failure = wake.failure.or(message.author.is_desk().then_some(Kind::NoAnswer));
        }
    }

    pub fn is_open(&self) -> bool {
        self.wakes.iter().any(|wake| wake.is_open)
    }

    /// Returns the part of the round that follows from `post` and later posts.
    pub fn since(&self, post: &Place) -> Self {
        let mut rest = self.clone();
        if let Some(at) = self.posts.iter().position(|place| place == post) {
            rest.posts.drain(..=at);
            rest.wakes.retain(|wake| self.posts[at..].contains(&wake.question));
        }
        rest
    }

    pub(super) fn limit_for(
        &self,
        session: &SessionName,
        hop: u32,
        limits: &Limits,
    ) -> Option<Cut> {
        let own = self.wakes.iter().filter(|wake| wake.session == *session).count();
        [
            (hop > limits.max_hops, Cut::Hops(limits.max_hops)),
            (self.wakes.len() >= limits.max_answers as usize, Cut::Answers(limits.max_answers)),
            (own >= limits.max_per_agent as usize, Cut::PerAgent(limits.max_per_agent)),
        ]
        .into_iter()
        .find_map(|(is_reached, cut)| is_reached.then_some(cut))
    }
}

pub(super) fn relay_note(cut: Cut, member: &Handle) -> String {
    let limit = match cut {
        Cut::Hops(limit) => format!("{limit} hops"),
        Cut::Answers(limit) => format!("{limit} answers a round"),
        Cut::PerAgent(limit) => format!("{limit} answers from one agent"),
    };
    format!(
        "Reached the relay limit of {limit}, so @{member} was not asked. Waiting for @human to continue."
    )
}
