//! How the dispatcher ends a job or a command that is under way.

use tokio::sync::watch;

use crate::protocol::ChannelName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cancel {
    /// The operator has stopped the session.
    Stopped,
    /// An urgent message is waiting, in this channel.
    Superseded(ChannelName),
}

pub struct Cancellation(pub watch::Receiver<Option<Cancel>>);

impl Cancellation {
    pub fn reason(&self) -> Option<Cancel> {
        self.0.borrow().clone()
    }

    /// Completes once the work is to end, and never otherwise.
    pub async fn asked(&mut self) {
        if self.0.wait_for(Option::is_some).await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}
