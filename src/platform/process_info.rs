//! What each system must be able to tell about a process.

pub struct ProcessInfo {
    /// The start of its program's name.
    pub name: String,
    /// The process has exited, and its parent has not collected it yet.
    pub has_ended: bool,
    pub is_stopped: bool,
    pub parent: u32,
    pub group: u32,
    /// The foreground process group of its terminal.
    pub terminal_group: Option<u32>,
    /// When the process started. This tells it from a later process with the same id.
    pub birth: u64,
}
