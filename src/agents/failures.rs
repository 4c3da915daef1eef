//! Tells an agent's errors apart. Providers agree on no code for them, so the words count too.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;

use super::providers::Provider;
use crate::protocol::agent::turn::{Ending, FailureClass};
use crate::protocol::text::excerpt;

const MAX_MESSAGE_CHARS: usize = 1000;

/// ACP's code for "authentication required".
const SIGNED_OUT: i32 = -32000;
/// ACP's code for "not found".
const NOT_FOUND: i32 = -32002;
/// The adapters' code for a spent quota.
const QUOTA: i32 = -32003;

/// An error as an agent reports it.
#[derive(Clone, Debug, Default)]
pub struct AgentError {
    /// A JSON-RPC code. Some agents put the HTTP status of the model's API here.
    pub code: i32,
    /// The agent's own word for the kind of error, such as `rate_limit`.
    pub kind: String,
    pub message: String,
    /// When the provider's limit ends, if it has said so.
    pub resets_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum AgentErrorKind {
    SignedOut,
    Failure(FailureClass),
}

/// The first pattern that matches an error gives its kind. The order matters, since a spent quota
/// is often a 429 too.
static PATTERNS: LazyLock<Vec<(AgentErrorKind, Regex)>> = LazyLock::new(|| {
    use AgentErrorKind::{Failure, SignedOut};
    use FailureClass::{ContextFull, Other, Quota, RateLimit, Unavailable};

    let patterns = [
        (Failure(ContextFull), CONTEXT_FULL_WORDS.to_owned()),
        (Failure(RateLimit), "quota.{0,80}per.?minute".to_owned()),
        (
            Failure(Quota),
            status_or(
                "402",
                "quota|billing|credit balance|usage.limit|account_on_hold",
            ),
        ),
        (
            Failure(RateLimit),
            status_or("429", "rate.?limit|too many requests|resource.exhausted"),
        ),
        (SignedOut, status_or("401", SIGNED_OUT_WORDS)),
        // Gemini gives these the code 500, so they must match before the next pattern does.
        (Failure(Other), status_or("40[04]", "not.found")),
        (Failure(Unavailable), status_or(r"5\d\d", UNAVAILABLE_WORDS)),
    ];
    patterns
        .into_iter()
        .filter_map(|(kind, pattern)| Some((kind, Regex::new(&format!("(?i){pattern}")).ok()?)))
        .collect()
});

const CONTEXT_FULL_WORDS: &str = "prompt is too long|context.length.exceeded|\
    maximum context length|exceeds the context window|room in the model's context window|\
    input token count.{0,40}exceeds|too large to compact";

const UNAVAILABLE_WORDS: &str = "server_error|overloaded|high demand|at capacity|\
    stream disconnected|unable to connect|cannot connect to api|connection (?:error|failed|refused)|\
    fetch failed|econnrefused|econnreset|enotfound|request timed out";

const SIGNED_OUT_WORDS: &str = "unauthori[sz]ed|authentication.(?:failed|error)|\
    api.key not valid|(?:invalid|incorrect).api.key";

/// A pattern that matches `words`, or `codes` where an HTTP status would stand.
fn status_or(codes: &str, words: &str) -> String {
    format!(r"(?:^|status:? |http |error: |code\W{{1,3}})(?:{codes})\b|{words}")
}

impl AgentError {
    /// An error that has only a message, and no code.
    pub fn saying(message: &str) -> Self {
        Self {
            message: message.into(),
            ..Self::default()
        }
    }

    pub fn is_signed_out(&self) -> bool {
        self.classify() == AgentErrorKind::SignedOut
    }

    pub fn is_context_full(&self) -> bool {
        self.classify() == AgentErrorKind::Failure(FailureClass::ContextFull)
    }

    /// Whether this error would end any turn, whatever its task.
    pub fn is_outage(&self) -> bool {
        match self.classify() {
            AgentErrorKind::SignedOut => true,
            AgentErrorKind::Failure(class) => class.is_outage(),
        }
    }

    /// The agent no longer has the session, as when the process behind an adapter has died.
    pub fn is_session_lost(&self) -> bool {
        self.code == NOT_FOUND || self.message.contains("start a new session")
    }

    fn classify(&self) -> AgentErrorKind {
        match self.code {
            SIGNED_OUT => return AgentErrorKind::SignedOut,
            QUOTA => return AgentErrorKind::Failure(FailureClass::Quota),
            _ => {}
        }
        let evidence = format!("{} {} {}", self.code, self.kind, self.message);
        for (kind, pattern) in &*PATTERNS {
            if pattern.is_match(&evidence) {
                return *kind;
            }
        }
        AgentErrorKind::Failure(FailureClass::Other)
    }

    pub fn ending(&self, provider: &Provider) -> Ending {
        match self.classify() {
            AgentErrorKind::Failure(class) => Ending::Failed {
                message: excerpt(&self.message, MAX_MESSAGE_CHARS),
                class,
                resets_at: self.resets_at,
            },
            AgentErrorKind::SignedOut => Ending::SignedOut {
                provider: provider.id.clone(),
                login: provider.login.clone(),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_providers_errors_get_their_class() {
        use AgentErrorKind::{Failure, SignedOut};
        use FailureClass::{Other, Quota, RateLimit, Unavailable};

        for (code, kind, message, class) in [
            (
                -32603,
                "rate_limit",
                "API Error: Request rejected",
                Failure(RateLimit),
            ),
            (
                0,
                "",
                "exceeded retry limit, last status: 429 Too Many Requests",
                Failure(RateLimit),
            ),
            (429, "", "Try again later.", Failure(RateLimit)),
            (
                429,
                "",
                "Quota exceeded for requests per minute",
                Failure(RateLimit),
            ),
            (
                429,
                "",
                "You have exhausted your daily quota on this model.",
                Failure(Quota),
            ),
            (
                -32603,
                "billing_error",
                "Credit balance is too low",
                Failure(Quota),
            ),
            (-32003, "rate_limit", "Resets at 5pm", Failure(Quota)),
            (
                0,
                "",
                "unexpected status 402 Payment Required",
                Failure(Quota),
            ),
            (-32000, "", "Authentication required", SignedOut),
            (-32603, "", "Internal error: 401 bad token", SignedOut),
            (400, "", "API key not valid", SignedOut),
            (
                0,
                "",
                "unexpected status 503 Service Unavailable",
                Failure(Unavailable),
            ),
            (500, "", "HTTP 404: no such model", Failure(Other)),
            (
                -32603,
                "",
                "Internal error: the prompt has 429 images",
                Failure(Other),
            ),
        ] {
            let error = AgentError {
                code,
                kind: kind.into(),
                ..AgentError::saying(message)
            };
            assert_eq!(error.classify(), class, "{message}");
        }
    }
}
