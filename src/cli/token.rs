//! `desk token`

use clap::Subcommand;
use serde_json::json;

use super::context::Context;
use crate::Result;
use crate::store::owner;

#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Print this home's token, which the server wants as `Authorization: Bearer TOKEN`
    Show,
}

impl Command {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let Self::Show = self;
        let token = owner::token(&cx.home()?)?;
        cx.out.result(&json!({ "token": token }), &token)
    }
}
