//! Arguments and output that the agent verbs share.

use std::fmt::Display;
use std::path::PathBuf;

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::{OfAgent, Speaker, text};
use crate::cli::context::Context;
use crate::cli::{complete, output};
use crate::ops::agent::create::{self, Choices};
use crate::ops::agent::{fork, providers};
use crate::ops::identity::require_operator;
use crate::protocol::agent::{Face, Policy, ProviderName, Role, Thinking};
use crate::protocol::rule::Rule;
use crate::protocol::variables::Variable;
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

    /// Let its folder's own hooks and MCP servers run, even if the provider does not trust it yet
    #[arg(long)]
    trust: bool,

    /// Take --trust back
    #[arg(long, conflicts_with = "trust")]
    no_trust: bool,

    /// Run this command without asking, such as 'npm test'; a last * allows any arguments. May be repeated
    #[arg(long, value_name = "COMMAND", value_parser = text::<Rule>)]
    allow: Vec<Rule>,

    /// Remove a rule, as show prints it
    #[arg(long, value_name = "RULE", value_parser = text::<Rule>)]
    disallow: Vec<Rule>,

    /// Give it a variable of its own, which is stored in the home. May be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<Variable>,

    /// Remove a variable that --env gave it
    #[arg(long, value_name = "NAME")]
    unset_env: Vec<String>,

    /// Give it the variables in this file, which is read for each turn and never copied
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,

    /// Take --env-file back
    #[arg(long, conflicts_with = "env_file")]
    no_env_file: bool,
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
        let is_named = |model: &Line| !matches!(model.as_str(), "" | "default");
        let choices = Choices {
            provider: self.provider,
            model: self.model.map(|model| Some(model).filter(is_named)),
            thinking: self.thinking.map(|Level(level)| level),
            permissions: self.permissions,
            role: self.role,
            face: self.face,
            trusted: (self.trust || self.no_trust).then_some(self.trust),
            allow: self.allow,
            disallow: self.disallow,
            env: self.env,
            unset_env: self.unset_env,
            env_file: self.env_file.map(Some).or(self.no_env_file.then_some(None)),
        };
        if choices.need_operator() {
            let identity = Speaker::default().identity(&cx.home()?)?;
            require_operator(&identity, "trust, variables and permissions cannot be chosen")?;
        }
        Ok(choices)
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
        fork::conversation(&cx.home()?, &self.agent.name, self.conversation)
    }
}

/// Prints the agent as JSON, or else `line`.
pub fn report(cx: &mut Context, named: NamedAgent, line: impl Display) -> Result<()> {
    cx.out.result(&create::overview(&cx.home()?, named)?, line)
}

/// Prints a new agent's name, which a script may not know yet.
pub fn introduce(cx: &mut Context, named: NamedAgent) -> Result<()> {
    let (name, provider, dir) = (named.name.clone(), &named.agent.provider, named.dir.display());
    let hint = format!("{name} runs {provider} in {dir}. Talk to it: ta agent chat {name}");
    if let Some(warning) = providers::distrust(&cx.home()?, &named)? {
        output::warning(&warning);
    }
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
