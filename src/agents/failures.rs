//! Tells an agent's errors apart. Providers agree on no code for them, so the words count too.

use std::sync::LazyLock;

use regex::Regex;

use super::providers::Provider;
use crate::protocol::agent::turn::{Ending, FailureClass};
use crate::protocol::text::excerpt;

const MAX_MESSAGE_CHARS: usize = 1000;

/// ACP's codes for "authentication required" and "not found", and the adapters' for a spent quota.
const SIGNED_OUT: i32 = -32000;
const NOT_FOUND: i32 = -32002;
const QUOTA: i32 = -32003;

/// An error as an agent reports it.
#[derive(Clone, Debug, Default)]
pub struct AgentError {
    /// A JSON-RPC code. Some agents put the HTTP status of the model's API here.
    pub code: i32,
    /// The agent's own word for the kind of error, such as `rate_limit`.
    pub kind: String,
    pub message: String,
}

/// The error patterns, where a class of `None` means signed out. The first match wins, since a
/// spent quota is often a 429 too.
static PATTERNS: LazyLock<Vec<(Option<FailureClass>, Regex)>> = LazyLock::new(|| {
    let status = |codes: &str| format!(r"(?:^|status:? |http |error: |code\W{{1,3}})(?:{codes})\b");
    let patterns = [
        (
            Some(FailureClass::RateLimit),
            "quota.{0,80}per.?minute".to_owned(),
        ),
        (
            Some(FailureClass::Quota),
            format!(
                "{}|quota|billing|credit balance|usage.limit|account_on_hold",
                status("402")
            ),
        ),
        (
            Some(FailureClass::RateLimit),
            format!(
                "{}|rate.?limit|too many requests|resource.exhausted",
                status("429")
            ),
        ),
        (
            None,
            format!(
                "{}|unauthori[sz]ed|authentication.(?:failed|error)|api.key not valid|(?:invalid|incorrect).api.key",
                status("401")
            ),
        ),
        // Gemini gives these the code 500.
        (
            Some(FailureClass::Other),
            format!("{}|not.found", status("40[04]")),
        ),
        (
            Some(FailureClass::Unavailable),
            format!(r"{}|server_error|overloaded", status(r"5\d\d")),
        ),
    ];
    let compile = |(class, pattern)| Some((class, Regex::new(&format!("(?i){pattern}")).ok()?));
    patterns.into_iter().filter_map(compile).collect()
});

impl AgentError {
    pub fn saying(message: &str) -> Self {
        Self {
            message: message.into(),
            ..Self::default()
        }
    }

    pub fn is_signed_out(&self) -> bool {
        self.class().is_none()
    }

    /// Whether this error would end any turn, whatever its task.
    pub fn is_outage(&self) -> bool {
        self.class().is_none_or(FailureClass::is_outage)
    }

    /// The agent no longer has the session, as when the process behind an adapter has died.
    pub fn is_session_lost(&self) -> bool {
        self.code == NOT_FOUND || self.message.contains("start a new session")
    }

    fn class(&self) -> Option<FailureClass> {
        let evidence = format!("{} {} {}", self.code, self.kind, self.message);
        match self.code {
            SIGNED_OUT => None,
            QUOTA => Some(FailureClass::Quota),
            _ => PATTERNS
                .iter()
                .find(|(_, pattern)| pattern.is_match(&evidence))
                .map_or(Some(FailureClass::Other), |(class, _)| *class),
        }
    }

    pub fn ending(&self, provider: &Provider) -> Ending {
        match self.class() {
            Some(class) => Ending::Failed {
                message: excerpt(&self.message, MAX_MESSAGE_CHARS),
                class,
            },
            None => Ending::SignedOut {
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
        use FailureClass::*;
        for (code, kind, message, class) in [
            (
                -32603,
                "rate_limit",
                "API Error: Request rejected",
                Some(RateLimit),
            ),
            (
                0,
                "",
                "exceeded retry limit, last status: 429 Too Many Requests",
                Some(RateLimit),
            ),
            (429, "", "Try again later.", Some(RateLimit)),
            (
                429,
                "",
                "Quota exceeded for requests per minute",
                Some(RateLimit),
            ),
            (
                429,
                "",
                "You have exhausted your daily quota on this model.",
                Some(Quota),
            ),
            (
                -32603,
                "billing_error",
                "Credit balance is too low",
                Some(Quota),
            ),
            (-32003, "rate_limit", "Resets at 5pm", Some(Quota)),
            (0, "", "unexpected status 402 Payment Required", Some(Quota)),
            (-32000, "", "Authentication required", None),
            (-32603, "", "Internal error: 401 bad token", None),
            (400, "", "API key not valid", None),
            (
                0,
                "",
                "unexpected status 503 Service Unavailable",
                Some(Unavailable),
            ),
            (500, "", "HTTP 404: no such model", Some(Other)),
            (
                -32603,
                "",
                "Internal error: the prompt has 429 images",
                Some(Other),
            ),
        ] {
            let refusal = AgentError {
                code,
                kind: kind.into(),
                message: message.into(),
            };
            assert_eq!(refusal.class(), class, "{message}");
        }
    }
}
