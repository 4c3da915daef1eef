//! What moves an unfinished task next, and whether that is a person.

use crate::protocol::hold::Hold;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NextStep {
    pub text: String,
    /// The command by which a person moves the task. A task that has one is in the inbox.
    pub command: Option<String>,
    /// Nothing but a person can move the task.
    pub is_stuck: bool,
    /// The hold that must end first, if the text tells of one.
    pub hold: Option<Hold>,
}

impl NextStep {
    /// The task moves with no help.
    pub(super) fn automatic(text: String) -> Self {
        Self {
            text,
            command: None,
            is_stuck: false,
            hold: None,
        }
    }

    /// Only a person can move the task.
    pub(super) fn by_person(text: String, command: String) -> Self {
        Self {
            text,
            command: Some(command),
            is_stuck: true,
            hold: None,
        }
    }

    /// A person can move the task, but so may something that desk cannot see, such as a script.
    pub(super) fn by_person_or_other(text: String, command: String) -> Self {
        Self {
            is_stuck: false,
            ..Self::by_person(text, command)
        }
    }

    pub(super) fn with_hold(self, hold: Hold) -> Self {
        Self {
            hold: Some(hold),
            ..self
        }
    }
}
