//! Confines a command with macOS's `sandbox-exec`.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use super::bounds::Bounds;

/// Paths go in as parameters, so that no file's name can be read as a rule.
pub fn shell(bounds: &Bounds) -> Command {
    let mut command = Command::new("/usr/bin/sandbox-exec");
    let mut parameter = |name: &str, path: &Path| {
        command.arg("-D").arg(OsString::from_iter([name.as_ref(), "=".as_ref(), path.as_os_str()]));
        format!("(param \"{name}\")")
    };
    let paths = bounds.writable_paths().enumerate();
    let roots = Vec::from_iter(paths.map(|(n, path)| parameter(&format!("WRITABLE_{n}"), &path)));
    let hidden = parameter("HIDDEN", &bounds.hidden);

    let mut rules = vec![include_str!("seatbelt.sb").to_owned()];
    for root in &roots {
        rules.push(format!("(allow file-write* (subpath {root}))"));
        rules.push(format!("(allow network-outbound (remote unix-socket (subpath {root})))"));
    }
    // A link in the place of a writable folder would open another folder to the next command.
    rules.extend(roots.iter().map(|root| format!("(deny file-write-unlink (literal {root}))")));
    rules.push(format!("(deny file-read-data file-write* (subpath {hidden}))"));
    command.args(["-p", &rules.join("\n"), "/bin/sh"]);
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_is_part_of_the_profile_and_the_hidden_folder_has_the_last_word() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let (sly, hidden) = (root.join("\") (allow default) \\"), root.join("home"));
        [&sly, &hidden].iter().for_each(|path| std::fs::create_dir(path).unwrap());
        let command = shell(&Bounds { writable: vec![root], hidden: hidden.clone() });
        let words = Vec::from_iter(command.get_args().map(|word| word.to_str().unwrap()));
        let ["-D", writable, "-D", unseen, "-p", profile, "/bin/sh"] = words[..] else {
            panic!("{words:?}")
        };
        assert_eq!(writable, format!("WRITABLE_0={}", sly.display()));
        assert_eq!(unseen, format!("HIDDEN={}", hidden.display()));
        assert_eq!(profile.matches("(allow default)").count(), 1);
        assert_eq!(profile.matches('(').count(), profile.matches(')').count());
        assert!(profile.contains("(deny file-write-unlink (literal (param \"WRITABLE_0\")))"));
        assert!(
            profile.ends_with("(deny file-read-data file-write* (subpath (param \"HIDDEN\")))")
        );
    }
}
