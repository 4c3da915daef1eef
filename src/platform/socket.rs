//! Reaches a socket in a folder whose path is too long for a socket's address.

use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// macOS allows this many bytes, and Linux only four more.
const MAX_BYTES: usize = 103;

/// A short path to a name in a folder. It is valid until this is dropped.
pub struct SocketPath {
    path: PathBuf,
    /// If the real path is too long, `path` leads through a link in this temporary folder.
    _link_folder: Option<TempDir>,
}

impl SocketPath {
    pub fn new(folder: &Path, name: &str) -> io::Result<Self> {
        let path = folder.join(name);
        if path.as_os_str().len() <= MAX_BYTES {
            return Ok(Self {
                path,
                _link_folder: None,
            });
        }
        // The link goes in /tmp, because TMPDIR may be long too, as it is on macOS.
        let private = tempfile::Builder::new()
            .prefix("desk-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in("/tmp")?;
        let link = private.path().join("in");
        symlink(folder, &link)?;
        Ok(Self {
            path: link.join(name),
            _link_folder: Some(private),
        })
    }
}

impl AsRef<Path> for SocketPath {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    #[test]
    fn a_socket_in_a_deep_folder_is_reached_and_only_the_link_goes() {
        let root = tempfile::tempdir().unwrap();
        let deep = root.path().join("d".repeat(200));
        std::fs::create_dir(&deep).unwrap();
        let short = || SocketPath::new(&deep, "hook.sock").unwrap();
        let _listener = UnixListener::bind(short()).unwrap();
        UnixStream::connect(short()).unwrap();
        let used = short().as_ref().to_owned();
        assert!(used.as_os_str().len() <= MAX_BYTES);
        assert!(!used.exists() && deep.join("hook.sock").exists());
    }
}
