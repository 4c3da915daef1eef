//! Who may talk to the server. A post starts work in an agent, so a web page must not be able to.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, Version, header};
use subtle::ConstantTimeEq;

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

/// nginx puts our own address in `Host` unless it is told otherwise, so that header is not enough.
/// With no settings at all, it speaks HTTP/1.0 and adds `Connection: close`.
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

impl Guard {
    pub fn new(home: Home, host: IpAddr) -> Self {
        Self { home, host }
    }

    /// Any other name could be a page's own, made to resolve to this machine.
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

    /// A member's token is good under any name, since a proxy may pass on its own. A page cannot have one.
    pub fn check(
        &self,
        version: Version,
        headers: &HeaderMap,
    ) -> Result<Scope, (StatusCode, Error)> {
        let refuse =
            |message: &str| Err((StatusCode::FORBIDDEN, Error::new(Kind::Forbidden, message)));
        let text = |name| {
            headers
                .get(name)
                .map(|value| value.to_str().unwrap_or_default())
        };
        let host = text(header::HOST).unwrap_or_default();
        if text(header::ORIGIN).is_some_and(|origin| {
            origin.strip_prefix("http://") != Some(host) || !self.is_our_host(host)
        }) {
            return refuse("requests from another Origin are refused");
        }
        let (scheme, token) = text(header::AUTHORIZATION)
            .and_then(|v| v.split_once(' '))
            .unwrap_or_default();
        let token = Some(token.trim())
            .filter(|token| !token.is_empty() && scheme.eq_ignore_ascii_case("bearer"));
        match token
            .map(|token| self.scope(token))
            .transpose()
            .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error))?
            .flatten()
        {
            Some(Scope::Home | Scope::Sandbox(_)) if !self.is_our_host(host) => refuse(
                "the Host header does not name this server; only a token from desk token create works under another name",
            ),
            Some(Scope::Home | Scope::Sandbox(_)) if is_proxied(version, headers) => refuse(
                "the home's own token is refused through a proxy; use a token from desk token create",
            ),
            Some(scope) => Ok(scope),
            None => {
                let error = Error::new(Kind::Forbidden, "the token is missing or wrong")
                    .hint("give it in DESK_TOKEN, or as Authorization: Bearer TOKEN; the operator gets one with desk token create");
                Err((
                    if self.is_our_host(host) {
                        StatusCode::UNAUTHORIZED
                    } else {
                        StatusCode::FORBIDDEN
                    },
                    error,
                ))
            }
        }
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
