use crate::Result;
use crate::cli::invocation::Invocation;
use crate::ops::ListTeams;
use crate::protocol::Handle;

/// List the channels, with who leads and who is answering
#[derive(Debug, clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let teams = cx.call(ListTeams {})?;
        if teams.is_empty() {
            cx.out.hint_if_terminal(
                "there are no channels yet; create one: ta channel create NAME AGENT…",
            );
        }
        cx.out.list(
            &teams,
            ["CHANNEL", "LEAD", "AGENTS", "ANSWERING", "GOAL"],
            |team| {
                let [lead, agents, answering] =
                    [team.lead.as_slice(), &team.agents, &team.answering].map(Handle::list);
                [
                    format!("#{}", team.channel),
                    lead,
                    agents,
                    answering,
                    team.goal.to_string(),
                ]
            },
        )
    }
}
