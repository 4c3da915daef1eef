//! Who may talk to the server. A post starts work in an agent, so a web page must not be able to.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use subtle::ConstantTimeEq;

use crate::Error;
use crate::error::Kind;
use crate::store::{Home, owner};

#[derive(Clone)]
pub struct Guard {
    home: Home,
    host: IpAddr,
}

impl Guard {
    pub fn new(home: Home, host: IpAddr) -> Self {
        Self { home, host }
    }

    /// Any other name could be a page's own, made to resolve to this machine.
    fn is_our_host(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        match authority.host().trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => {
                address.is_loopback() || address == self.host || self.host.is_unspecified()
            }
            Err(_) => authority.host().eq_ignore_ascii_case("localhost"),
        }
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<(), (StatusCode, Error)> {
        let refuse = |status, message: &str| Err((status, Error::new(Kind::Forbidden, message)));
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST).unwrap_or_default();
        if !self.is_our_host(host) {
            return refuse(StatusCode::FORBIDDEN, "the Host header does not name this server");
        }
        if text(header::ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
            return refuse(StatusCode::FORBIDDEN, "requests from another Origin are refused");
        }
        let (scheme, token) =
            text(header::AUTHORIZATION).and_then(|v| v.split_once(' ')).unwrap_or_default();
        // Read each time, so that deleting the file revokes the token.
        let expected =
            owner::token(&self.home).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error))?;
        let matches: bool = token.trim().as_bytes().ct_eq(expected.as_bytes()).into();
        if !matches || token.trim().is_empty() || !scheme.eq_ignore_ascii_case("bearer") {
            let error = Error::new(Kind::Forbidden, "the token is missing or wrong")
                .hint("send Authorization: Bearer TOKEN; desk token show prints it");
            return Err((StatusCode::UNAUTHORIZED, error));
        }
        Ok(())
    }
}
