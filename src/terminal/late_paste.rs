//! Remembers the pastes that a program has not drawn in time.
//!
//! A busy program may draw such a paste later. The text in its input line is then desk's own, and
//! must not be taken for a draft of the user's.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use super::screen::without_layout;
use crate::protocol::SessionName;
use crate::runtime::locked;

/// A paste that has not shown after this long is lost.
const LIFETIME: Duration = Duration::from_mins(10);

/// How much of the end of a paste must show.
const TAIL_CHARS: usize = 24;

/// Agents fold a long paste into a label such as `[Pasted text #1]`.
const LABEL_START: &str = "[Pasted";

static UNSHOWN: LazyLock<Mutex<HashMap<SessionName, Vec<UnshownPaste>>>> =
    LazyLock::new(Mutex::default);

struct UnshownPaste {
    text: String,
    at: Instant,
}

pub(super) fn remember(session: &SessionName, text: &str) {
    let paste = UnshownPaste {
        text: text.to_owned(),
        at: Instant::now(),
    };
    let mut unshown = locked(&UNSHOWN);
    let pastes = unshown.entry(session.clone()).or_default();
    pastes.retain(|paste| paste.at.elapsed() < LIFETIME);
    pastes.push(paste);
}

pub(super) fn forget(session: &SessionName) {
    locked(&UNSHOWN).remove(session);
}

/// The pastes that may still show in a session's input line, oldest first.
pub(super) struct LatePastes(Vec<String>);

impl LatePastes {
    pub fn of(session: &SessionName) -> Self {
        let unshown = locked(&UNSHOWN);
        let pastes = unshown.get(session).into_iter().flatten();
        let recent = pastes.filter(|paste| paste.at.elapsed() < LIFETIME);
        Self(recent.map(|paste| paste.text.clone()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// If `draft` is made of these pastes and nothing else, returns the last of them.
    pub fn shown_in(&self, draft: &str) -> Option<&str> {
        let last = self.0.last()?;
        let draft = without_layout(draft);
        // The user may have pasted something meanwhile, so a label must also name the right length.
        let own_label = format!("{LABEL_START}Text:{}chars]", last.encode_utf16().count());
        let is_own = draft == own_label || is_end_of(&draft, &self.0.concat());
        is_own.then_some(last)
    }

    /// Whether `draft` holds the end of `pasted`, and before it at most these pastes.
    pub fn are_all_before(&self, pasted: &str, draft: &str) -> bool {
        let draft = without_layout(draft);
        let mut labels = 0;
        let mut rest = draft.as_str();
        while let Some(after_label) = strip_label(rest) {
            labels += 1;
            rest = after_label;
        }
        if rest.is_empty() {
            return (1..=self.0.len() + 1).contains(&labels);
        }
        labels <= self.0.len() && (is_end_of(rest, pasted) || self.end_in(rest, pasted))
    }

    fn end_in(&self, draft: &str, pasted: &str) -> bool {
        is_end_of(draft, &(self.0.concat() + pasted))
    }
}

fn strip_label(draft: &str) -> Option<&str> {
    let (_, rest) = draft.strip_prefix(LABEL_START)?.split_once(']')?;
    Some(rest)
}

/// Whether `draft`, which has no layout, is all of `text` or a long enough end of it.
fn is_end_of(draft: &str, text: &str) -> bool {
    let text = without_layout(text);
    draft.ends_with(&tail_of(&text)) && text.ends_with(draft)
}

/// The end of a text that has no layout, by which it is recognised on a screen.
pub(super) fn tail_of(text: &str) -> String {
    let skipped = text.chars().count().saturating_sub(TAIL_CHARS);
    text.chars().skip(skipped).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_desks_own_pastes_count() {
        let none = LatePastes(Vec::new());
        assert!(none.are_all_before("go on", "go\non"));
        assert!(none.are_all_before("go on", "[Pasted text #1]"));
        for draft in [
            "mine go on",
            "go ongo on",
            "[Pasted a][Pasted b]",
            "[Pasted a] go on",
        ] {
            assert!(!none.are_all_before("go on", draft), "{draft}");
        }
        assert_eq!(none.shown_in("go on"), None);

        let one = LatePastes(vec!["go on".into()]);
        for draft in ["go ongo on", "[Pasted a][Pasted b]"] {
            assert!(one.are_all_before("go on", draft), "{draft}");
        }
        assert!(!one.are_all_before("go on", "go on mine go on"));
        assert_eq!(one.shown_in("[Pasted Text: 5 chars]"), Some("go on"));
        assert_eq!(one.shown_in("go on"), Some("go on"));
        assert_eq!(one.shown_in("[Pasted Text: 900 chars]"), None);
        assert_eq!(one.shown_in("go on, and"), None);
    }
}
