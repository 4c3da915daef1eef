//! What happens in an agent's turn: the lines of a transcript, and of a live stream.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::policy::Policy;
use super::{PermitId, ProviderName};
use crate::Error;
use crate::error::{Kind, Result};
use crate::protocol::{SessionName, text};

pub use super::tool_kind::ToolKind;

/// A request for one turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ask {
    pub agent: SessionName,
    pub text: String,
    /// Someone is at a terminal, to answer permission requests.
    #[serde(default)]
    pub attended: bool,
    /// The time limit for the whole turn, including the wait for it to start.
    pub timeout: Option<Duration>,
    /// How long the agent may stay silent.
    pub idle_timeout: Option<Duration>,
}

impl Ask {
    pub const MAX_TEXT_BYTES: usize = 1024 * 1024;

    pub fn new(agent: SessionName, text: String) -> Self {
        Self {
            agent,
            text,
            attended: false,
            timeout: None,
            idle_timeout: None,
        }
    }

    pub fn too_large() -> Error {
        Error::new(Kind::TooLarge, "the text is over the limit of 1 MiB")
            .hint("save it as a file, and give the agent its path")
    }

    pub fn check(&self) -> Result<(), Error> {
        match self.text.trim() {
            "" => Err(Error::refused("the text is empty")
                .hint("give it as words, with --file PATH, or on stdin")),
            text if text.len() > Self::MAX_TEXT_BYTES => Err(Self::too_large()),
            _ => Ok(()),
        }
    }

    /// Returns the slash command's name: `compact` for `/compact now`, `None` for `/usr/bin is
    /// full`.
    pub fn slash_command(&self) -> Option<&str> {
        let name = self
            .text
            .strip_prefix('/')?
            .split(char::is_whitespace)
            .next()?;
        let is_name = name.starts_with(char::is_alphabetic)
            && name
                .chars()
                .all(|c| c.is_alphanumeric() || "-_:".contains(c));
        is_name.then_some(name)
    }
}

/// One event of a turn. A stream carries text in pieces as it comes, and a transcript joins them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum TurnStep {
    /// Starts a turn. It has no text if the agent started the turn itself.
    Prompt {
        text: Option<String>,
    },
    /// Text that was added to a running turn.
    Steer {
        text: String,
    },
    Text {
        text: String,
    },
    Thinking {
        text: String,
    },
    /// Only in a stream: the call's arguments are complete.
    ToolStart(Tool),
    Tool(Tool),
    /// Only in a stream: a person is to decide.
    Asking(Permit),
    Permission(Decision),
    Note(Note),
    Result(TurnResult),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolStatus {
    Completed,
    Failed,
    #[default]
    #[serde(other)]
    Unfinished,
}

/// One tool call of an agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tool {
    pub kind: ToolKind,
    /// What the call acts on, such as a command or a path.
    pub target: String,
    pub status: ToolStatus,
    pub result: String,
}

/// A permission request that waits for a person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Permit {
    pub id: PermitId,
    pub agent: SessionName,
    pub kind: ToolKind,
    /// The target is never shortened, because it is what a person approves.
    pub target: String,
    pub expires_at: Timestamp,
}

/// The answer that a permission request got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub kind: ToolKind,
    pub target: String,
    pub allowed: bool,
    pub by: Decider,
}

/// Who or what answered a permission request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decider {
    Human,
    /// Nobody answered in time.
    Expiry,
    /// There was no terminal to ask on, and no server to keep the request open.
    Unattended,
    /// The turn ended first.
    Cancellation,
    /// The operator has allowed such requests permanently.
    Rule,
    #[serde(untagged)]
    Policy(Policy),
}

/// Something that desk tells the user during a turn, and that is no part of the agent's answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "note", rename_all = "kebab-case")]
pub enum Note {
    /// Another turn is under way.
    Waiting,
    /// The provider could not reopen its session, so a new one is given the transcript.
    Reopened { cause: String },
    /// The session was too long for its model, so a new one is given the end of the transcript.
    HandedOver,
    /// The process that this agent shares was stopped because of another agent, so the prompt is
    /// sent again.
    Rerun,
    /// A slash command ran, and gave no output.
    NothingBack { command: String },
    /// A setting of the agent could not be applied, and the turn goes on without it.
    OptionIgnored { option: String, cause: String },
    /// Text could not be added to the running turn, so it runs as the next turn.
    NotSteered,
    /// A warning from the provider, which is not part of the answer.
    Notice { text: String },
    /// The agent runs without these files, because nobody has trusted its folder.
    Untrusted {
        agent: SessionName,
        files: Vec<PathBuf>,
        /// This is the first turn of the provider's session.
        first: bool,
    },
    /// One tool call has been running for a long time.
    Stalled { tool: String, seconds: u64 },
    /// Only in a stream: npx is fetching or starting the provider's adapter.
    Fetching { package: String, seconds: u64 },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The total includes cached and thinking tokens.
    pub total_tokens: u64,
    /// How many tokens are in the model's context window, of `context_size` that fit.
    pub context_used: Option<u64>,
    pub context_size: Option<u64>,
    /// The cost, in the conversation's `currency`.
    pub cost: Option<f64>,
    /// The provider left some model calls out, so the counts are too low.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
}

impl Usage {
    /// Adds a later report. Tokens and cost are summed. The context figures describe one moment, so
    /// the later ones replace the earlier.
    pub fn add(&mut self, later: &Self) {
        self.input_tokens = self.input_tokens.saturating_add(later.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(later.output_tokens);
        self.total_tokens = self.total_tokens.saturating_add(later.total_tokens);
        self.partial |= later.partial;
        self.context_used = later.context_used.or(self.context_used);
        self.context_size = later.context_size.or(self.context_size);
        if let Some(cost) = later.cost {
            self.cost = Some(cost + self.cost.unwrap_or_default());
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnResult {
    #[serde(flatten)]
    pub ending: Ending,
    /// The last thing that the agent said. It is partial unless the outcome is `answered`.
    pub answer: String,
    /// The agent called a tool after the answer, and then said no more.
    #[serde(skip)]
    pub ended_in_tool: bool,
    /// The turn ended before the agent had said or done anything.
    #[serde(skip)]
    pub has_not_begun: bool,
    /// The stop reason exactly as the agent gave it.
    pub stop_reason: Option<String>,
    pub usage: Usage,
}

/// The answer by which an agent says that it has nothing to add.
pub const NO_REPLY: &str = "NO_REPLY";

impl TurnResult {
    /// Whether the answer is only [`NO_REPLY`], apart from punctuation or markdown around it.
    pub fn is_no_reply(&self) -> bool {
        let is_decoration = |c: char| c.is_whitespace() || "`*_\"'.".contains(c);
        self.ending == Ending::Answered && self.answer.trim_matches(is_decoration) == NO_REPLY
    }
}

impl From<Ending> for TurnResult {
    fn from(ending: Ending) -> Self {
        Self {
            ending,
            answer: String::new(),
            ended_in_tool: false,
            has_not_begun: true,
            stop_reason: None,
            usage: Usage::default(),
        }
    }
}

/// How a turn ended. Only `Answered` is a success.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "kebab-case")]
pub enum Ending {
    Answered,
    Refusal,
    MaxTokens,
    MaxTurnRequests,
    UnknownStop {
        reason: String,
    },
    Cancelled,
    /// The agent ended its turn without saying anything.
    Empty,
    /// The agent needed a permission, and did not get it.
    Denied {
        decision: Decision,
    },
    TimedOut {
        seconds: u64,
    },
    /// One tool call took too long.
    ToolTimedOut {
        tool: String,
        seconds: u64,
    },
    /// The agent sent nothing for longer than its idle timeout.
    Silent {
        seconds: u64,
    },
    Crashed {
        status: String,
        stderr: String,
    },
    SignedOut {
        provider: ProviderName,
        login: Option<String>,
    },
    /// The agent answered with an error.
    Failed {
        message: String,
        #[serde(default)]
        class: FailureClass,
        /// When the provider's limit ends, if it has said so.
        #[serde(default, rename = "resetsAt", skip_serializing_if = "Option::is_none")]
        resets_at: Option<Timestamp>,
    },
    /// The agent's folder is not trusted, and has a file that the provider would run.
    Untrusted {
        file: PathBuf,
    },
    MissingProgram {
        program: String,
    },
    MissingNode,
    UnknownProvider {
        provider: ProviderName,
    },
    UnknownModel {
        model: String,
        provider: ProviderName,
    },
    /// The turn could not run because of a fault on our side, such as a full disk.
    NotRun {
        message: String,
        hint: Option<String>,
    },
}

/// What kind of error ended a turn. A sign-out has an outcome of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureClass {
    /// Too many requests for now. A later try can succeed.
    RateLimit,
    /// A plan's allowance or an account's credit is spent.
    Quota,
    /// The model's API is down or overloaded.
    Unavailable,
    /// The conversation is too long for the model.
    ContextFull,
    /// One of the user's hooks refused the prompt.
    Blocked,
    #[default]
    Other,
}

impl FailureClass {
    /// Whether such an error would end any turn, whatever its task.
    pub fn is_outage(self) -> bool {
        matches!(self, Self::RateLimit | Self::Quota | Self::Unavailable)
    }
}

impl Ending {
    pub fn failed(message: impl Into<String>) -> Self {
        Self::Failed {
            message: message.into(),
            class: FailureClass::Other,
            resets_at: None,
        }
    }

    pub fn is_context_full(&self) -> bool {
        matches!(self, Self::Failed { class, .. } if *class == FailureClass::ContextFull)
    }

    /// The kind of error that this ending is reported as, or `None` for a complete answer.
    pub fn error_kind(&self) -> Option<Kind> {
        match self {
            Self::Answered => None,
            Self::TimedOut { .. } | Self::ToolTimedOut { .. } | Self::Silent { .. } => {
                Some(Kind::TimedOut)
            }
            Self::MissingProgram { .. }
            | Self::MissingNode
            | Self::Untrusted { .. }
            | Self::UnknownProvider { .. }
            | Self::UnknownModel { .. }
            | Self::NotRun { .. } => Some(Kind::Failed),
            _ => Some(Kind::NoAnswer),
        }
    }
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        Self::NotRun {
            message: error.message,
            hint: error.hint,
        }
    }
}

/// One line: kind, target, result.
impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} → ", self.kind, text::excerpt(&self.target, 200))?;
        match (self.status, text::excerpt(&self.result, 160).as_str()) {
            (ToolStatus::Completed, "") => f.write_str("done"),
            (ToolStatus::Completed, result) => f.write_str(result),
            (ToolStatus::Failed, "") => f.write_str("failed"),
            (ToolStatus::Failed, result) => write!(f, "failed: {result}"),
            (ToolStatus::Unfinished, _) => f.write_str("unfinished"),
        }
    }
}
