//! Fills the home folder that a sandbox's commands get in place of the user's.
//!
//! A command may have broken that folder, which must not keep the sandbox from starting. So every
//! error here is ignored.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use super::policy::Interior;
use crate::protocol::text::shell_word;

/// The file that lists the links which the last sandbox made in this home.
const LINK_LIST: &str = ".desk-links";

pub(super) fn fill(home: &Path, interior: &Interior) {
    remove_old_links(home, interior);
    make_links(home, interior);
    write_files(home, interior);
}

/// Removes the links that the last sandbox made, and that the policy no longer has.
fn remove_old_links(home: &Path, interior: &Interior) {
    let old_links = fs::read_to_string(home.join(LINK_LIST)).unwrap_or_default();
    for name in old_links.lines() {
        if !interior.home_links.contains_key(Path::new(name)) {
            let _ = fs::remove_file(home.join(name));
        }
    }
}

fn make_links(home: &Path, interior: &Interior) {
    for (name, target) in &interior.home_links {
        let link = home.join(name);
        let is_current = link.read_link().is_ok_and(|old| old == *target);
        if !is_current && make_room(&link).is_ok() {
            let _ = symlink(target, &link);
        }
    }
}

fn write_files(home: &Path, interior: &Interior) {
    // A login shell would otherwise have the system's PATH.
    let search_path = interior.env.text("PATH").unwrap_or_default();
    let profile = format!("export PATH={}\n", shell_word(search_path));
    let links = interior.home_links.keys();
    let link_list = links.map(|name| format!("{}\n", name.display())).collect();

    let mut files = interior.home_files.clone();
    files.insert(".profile".into(), profile.clone());
    files.insert(".zprofile".into(), profile);
    files.insert(LINK_LIST.into(), link_list);

    for (name, text) in files {
        let path = home.join(&name);
        // A write through one of the links would change the user's own file.
        let is_linked = name
            .ancestors()
            .any(|part| interior.home_links.contains_key(part));
        let is_current = path.is_file() && fs::read_to_string(&path).is_ok_and(|old| old == text);
        if !is_linked && !is_current && make_room(&path).is_ok() {
            let _ = fs::write(&path, text);
        }
    }
}

/// Removes whatever is at `path`, and creates its folder.
fn make_room(path: &Path) -> io::Result<()> {
    if fs::remove_file(path).is_err() {
        let _ = fs::remove_dir_all(path);
    }
    fs::create_dir_all(path.parent().unwrap_or(path))
}
