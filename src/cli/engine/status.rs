use crate::Result;
use crate::cli::args::SessionFilter;
use crate::cli::invocation::Invocation;
use crate::cli::output::{self, cell, local_time};
use crate::error::Kind;
use crate::ops::{EngineStatus, ListQueues, RecentProblems};
use crate::protocol::api::wire::EngineAction;
use crate::protocol::session::queue::QueueStatus;

/// Show each session's state, what is queued for it, and why
///
/// With no server this prints what is waiting on disk, and exits 4.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionFilter,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client()?;
        // With no server, the queues on disk are printed instead. The error is kept in `outcome`,
        // and returned after them, so that the exit code still says that no server runs.
        let (mut statuses, outcome) = match client.call(EngineStatus {}) {
            Err(error) if error.kind == Kind::NoServer && !client.is_remote() => {
                let mut stored = client.call(ListQueues)?;
                stored.retain(|status| status.paused || status.queued > 0 || status.held > 0);
                (stored, Err(error))
            }
            statuses => (statuses?.sessions, Ok(())),
        };
        statuses.retain(|status| self.session.matches(&status.session_id));
        print(cx, &statuses)?;
        if !client.is_remote() {
            for problem in client.call(RecentProblems)? {
                output::warning(&format!("in the last hour: {problem}"));
            }
        }
        outcome?;
        if statuses.is_empty() {
            if let Some(name) = self.session.name {
                return Err(SessionFilter::unknown(&client, &name));
            }
            cx.out
                .hint_if_terminal("the server is running, and there are no sessions yet");
        }
        Ok(())
    }
}

pub fn print(cx: &mut Invocation, statuses: &[QueueStatus]) -> Result<()> {
    let headings = [
        "SESSION",
        "STATE",
        "QUEUED",
        "LAST DELIVERY",
        "REASON",
        "LAST RELEASE",
    ];
    cx.out.list(statuses, headings, |status| {
        [
            status.session_id.to_string(),
            status.state.to_string(),
            status.queued.to_string(),
            cell(status.last_delivery_at.map(local_time)),
            cell(status.reason.as_ref()),
            cell(status.last_release_at.map(local_time)),
        ]
    })
}

/// Carries out an action, and prints where its session stands afterwards.
pub fn act_and_print(cx: &mut Invocation, action: &EngineAction) -> Result<()> {
    let mut statuses = cx.call(action.clone())?.sessions;
    statuses.retain(|status| {
        action
            .session()
            .is_none_or(|name| name.resembles(&status.session_id))
    });
    print(cx, &statuses)
}
