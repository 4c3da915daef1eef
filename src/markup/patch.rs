//! A patch from git, by file and with line numbers.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchLineKind {
    /// What git says of the file as a whole, such as its new mode.
    Remark,
    Hunk,
    /// Each has its number in the new file.
    Added(u32),
    Same(u32),
    Removed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PatchFile {
    pub name: String,
    pub added: usize,
    pub removed: usize,
    /// The text of each line is without its sign.
    pub lines: Vec<(PatchLineKind, String)>,
}

impl PatchFile {
    /// What its counts of lines do not show.
    pub fn nature(&self) -> Vec<&str> {
        fn word(remark: &str) -> Option<&str> {
            match Vec::from_iter(remark.splitn(3, ' '))[..] {
                ["new", "file", "mode 120000"] => Some("new link"),
                [what @ ("new" | "deleted"), "file", _] => Some(what),
                ["rename", ..] | ["new", "mode", _] => Some(remark),
                ["Binary", ..] => Some("binary"),
                _ => None,
            }
        }
        let remarks = self
            .lines
            .iter()
            .take_while(|(kind, _)| *kind == PatchLineKind::Remark);
        remarks.filter_map(|(_, remark)| word(remark)).collect()
    }
}

/// The name in `a/NAME b/NAME`. Both halves are as long as each other, unless the file is renamed.
fn name(both: &str) -> String {
    let second = both.get(both.len() / 2 + 1..).unwrap_or(both);
    second.replacen("b/", "", 1)
}

pub fn parse(patch: &str) -> Vec<PatchFile> {
    let mut files = Vec::<PatchFile>::new();
    let mut next = None::<u32>;
    // A carriage return belongs to its line, since a reviewer must see it.
    for line in patch.split_terminator('\n') {
        if let Some(both) = line.strip_prefix("diff --git ") {
            files.push(PatchFile {
                name: name(both),
                ..PatchFile::default()
            });
            next = None;
            continue;
        }
        let Some(file) = files.last_mut() else {
            continue;
        };
        let (sign, rest) = line.split_at_checked(1).unwrap_or_default();
        let (kind, text) = match (sign, next) {
            ("@", _) => {
                let start = line
                    .split_once('+')
                    .and_then(|(_, it)| it.split([',', ' ']).next());
                next = start.and_then(|start| start.parse().ok());
                (PatchLineKind::Hunk, line)
            }
            ("+", Some(number)) => (PatchLineKind::Added(number), rest),
            (" ", Some(number)) => (PatchLineKind::Same(number), rest),
            ("-", Some(_)) => (PatchLineKind::Removed, rest),
            ("+" | "-", None) => continue,
            _ if line.starts_with("index ") => continue,
            _ => match line.strip_prefix("rename to ") {
                Some(name) => {
                    file.name = name.into();
                    continue;
                }
                None => (PatchLineKind::Remark, line),
            },
        };
        if let PatchLineKind::Added(number) | PatchLineKind::Same(number) = kind {
            next = Some(number.saturating_add(1));
        }
        file.added += usize::from(matches!(kind, PatchLineKind::Added(_)));
        file.removed += usize::from(kind == PatchLineKind::Removed);
        file.lines.push((kind, text.into()));
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_look_like_headers_are_still_lines() {
        let patch = "diff --git a/b/a b.sql b/b/a b.sql\nindex 1..2 100644\n--- a/b/a b.sql\n+++ b/b/a b.sql\n\
                     @@ -7,2 +9,2 @@ x + y\n keep\n--- old\n+++ new\r\n\
                     diff --git a/old b/设计\nrename from old\nrename to 设计\n";
        let files = parse(patch);
        let heads = Vec::from_iter(
            files
                .iter()
                .map(|it| (it.name.as_str(), it.added, it.removed)),
        );
        assert_eq!(heads, [("b/a b.sql", 1, 1), ("设计", 0, 0)]);
        let lines = [
            (PatchLineKind::Same(9), "keep"),
            (PatchLineKind::Removed, "-- old"),
            (PatchLineKind::Added(10), "++ new\r"),
        ];
        assert_eq!(
            files[0].lines[1..],
            lines.map(|(kind, text)| (kind, text.into()))
        );
        assert_eq!(
            files[1].lines,
            [(PatchLineKind::Remark, "rename from old".into())]
        );
    }
}
