//! Who may talk to the server. A post starts work in an agent, so a web page must not be able to.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, Version, header};
use subtle::ConstantTimeEq;

use super::exchange::HttpError;
use crate::Error;
use crate::error::{Kind, Result};
use crate::ops::Scope;
use crate::store::Home;
use crate::store::host::home_token;

#[derive(Clone)]
pub struct Guard {
    home: Home,
    host: IpAddr,
}

/// Whether a request seems to have come through a reverse proxy. The `Host` header does not show
/// that, because nginx puts our own address there by default. With no settings at all, nginx adds
/// no header that names it either, but it speaks HTTP/1.0 and sends `Connection: close`.
fn is_proxied(version: Version, headers: &HeaderMap) -> bool {
    let signs = [
        "forwarded",
        "via",
        "x-forwarded-for",
        "x-forwarded-host",
        "x-forwarded-proto",
        "x-real-ip",
    ];
    signs.into_iter().any(|name| headers.contains_key(name))
        || (version == Version::HTTP_10
            && headers
                .get(header::CONNECTION)
                .is_some_and(|value| value == "close"))
}

/// A value that is not text counts as empty.
fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    Some(headers.get(name)?.to_str().unwrap_or_default())
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header_text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    let token = token.trim();
    (scheme.eq_ignore_ascii_case("bearer") && !token.is_empty()).then_some(token)
}

fn forbidden(message: &str) -> HttpError {
    HttpError(StatusCode::FORBIDDEN, Error::new(Kind::Forbidden, message))
}

impl Guard {
    pub fn new(home: Home, host: IpAddr) -> Self {
        Self { home, host }
    }

    /// Whether a `Host` header is `localhost` or an address of this server. Any other name could be
    /// a web page's own, made to resolve to this machine (DNS rebinding).
    fn is_our_host(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else {
            return false;
        };
        match authority.host().trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => {
                address.is_loopback() || address == self.host || self.host.is_unspecified()
            }
            Err(_) => authority.host().eq_ignore_ascii_case("localhost"),
        }
    }

    /// Returns what the request's token may do. A member's token is good under any host name, since
    /// a proxy may pass on its own name, and a web page cannot have such a token.
    pub fn check(&self, version: Version, headers: &HeaderMap) -> Result<Scope, HttpError> {
        let host = header_text(headers, header::HOST).unwrap_or_default();
        let is_our_host = self.is_our_host(host);
        if let Some(origin) = header_text(headers, header::ORIGIN)
            && (origin.strip_prefix("http://") != Some(host) || !is_our_host)
        {
            return Err(forbidden("requests from another Origin are refused"));
        }

        let scope = match bearer_token(headers) {
            Some(token) => self
                .scope(token)
                .map_err(|error| HttpError(StatusCode::INTERNAL_SERVER_ERROR, error))?,
            None => None,
        };
        let Some(scope) = scope else {
            let error = Error::new(Kind::Forbidden, "the token is missing or wrong")
                .hint("give it in DESK_TOKEN, or as Authorization: Bearer TOKEN; the operator gets one with desk token create");
            let status = if is_our_host {
                StatusCode::UNAUTHORIZED
            } else {
                StatusCode::FORBIDDEN
            };
            return Err(HttpError(status, error));
        };

        let is_home_token = matches!(scope, Scope::Home | Scope::Sandbox(_));
        if is_home_token && !is_our_host {
            return Err(forbidden(
                "the Host header does not name this server; only a token from desk token create works under another name",
            ));
        }
        if is_home_token && is_proxied(version, headers) {
            return Err(forbidden(
                "the home's own token is refused through a proxy; use a token from desk token create",
            ));
        }
        Ok(scope)
    }

    /// Tokens are read from disk each time, so that deleting a token's file revokes it.
    fn scope(&self, token: &str) -> Result<Option<Scope>, Error> {
        if let Some((given, session)) = home_token::split(token)
            && given
                .as_bytes()
                .ct_eq(home_token::token(&self.home)?.as_bytes())
                .into()
        {
            return Ok(Some(session.map_or(Scope::Home, Scope::Sandbox)));
        }
        Ok(self.home.grant(token)?.map(Scope::Token))
    }
}
