//! Finds the name that a mistyped one was probably meant to be.

use std::fmt::Display;

/// A word of this length or more is also taken for the start of a longer name.
const MIN_PREFIX_CHARS: usize = 4;

/// The name that is closest to `typed`, if any is close enough. Case is ignored.
pub fn nearest<T: Display>(typed: &str, names: impl IntoIterator<Item = T>) -> Option<T> {
    let mut best: Option<(usize, T)> = None;
    for name in names {
        let Some(distance) = distance(typed, &name.to_string()) else {
            continue;
        };
        if best.as_ref().is_none_or(|(least, _)| distance < *least) {
            best = Some((distance, name));
        }
    }
    best.map(|(_, name)| name)
}

/// Counts the typos that turn `name` into `typed`. Returns `None` if there are too many for one to
/// be taken for the other, or if `typed` is that very name.
fn distance(typed: &str, name: &str) -> Option<usize> {
    if typed == name {
        return None;
    }
    let typed = typed.to_lowercase();
    let name = name.to_lowercase();
    let length = typed.chars().count();

    let typos = strsim::osa_distance(&typed, &name);
    let max_typos = if length < 6 { 1 } else { 2 };
    let is_prefix = length >= MIN_PREFIX_CHARS && name.starts_with(&typed);
    (typos <= max_typos || is_prefix).then_some(typos)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_typo_finds_its_name_and_another_word_finds_none() {
        let names = ["ops", "alpha", "reviewer", "reviewers", "claude-code"];
        for (typed, meant) in [
            ("osp", Some("ops")),
            ("OPS", Some("ops")),
            ("alpah", Some("alpha")),
            ("reveiwer", Some("reviewer")),
            ("claude", Some("claude-code")),
            ("alpha", None),
            ("dev", None),
            ("", None),
        ] {
            assert_eq!(super::nearest(typed, names), meant, "{typed}");
        }
    }
}
