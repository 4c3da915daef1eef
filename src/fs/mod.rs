//! Files as we use them: folders that follow no symlink, locks, versioned JSON and syncs.

pub mod bounded_log;
pub mod dir;
pub mod group_sync;
pub mod home;
pub mod ids;
pub mod json;
pub mod lock;
pub mod machine;
pub mod paths;
pub mod signature;
