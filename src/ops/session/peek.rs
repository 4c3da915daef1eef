//! A look at what a terminal's pane shows.

use super::find;
use crate::ops::{Context, Operation};
use crate::protocol::SessionName;
use crate::terminal::tmux;
use crate::{Error, Result, runtime};

/// Returns the rows of its screen, without the blank ones at the end.
pub struct PeekTerminal(pub SessionName);

impl Operation for PeekTerminal {
    type Reply = Vec<String>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let name = &self.0;
        let session = find::require(cx.home, &self.0)?;
        let pane = session
            .via
            .pane()
            .ok_or_else(|| Error::refused(format!("{name} has no pane")))?;
        // After tmux has restarted, the pane's id may be another program's.
        let look = async {
            tmux::require_own(name, pane).await?;
            tmux::require_screen(pane).await
        };
        let screen = runtime::new()?
            .block_on(look)
            .map_err(|obstacle| Error::failed(obstacle.reason()))?;

        let mut rows = screen.rows;
        while rows.last().is_some_and(|row| row.trim().is_empty()) {
            rows.pop();
        }
        Ok(rows)
    }
}
