use super::shared::{badge_text, or_default};
use crate::Result;
use crate::cli::args::ListLimit;
use crate::cli::invocation::Invocation;
use crate::cli::output::{Mode, cell, local_time};
use crate::ops::{AgentOverview, AgentState, ListAgents};

/// List the agents, and what each is doing
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    limit: ListLimit,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let agents = self.limit.first(cx.call(ListAgents)?);
        if agents.is_empty() {
            cx.out
                .hint_if_terminal("there are no agents yet; create one: ta agent create");
        }
        let mode = cx.out.mode;
        let headings = ["AGENT", "PROVIDER", "MODEL", "STATE", "FOLDER", "LAST TURN"];
        cx.out
            .coloured_list(&agents, headings, face_colour, |overview| {
                cells(overview, mode)
            })
    }
}

fn face_colour(overview: &AgentOverview) -> Option<u8> {
    Some(overview.named.agent.face.colour())
}

fn cells(overview: &AgentOverview, mode: Mode) -> [String; 6] {
    let named = &overview.named;
    let name = if mode == Mode::Terminal {
        badge_text(named)
    } else {
        named.name.to_string()
    };
    let state = match (overview.state, &overview.channel) {
        (AgentState::Idle, _) => "idle".into(),
        (AgentState::Answering, None) => "answering".into(),
        (AgentState::Answering, Some(channel)) => format!("answering in #{channel}"),
    };
    [
        name,
        named.agent.provider.to_string(),
        or_default(named.agent.model.as_ref()),
        state,
        named.dir.display().to_string(),
        cell(overview.summary.last_turn_at.map(local_time)),
    ]
}
