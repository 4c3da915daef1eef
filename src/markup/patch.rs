//! Parses a patch from git into files and numbered lines.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchLineKind {
    /// What git says of the file as a whole, such as its new mode.
    Remark,
    /// The `@@ -7,2 +9,2 @@` line that starts a hunk.
    Hunk,
    /// An added line, with its number in the new file.
    Added(u32),
    /// An unchanged line, with its number in the new file.
    Context(u32),
    Removed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PatchFile {
    pub name: String,
    pub added: usize,
    pub removed: usize,
    /// The text of a line lacks its leading `+`, `-` or space.
    pub lines: Vec<(PatchLineKind, String)>,
}

impl PatchFile {
    /// Says what the counts of lines do not show, such as that the file is new or binary.
    pub fn labels(&self) -> Vec<&str> {
        self.lines
            .iter()
            .take_while(|(kind, _)| *kind == PatchLineKind::Remark)
            .filter_map(|(_, remark)| label_for(remark))
            .collect()
    }

    /// Adds a line of the patch. `next_number` is the number of the new file's next line, and is
    /// `None` before the first hunk.
    fn add_line(&mut self, line: &str, next_number: &mut Option<u32>) {
        let (sign, text) = line.split_at_checked(1).unwrap_or_default();
        match (sign, *next_number) {
            ("@", _) => {
                *next_number = hunk_start(line);
                self.lines.push((PatchLineKind::Hunk, line.into()));
            }
            ("+", Some(number)) => {
                *next_number = Some(number.saturating_add(1));
                self.added += 1;
                self.lines.push((PatchLineKind::Added(number), text.into()));
            }
            (" ", Some(number)) => {
                *next_number = Some(number.saturating_add(1));
                self.lines
                    .push((PatchLineKind::Context(number), text.into()));
            }
            ("-", Some(_)) => {
                self.removed += 1;
                self.lines.push((PatchLineKind::Removed, text.into()));
            }
            // These are the `---` and `+++` headers.
            ("+" | "-", None) => {}
            _ => self.add_remark(line),
        }
    }

    fn add_remark(&mut self, line: &str) {
        if let Some(name) = line.strip_prefix("rename to ") {
            self.name = name.into();
        } else if !line.starts_with("index ") {
            self.lines.push((PatchLineKind::Remark, line.into()));
        }
    }
}

pub fn parse(patch: &str) -> Vec<PatchFile> {
    let mut files: Vec<PatchFile> = Vec::new();
    let mut next_number = None;
    // A carriage return stays part of its line, since a reviewer must see it.
    for line in patch.split_terminator('\n') {
        if let Some(paths) = line.strip_prefix("diff --git ") {
            files.push(PatchFile {
                name: file_name(paths),
                ..PatchFile::default()
            });
            next_number = None;
        } else if let Some(file) = files.last_mut() {
            file.add_line(line, &mut next_number);
        }
    }
    files
}

/// Finds the name in `a/NAME b/NAME`. A name may hold spaces, so the text is split in the middle.
/// That is wrong for a renamed file, whose `rename to` line then corrects the name.
fn file_name(paths: &str) -> String {
    let second = paths.get(paths.len() / 2 + 1..).unwrap_or(paths);
    second.replacen("b/", "", 1)
}

/// Returns the first line's number in the new file: 9 for `@@ -7,2 +9,2 @@`.
fn hunk_start(header: &str) -> Option<u32> {
    let (_, new_range) = header.split_once('+')?;
    new_range.split([',', ' ']).next()?.parse().ok()
}

fn label_for(remark: &str) -> Option<&str> {
    let words: Vec<&str> = remark.splitn(3, ' ').collect();
    match words[..] {
        // This is git's mode for a symbolic link.
        ["new", "file", "mode 120000"] => Some("new link"),
        ["new", "file", _] => Some("new"),
        ["deleted", "file", _] => Some("deleted"),
        ["rename", ..] | ["new", "mode", _] => Some(remark),
        ["Binary", ..] => Some("binary"),
        _ => None,
    }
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
        let heads: Vec<_> = files
            .iter()
            .map(|file| (file.name.as_str(), file.added, file.removed))
            .collect();
        assert_eq!(heads, [("b/a b.sql", 1, 1), ("设计", 0, 0)]);
        let lines = [
            (PatchLineKind::Context(9), "keep"),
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
