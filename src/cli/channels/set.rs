use crate::Result;
use crate::cli::args::{InChannel, Speaker, text};
use crate::cli::context::Context;
use crate::ops::identity::require_operator;
use crate::ops::message::reader;
use crate::protocol::{Limits, Line, Routing};

/// Change a channel's goal, routing or limits
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Args {
    #[command(flatten)]
    channel: InChannel,

    /// What the channel is for
    #[arg(long, group = "change", value_name = "TEXT", value_parser = text::<Line>)]
    goal: Option<Line>,

    /// Who a message with no mention is for
    #[arg(long, group = "change", value_enum)]
    routing: Option<Routing>,

    /// Under lead routing, how often agents may relay one message [default: 3]
    #[arg(long, group = "change", value_name = "N")]
    max_hops: Option<u32>,

    /// Under lead routing, how many answers one message may yield [default: 8]
    #[arg(long, group = "change", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_answers: Option<u32>,

    /// Under lead routing, how many of those may be one agent's [default: 2]
    #[arg(long, group = "change", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_per_agent: Option<u32>,

    /// How often sessions may wake each other in 10 minutes; 0 is no limit [default: 30]
    #[arg(long, group = "change", value_name = "N")]
    loop_limit: Option<u32>,

    /// How many tokens headless agents may use here in a day; 0 is no budget [default: 0]
    #[arg(long, group = "change", value_name = "N")]
    budget_tokens: Option<u64>,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let (disk, name) = (cx.disk()?, &self.channel.name);
        let counts = [self.max_hops, self.max_answers, self.max_per_agent, self.loop_limit];
        if self.routing.is_some()
            || self.budget_tokens.is_some()
            || counts.iter().any(Option::is_some)
        {
            require_operator(
                &Speaker::default().identity(&cx.home()?)?,
                "routing and limits cannot be changed",
            )?;
        }
        if let Some(goal) = &self.goal {
            disk.set_goal(name, goal)?;
        }
        disk.set_rules(name, |routing, limits| {
            *routing = self.routing.unwrap_or(*routing);
            *limits = Limits {
                max_hops: self.max_hops.unwrap_or(limits.max_hops),
                max_answers: self.max_answers.unwrap_or(limits.max_answers),
                max_per_agent: self.max_per_agent.unwrap_or(limits.max_per_agent),
                loop_limit: self.loop_limit.unwrap_or(limits.loop_limit),
                budget_tokens: self.budget_tokens.unwrap_or(limits.budget_tokens),
            };
        })?;
        cx.out.result(&reader::summary(&disk, name)?, format_args!("updated #{name}"))
    }
}
