//! When a secret may be sent without TLS.

use std::net::IpAddr;

use crate::Error;
use crate::protocol::text;

/// The variable with which a user lets secrets go to another machine without TLS.
pub const ALLOW_PLAINTEXT: &str = "DESK_ALLOW_PLAINTEXT";

pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

/// The error for a secret that would be sent to `to` without TLS. `scheme` is the secure
/// alternative.
pub fn plaintext_refusal(what: &str, to: &str, scheme: &str) -> Error {
    Error::refused(format!(
        "{what} would cross the network in clear to {}",
        text::excerpt(to, 200)
    ))
    .hint(format!(
        "use {scheme}, or on a network that you trust set {ALLOW_PLAINTEXT}=1"
    ))
}
