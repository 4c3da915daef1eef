//! `channels/.gitignore`, for users who keep their channels in git.

use crate::Result;
use crate::store::Home;

const FILE: &str = ".gitignore";

const TEXT: &str = "\
# These record what has happened on this machine. If a stash or a checkout rewound them,
# messages would be delivered again, and tasks done again.
.locks/
_engine/
_arrivals/
_asks/
_cache/
_cursors/
_deleted.v1
_fleet/
_intake/
_keys/
_late/
_stale/
_tasks.jsonl
";

impl Home {
    /// Writes the file unless there is one, which the user may have changed.
    pub fn ensure_gitignore(&self) -> Result<()> {
        let channels = self.ensure_dir("channels")?;
        if channels.has(FILE)? {
            Ok(())
        } else {
            channels.write(FILE, TEXT.as_bytes())
        }
    }
}
