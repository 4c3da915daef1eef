//! Arguments and output that the agent verbs share.

use std::fmt::Display;

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::Speaker;
use crate::cli::args::{OfAgent, text};
use crate::cli::complete;
use crate::cli::context::Context;
use crate::ops::agents::{self, Choices};
use crate::ops::history;
use crate::ops::identity::require_operator;
use crate::protocol::agent::{Face, Policy, ProviderName, Role, Thinking};
use crate::protocol::{Line, NamedAgent};
use crate::store::Transcript;

#[derive(Debug, clap::Args)]
#[group(id = "choices")]
pub struct ChoiceArgs {
    /// The agent program; see ta providers
    #[arg(long, add = ArgValueCandidates::new(complete::providers))]
    provider: Option<ProviderName>,

    /// One of ta models, or default
    #[arg(long)]
    model: Option<Line>,

    /// How hard it thinks; the provider's nearest level is used
    #[arg(long, value_name = "LEVEL", value_parser = levels())]
    thinking: Option<Level>,

    /// What it is for; added to its system prompt
    #[arg(long, value_name = "TEXT", value_parser = text::<Role>)]
    role: Option<Role>,

    /// How its permission requests are answered [default: the provider's setting, else edits]
    #[arg(long, value_name = "POLICY")]
    permissions: Option<Policy>,

    /// Its glyph and colour, from 1 to 16 [default: an unused one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).try_map(Face::try_from))]
    face: Option<Face>,
}

/// `None` is the provider's default.
#[derive(Clone, Copy, Debug)]
struct Level(Option<Thinking>);

fn levels() -> impl TypedValueParser<Value = Level> {
    let levels = Thinking::value_variants().iter().filter_map(ValueEnum::to_possible_value);
    PossibleValuesParser::new(levels.chain(["default".into()]))
        .map(|name| Level(Thinking::from_str(&name, false).ok()))
}

impl ChoiceArgs {
    pub fn choices(self, cx: &Context) -> Result<Choices> {
        let Self { provider, model, thinking, role, permissions, face } = self;
        if permissions.is_some() {
            require_operator(
                &Speaker::default().identity(&cx.home()?)?,
                "permissions cannot be chosen",
            )?;
        }
        let model = model
            .map(|model| Some(model).filter(|model| !matches!(model.as_str(), "" | "default")));
        let thinking = thinking.map(|Level(level)| level);
        Ok(Choices { provider, model, thinking, permissions, role, face })
    }
}

#[derive(Debug, clap::Args)]
pub struct OfConversation {
    #[command(flatten)]
    agent: OfAgent,

    /// An earlier conversation, counted from 1; restart and move each begin one
    #[arg(long, value_name = "N")]
    conversation: Option<u32>,
}

impl OfConversation {
    pub fn find(&self, cx: &Context) -> Result<(NamedAgent, Option<Transcript>)> {
        history::conversation(&cx.home()?, &self.agent.name, self.conversation)
    }
}

/// Prints the agent as JSON, or else `line`.
pub fn report(cx: &mut Context, named: NamedAgent, line: impl Display) -> Result<()> {
    cx.out.result(&agents::overview(&cx.home()?, named)?, line)
}

/// Prints a new agent's name, which a script may not know yet.
pub fn introduce(cx: &mut Context, named: NamedAgent) -> Result<()> {
    let (name, provider, dir) = (named.name.clone(), &named.agent.provider, named.dir.display());
    let hint = format!("{name} runs {provider} in {dir}. Talk to it: ta agent chat {name}");
    report(cx, named, name)?;
    cx.out.flush()?;
    cx.out.hint_if_terminal(&hint);
    Ok(())
}

/// Its face and name, in its colour.
pub fn badge(cx: &Context, named: &NamedAgent) -> String {
    let style = anstyle::Ansi256Color(named.agent.face.colour()).on_default().bold();
    cx.out.painter.paint(style, format!("{} {}", named.agent.face.glyph(), named.name)).to_string()
}
