//! Creating an agent.

use std::path::PathBuf;

use super::choices::Choices;
use super::providers;
use crate::fs::ids;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::session::find::{self, NameFor};
use crate::protocol::agent::{Agent, Face, Role};
use crate::protocol::{Handle, Line, NamedAgent, SessionName};
use crate::store::Home;
use crate::{Error, Result};

/// An agent's id is its first handle, and this many random hex digits.
const ID_SUFFIX_DIGITS: usize = 8;

const NAMES: [&str; 24] = [
    "alder", "birch", "cedar", "dahlia", "elm", "fern", "ginkgo", "hazel", "iris", "juniper",
    "kelp", "larch", "maple", "nettle", "olive", "poppy", "quince", "rowan", "sage", "thyme",
    "umber", "violet", "willow", "yarrow",
];

/// Checks a name for an agent, and returns the handle that it gives. Agents and sessions share one
/// namespace. `own` is the agent's present name, which does not count as taken.
pub(crate) fn check_name(
    home: &Home,
    name: &SessionName,
    own: Option<&SessionName>,
) -> Result<Handle> {
    let Some(handle) = Handle::slug(name.as_str()) else {
        let message = format!("{name} cannot be an agent's name: it gives no handle");
        return Err(Error::usage(message)
            .hint("start it with an ASCII letter; its --title may be in any script"));
    };
    if is_reserved(name, &handle) {
        let message = format!("{name} cannot be an agent's name: it is reserved");
        return Err(Error::refused(message).hint("choose another"));
    }
    find::refuse_lookalike(home, name, NameFor::Agent, own)?;
    Ok(handle)
}

fn is_reserved(name: &SessionName, handle: &Handle) -> bool {
    handle.is_reserved() || *handle == Handle::ta() || name.resembles(&SessionName::assistant())
}

/// Picks the first free name of `alder`, `birch`, …, `alder-2`, `birch-2`, and so on.
fn unused_name(home: &Home) -> Result<SessionName> {
    let taken = home.session_names()?;
    let mut round = 1;
    loop {
        for word in NAMES {
            let name: SessionName = if round == 1 {
                word.parse()?
            } else {
                format!("{word}-{round}").parse()?
            };
            if !taken.iter().any(|taken| taken.resembles(&name)) {
                return Ok(name);
            }
        }
        round += 1;
    }
}

pub(crate) enum Naming {
    /// With no name, an unused one is picked.
    Chosen(Option<SessionName>),
    Assistant,
}

pub(super) fn create(
    home: &Home,
    naming: Naming,
    dir: PathBuf,
    choices: &Choices,
) -> Result<NamedAgent> {
    create_with(home, naming, dir, choices, |_| Ok(()))
}

/// Creates an agent. `prepare` runs before anyone else can see it.
pub(crate) fn create_with(
    home: &Home,
    naming: Naming,
    dir: PathBuf,
    choices: &Choices,
    prepare: impl FnOnce(&NamedAgent) -> Result<()>,
) -> Result<NamedAgent> {
    let dir = find::folder(&dir)?;
    let provider = providers::chosen_or_default(home, choices.provider.as_ref())?;
    providers::require(home, &provider)?;

    let _lock = home.lock_sessions()?;
    let name = match &naming {
        Naming::Assistant => SessionName::assistant(),
        Naming::Chosen(Some(name)) => name.clone(),
        Naming::Chosen(None) => unused_name(home)?,
    };
    let handle = match naming {
        Naming::Assistant => Handle::ta(),
        Naming::Chosen(_) => check_name(home, &name, None)?,
    };
    let id = format!("{handle}-{}", &ids::hex(1)?[..ID_SUFFIX_DIGITS]).parse()?;
    let others = home.agents()?;
    let faces_in_use: Vec<Face> = others.iter().map(|other| other.agent.face).collect();

    let mut agent = Agent {
        id,
        provider,
        model: None,
        thinking: None,
        permissions: None,
        role: Role::default(),
        face: Face::least_used(&faces_in_use),
        title: Line::default(),
        conversation: 1,
        trusted: false,
        allow: Vec::new(),
        env_file: None,
    };
    choices.apply(home, &mut agent)?;

    let named = NamedAgent { name, dir, agent };
    prepare(&named)?;
    home.save_session(&named.clone().into())?;
    Ok(named)
}

pub struct CreateAgent {
    /// With no name, an unused one is picked.
    pub name: Option<SessionName>,
    pub dir: PathBuf,
    pub choices: Choices,
}

impl Operation for CreateAgent {
    type Reply = NamedAgent;

    fn needs_operator(&self, _: &Context<'_>) -> Result<Option<&'static str>> {
        Ok(self.choices.needs_operator())
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        create(cx.home, Naming::Chosen(self.name), self.dir, &self.choices)
    }
}
