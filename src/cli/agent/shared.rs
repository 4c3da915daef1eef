//! Arguments and output that the agent verbs share.

use std::fmt::Display;
use std::path::PathBuf;

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::{AgentArg, text};
use crate::cli::invocation::Invocation;
use crate::cli::{complete, output};
use crate::ops::{Choices, History, OpenHistory, ShowAgent};
use crate::protocol::agent::rule::Rule;
use crate::protocol::agent::variables::Variable;
use crate::protocol::agent::{Face, Policy, ProviderName, Role, Thinking};
use crate::protocol::{Line, NamedAgent};

#[derive(Debug, clap::Args)]
#[group(id = "choices")]
pub struct ChoiceArgs {
    /// The program that runs the agent; see ta providers
    #[arg(long, add = ArgValueCandidates::new(complete::providers))]
    provider: Option<ProviderName>,

    /// The model: one that ta models lists, or default
    #[arg(long)]
    model: Option<Line>,

    /// How hard the agent thinks; the provider's nearest level is used
    #[arg(long, value_name = "LEVEL", value_parser = thinking_parser())]
    thinking: Option<ThinkingChoice>,

    /// The agent's role, which is added to its system prompt
    #[arg(long, value_name = "TEXT", value_parser = text::<Role>)]
    role: Option<Role>,

    /// How the agent's permission requests are answered [default: the provider's setting, else
    /// edits]
    #[arg(long, value_name = "POLICY")]
    permissions: Option<Policy>,

    /// A title in any script, which is shown beside the agent's name; '' removes it
    #[arg(long, value_name = "TEXT", value_parser = text::<Line>)]
    title: Option<Line>,

    /// The agent's symbol and colour, from 1 to 16 [default: an unused one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).try_map(Face::try_from))]
    face: Option<Face>,

    /// Run the hooks and MCP servers of the agent's folder, even if the provider does not trust the
    /// folder yet
    #[arg(long)]
    trust: bool,

    /// Undo --trust
    #[arg(long, conflicts_with = "trust")]
    no_trust: bool,

    /// Let the agent run this command without asking, such as 'npm test'; a final * allows any
    /// arguments. May be repeated
    #[arg(long, value_name = "COMMAND", value_parser = text::<Rule>)]
    allow: Vec<Rule>,

    /// Remove an --allow rule, written as ta agent show prints it
    #[arg(long, value_name = "RULE", value_parser = text::<Rule>)]
    disallow: Vec<Rule>,

    /// Set an environment variable for the agent; it is stored in the home. May be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<Variable>,

    /// Remove a variable that was set with --env
    #[arg(long, value_name = "NAME")]
    unset_env: Vec<String>,

    /// Load the agent's environment variables from this file, which is read for each turn and never
    /// copied
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,

    /// Undo --env-file
    #[arg(long, conflicts_with = "env_file")]
    no_env_file: bool,
}

/// A value of `--thinking`. `None` is the provider's default.
#[derive(Clone, Copy, Debug)]
struct ThinkingChoice(Option<Thinking>);

fn thinking_parser() -> impl TypedValueParser<Value = ThinkingChoice> {
    let levels = Thinking::value_variants()
        .iter()
        .filter_map(ValueEnum::to_possible_value);
    PossibleValuesParser::new(levels.chain(["default".into()])).map(|name| {
        // "default" is the one value that is no level, so it becomes `None`.
        let ignore_case = false;
        ThinkingChoice(Thinking::from_str(&name, ignore_case).ok())
    })
}

impl From<ChoiceArgs> for Choices {
    fn from(args: ChoiceArgs) -> Self {
        // `None` leaves a setting as it is, and `Some(None)` clears it.
        let model = match args.model {
            Some(model) if matches!(model.as_str(), "" | "default") => Some(None),
            model => model.map(Some),
        };
        let trusted = if args.no_trust {
            Some(false)
        } else {
            args.trust.then_some(true)
        };
        let env_file = if args.no_env_file {
            Some(None)
        } else {
            args.env_file.map(Some)
        };
        Self {
            provider: args.provider,
            model,
            thinking: args.thinking.map(|ThinkingChoice(level)| level),
            permissions: args.permissions,
            role: args.role,
            face: args.face,
            title: args.title,
            trusted,
            allow: args.allow,
            disallow: args.disallow,
            env: args.env,
            unset_env: args.unset_env,
            env_file,
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct ConversationArgs {
    #[command(flatten)]
    agent: AgentArg,

    /// The number of an earlier conversation, counted from 1; restart and move each start a new one
    #[arg(long, value_name = "N")]
    conversation: Option<u32>,
}

impl ConversationArgs {
    pub fn open(self, cx: &Invocation) -> Result<History> {
        cx.call(OpenHistory {
            name: self.agent.name,
            conversation: self.conversation,
        })
    }
}

/// Prints the agent as JSON, or else `line`.
pub fn print_result(cx: &mut Invocation, named: NamedAgent, line: impl Display) -> Result<()> {
    let details = cx.call(ShowAgent(named.name))?;
    cx.out.result(&details.overview, line)
}

/// Prints a new agent's name, which desk may have chosen, so that a script can capture it. A
/// warning about an untrusted folder, and a hint on what to do next, go to stderr.
pub fn print_new_agent(cx: &mut Invocation, named: NamedAgent) -> Result<()> {
    let name = named.name.clone();
    let provider = &named.agent.provider;
    let dir = named.dir.display();
    let hint = format!("{name} runs {provider} in {dir}. Talk to it: ta agent chat {name}");
    if let Some(warning) = cx.call(ShowAgent(name.clone()))?.trust_warning {
        output::warning(&warning);
    }
    print_result(cx, named, name)?;
    cx.out.flush()?;
    cx.out.hint_if_terminal(&hint);
    Ok(())
}

/// Returns the agent's symbol and name, in the agent's colour.
pub fn badge(cx: &Invocation, named: &NamedAgent) -> String {
    let style = anstyle::Ansi256Color(named.agent.face.colour())
        .on_default()
        .bold();
    cx.out.painter.paint(style, badge_text(named)).to_string()
}

pub fn badge_text(named: &NamedAgent) -> String {
    let agent = &named.agent;
    let badge = format!("{} {} {}", agent.face.glyph(), named.name, agent.title);
    badge.trim_end().into()
}

/// A setting as text, or `default` if it is left to the provider.
pub fn or_default(setting: Option<impl Display>) -> String {
    match setting {
        Some(value) => value.to_string(),
        None => "default".into(),
    }
}
