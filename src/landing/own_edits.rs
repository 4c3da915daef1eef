//! Separates an agent's edits of a file from those that the set-up has made before.

use std::ops::Range;

use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices};

/// Returns `edited` without the changes that lead from `original` to `set_up`. A change stays if
/// the agent has edited inside it, since its lines are then the agent's own.
pub fn without_setup(original: &str, set_up: &str, edited: &str) -> String {
    let original = lines_of(original);
    let set_up = lines_of(set_up);
    let mut lines = lines_of(edited);
    let agents_changes = capture_diff_slices(Algorithm::Patience, &set_up, &lines);

    // Going backwards keeps the earlier positions valid.
    let setups_changes = capture_diff_slices(Algorithm::Patience, &original, &set_up);
    for (old, new) in line_by_line(&setups_changes).into_iter().rev() {
        let Some(place) = untouched_place(&agents_changes, &new) else {
            continue;
        };
        // The agent may have put deleted lines back itself, as `git restore` does.
        let old_lines = &original[old];
        let is_restored = place.is_empty()
            && (lines[place.end..].starts_with(old_lines)
                || lines[..place.start].ends_with(old_lines));
        if !is_restored {
            lines.splice(place, old_lines.iter().copied());
        }
    }
    join(&lines)
}

fn lines_of(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

/// A last line with no newline may no longer be the last.
fn join(lines: &[&str]) -> String {
    let mut text = String::new();
    for line in lines {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text += line;
    }
    text
}

/// The old and the new lines of each change. Lines that are replaced one for one are each a change.
fn line_by_line(diff: &[DiffOp]) -> Vec<(Range<usize>, Range<usize>)> {
    let mut changes = Vec::new();
    for (tag, old, new) in diff.iter().map(DiffOp::as_tag_tuple) {
        if tag == DiffTag::Equal {
            continue;
        }
        if old.len() == new.len() {
            changes.extend(old.zip(new).map(|(old, new)| (old..old + 1, new..new + 1)));
        } else {
            changes.push((old, new));
        }
    }
    changes
}

/// Where these lines of the diff's old text are in its new one, if nothing has changed among them.
/// An empty range is found if the line before it or the line after it has stayed.
fn untouched_place(diff: &[DiffOp], lines: &Range<usize>) -> Option<Range<usize>> {
    for (tag, old, new) in diff.iter().map(DiffOp::as_tag_tuple) {
        if tag == DiffTag::Equal && old.start <= lines.start && lines.end <= old.end {
            let start = new.start + lines.start - old.start;
            return Some(start..start + lines.len());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_agents_edits_stay() {
        for (original, set_up, edited, expected) in [
            ("a\n", "a\nS\n", "a\nS\nmine\n", "a\nmine\n"),
            ("a\n", "a\nS\n", "a\nmine\nS\n", "a\nmine\n"),
            ("a\nb\nc\n", "a\nc\n", "A\nc\n", "A\nb\nc\n"),
            ("a\nb\n", "S\nT\n", "S\nmine\n", "a\nmine\n"),
            ("a\r\nb", "a\r\nS", "A\r\nS", "A\r\nb"),
            ("a", "S\n", "S\nmine\n", "a\nmine\n"),
            ("a\n", "a\nS\n", "a\n", "a\n"),
            // The agent has undone the set-up's change itself, or has made its lines its own.
            ("a\nb\nc\n", "a\nc\n", "a\nb\nc\n", "a\nb\nc\n"),
            ("a\nb\nc\n", "a\nc\n", "a\nb\nc\nmine\n", "a\nb\nc\nmine\n"),
            ("a\n", "a\n{\n1\n}\n", "a\n{\n2\n}\n", "a\n{\n2\n}\n"),
        ] {
            assert_eq!(
                without_setup(original, set_up, edited),
                expected,
                "{edited:?}"
            );
        }
    }
}
