//! Where to find the servers that tests start.

/// The system's, or those that `tests/run` has unpacked.
pub const SERVERS_PATH: &str = concat!(
    "/usr/local/bin:/usr/bin:/usr/sbin:",
    env!("CARGO_MANIFEST_DIR"),
    "/target/servers/usr/sbin"
);
