use crate::Result;
use crate::cli::args::{ChannelArg, text};
use crate::cli::invocation::Invocation;
use crate::ops::{RuleChanges, SetChannel};
use crate::protocol::channel::limits::Usd;
use crate::protocol::{Line, Routing};

/// Change a channel's title, goal, routing or limits
///
/// 0 turns any limit off. A limit holds work, and desk channels continue lets it go on.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Args {
    #[command(flatten)]
    channel: ChannelArg,

    /// A title in any script, which is shown beside its name; '' removes it
    #[arg(long, group = "change", value_name = "TEXT", value_parser = text::<Line>)]
    title: Option<Line>,

    /// What the channel is for
    #[arg(long, group = "change", value_name = "TEXT", value_parser = text::<Line>)]
    goal: Option<Line>,

    /// Who receives a message that mentions nobody
    #[arg(long, group = "change", value_enum)]
    routing: Option<Routing>,

    /// Under lead routing, how often agents may relay one message [default: 3]
    #[arg(long, group = "change", value_name = "N")]
    max_hops: Option<u32>,

    /// Under lead routing, how many answers one message may yield [default: 8]
    #[arg(long, group = "change", value_name = "N")]
    max_answers: Option<u32>,

    /// Under lead routing, how many answers to one message may come from one agent [default: 2]
    #[arg(long, group = "change", value_name = "N")]
    max_per_agent: Option<u32>,

    /// How many wake-ups one round may have [default: 30]
    #[arg(long, group = "change", value_name = "N")]
    loop_limit: Option<u32>,

    /// How many tokens headless agents may use here in a day [default: 0]
    #[arg(long, group = "change", value_name = "N")]
    budget_tokens: Option<u64>,

    /// How many US dollars headless agents may spend here in a day [default: 0]
    #[arg(long, group = "change", value_name = "AMOUNT", value_parser = text::<Usd>)]
    budget_usd: Option<Usd>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let rules = RuleChanges {
            routing: self.routing,
            max_hops: self.max_hops,
            max_answers: self.max_answers,
            max_per_agent: self.max_per_agent,
            loop_limit: self.loop_limit,
            budget_tokens: self.budget_tokens,
            budget_usd: self.budget_usd,
        };
        let summary = cx.call(SetChannel {
            channel: self.channel.name,
            title: self.title,
            goal: self.goal,
            rules,
        })?;
        cx.out
            .result(&summary, format_args!("updated #{}", summary.channel))
    }
}
