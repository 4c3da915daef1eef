//! `state/token.json`: the home's own token, which may do everything.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use super::server_lock::STATE;
use crate::Result;
use crate::fs::ids;
use crate::fs::json::{self, Versioned};
use crate::protocol::SessionName;
use crate::store::Home;

const TOKEN_FILE: &str = "token.json";

#[derive(Serialize, Deserialize)]
struct TokenFile {
    token: String,
}

impl Versioned for TokenFile {}

fn read_token(home: &Home) -> Result<Option<String>> {
    let Some(state) = home.dir(STATE)? else {
        return Ok(None);
    };
    Ok(json::read(home, &state, TOKEN_FILE)?.map(|TokenFile { token }| token))
}

/// Returns the token with which a sandbox's proxy speaks for that sandbox's member.
///
/// The session is part of the token, and not a header beside it. A server of an earlier release
/// would ignore a header and act as the operator, but it refuses this token.
pub fn for_session(home: &Home, session: &SessionName) -> Result<String> {
    let token = token(home)?;
    let session = URL_SAFE_NO_PAD.encode(session.as_str());
    Ok(format!("{token}:{session}"))
}

/// Splits a token that may be from [`for_session`] into the home's token and the session. A plain
/// token has no session. Returns `None` if the part after the colon names no valid session.
pub fn split(token: &str) -> Option<(&str, Option<SessionName>)> {
    let Some((token, session)) = token.split_once(':') else {
        return Some((token, None));
    };
    let session = String::from_utf8(URL_SAFE_NO_PAD.decode(session).ok()?).ok()?;
    Some((token, Some(session.parse().ok()?)))
}

/// The home's token, made on first use.
pub fn token(home: &Home) -> Result<String> {
    if let Some(token) = read_token(home)? {
        return Ok(token);
    }
    let state = home.ensure_dir(STATE)?;
    let mut draft = state.draft()?;
    let token = ids::hex(4)?;
    draft.write(&json::encode(&TokenFile { token })?)?;
    // If another process got there first, its token stands.
    draft.create(TOKEN_FILE)?;
    state.sync()?;
    read_token(home)?.ok_or_else(|| state.error("read", TOKEN_FILE, std::io::ErrorKind::NotFound))
}
