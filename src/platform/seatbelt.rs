//! Confines a command with macOS's `sandbox-exec`.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use super::bounds::Bounds;

/// Paths go in as parameters, so that no file's name can be read as a rule.
pub fn shell(bounds: &Bounds) -> Command {
    let (mut command, mut profile) =
        (Command::new("/usr/bin/sandbox-exec"), include_str!("seatbelt.sb").to_owned());
    let mut rule = |verdict: &str, access: &str, name: &str, path: &Path| {
        let place = format!("(subpath (param \"{name}\"))");
        profile += &format!("({verdict} {access} {place})\n");
        profile += &format!("({verdict} network-outbound (remote unix-socket {place}))\n");
        command.arg("-D").arg(OsString::from_iter([name.as_ref(), "=".as_ref(), path.as_os_str()]));
    };
    for (index, path) in bounds.writable_paths().enumerate() {
        rule("allow", "file-write*", &format!("WRITABLE_{index}"), &path);
    }
    rule("deny", "file-read-data file-write*", "HIDDEN", &bounds.hidden);
    command.args(["-p", &profile, "/bin/sh"]);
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
        assert!(
            profile
                .lines()
                .rev()
                .take(2)
                .all(|it| it.starts_with("(deny") && it.contains("HIDDEN"))
        );
    }
}
