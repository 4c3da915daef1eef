//! Confines a process with macOS's `sandbox-exec`.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use super::path_rules::{PathAccess, PathRules};

/// Paths go in as parameters, so that no file's name can be read as a rule.
pub fn command(rules: &PathRules, program: &Path) -> Command {
    let mut command = Command::new("/usr/bin/sandbox-exec");
    let mut profile = vec![include_str!("seatbelt.sb").to_owned()];
    if rules.shares_network {
        profile.push("(allow network-outbound (remote ip))".into());
    }
    // The later rule counts, and a folder comes before what is in it.
    for (number, (path, access)) in rules.rules().enumerate() {
        let mut definition = OsString::from(format!("PATH_{number}="));
        definition.push(path);
        command.arg("-D").arg(definition);
        profile.push(rules_for(&format!("(param \"PATH_{number}\")"), access));
    }
    command.args(["-p", &profile.join("\n")]).arg(program);
    command
}

fn rules_for(path: &str, access: PathAccess) -> String {
    let all = format!("(subpath {path})");
    let sockets = format!("network-outbound (remote unix-socket {all})");
    match access {
        PathAccess::Hidden => format!("(deny file-read-data file-write* {all}) (deny {sockets})"),
        PathAccess::Read => {
            format!("(allow file-read-data {all}) (deny file-write* {all}) (deny {sockets})")
        }
        // A link in the place of a writable folder would open another folder to the next command.
        PathAccess::Write => format!(
            "(allow file-read-data file-write* {all}) (allow {sockets}) \
             (deny file-write-unlink (literal {path}))"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::team::sandbox::Isolation;

    #[test]
    fn no_path_is_part_of_the_profile_and_the_deepest_rule_has_the_last_word() {
        let folder = tempfile::tempdir().unwrap();
        let sly = folder
            .path()
            .canonicalize()
            .unwrap()
            .join("\") (allow default) \\");
        let hidden = sly.join("home");
        std::fs::create_dir_all(&hidden).unwrap();
        let mut rules = PathRules::new(Isolation::Seatbelt);
        rules.set(&hidden, PathAccess::Hidden);
        rules.set(&sly, PathAccess::Write);

        let command = command(&rules, "desk".as_ref());
        let words: Vec<_> = command
            .get_args()
            .map(|word| word.to_str().unwrap())
            .collect();
        let ["-D", writable, "-D", unseen, "-p", profile, "desk"] = words[..] else {
            panic!("{words:?}")
        };
        assert_eq!(writable, format!("PATH_0={}", sly.display()));
        assert_eq!(unseen, format!("PATH_1={}", hidden.display()));
        assert_eq!(profile.matches("(allow default)").count(), 1);
        assert_eq!(profile.matches('(').count(), profile.matches(')').count());
        assert!(profile.contains("(deny file-write-unlink (literal (param \"PATH_0\")))"));
        let last = profile.lines().last().unwrap();
        assert!(last.starts_with("(deny file-read-data file-write* (subpath (param \"PATH_1\")))"));
    }
}
