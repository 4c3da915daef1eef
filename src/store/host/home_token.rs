//! `state/token.json`: the home's own token, which may do everything.

use serde::{Deserialize, Serialize};

use super::server_lock::STATE;
use crate::Result;
use crate::fs::ids;
use crate::fs::json::{self, Versioned};
use crate::store::Home;

const TOKEN_FILE: &str = "token.json";

#[derive(Serialize, Deserialize)]
struct TokenFile {
    token: String,
}

impl Versioned for TokenFile {}

fn read_token(home: &Home) -> Result<Option<String>> {
    let Some(state) = home.dir(STATE)? else { return Ok(None) };
    Ok(json::read(home, &state, TOKEN_FILE)?.map(|TokenFile { token }| token))
}

/// The home's token, made on first use.
pub fn token(home: &Home) -> Result<String> {
    if let Some(token) = read_token(home)? {
        return Ok(token);
    }
    let state = home.ensure_dir(STATE)?;
    let mut draft = state.draft()?;
    draft.write(&json::encode(&TokenFile { token: ids::hex(4)? })?)?;
    // If another process got there first, its token stands.
    draft.create(TOKEN_FILE)?;
    state.sync()?;
    read_token(home)?.ok_or_else(|| state.error("read", TOKEN_FILE, std::io::ErrorKind::NotFound))
}
