//! Creating an agent.

use std::path::PathBuf;

use super::choices::Choices;
use super::providers;
use crate::fs::ids;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::session::find;
use crate::protocol::agent::{Agent, Face, Role};
use crate::protocol::{Handle, Line, NamedAgent, SessionName};
use crate::store::Home;
use crate::{Error, Result};

const NAMES: [&str; 24] = [
    "alder", "birch", "cedar", "dahlia", "elm", "fern", "ginkgo", "hazel", "iris", "juniper",
    "kelp", "larch", "maple", "nettle", "olive", "poppy", "quince", "rowan", "sage", "thyme",
    "umber", "violet", "willow", "yarrow",
];

/// Agents and sessions share one namespace, and an agent's name must give it a handle.
pub(crate) fn check_name(
    home: &Home,
    name: &SessionName,
    own: Option<&SessionName>,
) -> Result<Handle> {
    let handle = Handle::slug(name.as_str()).filter(|handle| {
        !handle.is_reserved()
            && *handle != Handle::ta()
            && !name.resembles(&SessionName::assistant())
    });
    let handle = handle.ok_or_else(|| {
        Error::refused(format!(
            "{name} cannot be an agent's name: it is reserved, or gives no handle"
        ))
        .hint("start it with an ASCII letter; its --title may be in any script")
    })?;
    find::refuse_lookalike(home, name, true, own)?;
    Ok(handle)
}

fn unused_name(home: &Home) -> Result<SessionName> {
    let taken = home.session_names()?;
    let numbered = (2..).flat_map(|number| NAMES.map(|name| format!("{name}-{number}")));
    let mut names = NAMES
        .map(String::from)
        .into_iter()
        .chain(numbered)
        .filter_map(|name| name.parse().ok());
    let free = names.find(|name| !taken.iter().any(|taken| taken.resembles(name)));
    free.ok_or_else(|| Error::failed("no name is free"))
}

pub(crate) enum Naming {
    /// With no name, an unused one is picked.
    Chosen(Option<SessionName>),
    Assistant,
}

/// `prepare` runs before anyone can see the agent.
pub(crate) fn create_with(
    home: &Home,
    naming: Naming,
    dir: PathBuf,
    choices: &Choices,
    prepare: impl FnOnce(&NamedAgent) -> Result<()>,
) -> Result<NamedAgent> {
    let dir = find::folder(&dir)?;
    let provider = choices
        .provider
        .clone()
        .map_or_else(|| providers::default(home), Ok)?;
    providers::require(home, &provider)?;
    let _lock = home.lock_sessions()?;
    let (stem, name) = match naming {
        Naming::Assistant => (Handle::ta(), SessionName::assistant()),
        Naming::Chosen(name) => {
            let name = name.map_or_else(|| unused_name(home), Ok)?;
            (check_name(home, &name, None)?, name)
        }
    };
    let id = format!("{stem}-{}", &ids::hex(1)?[..8]).parse()?;
    let worn: Vec<Face> = home
        .agents()?
        .iter()
        .map(|named| named.agent.face)
        .collect();
    let face = Face::least_used(&worn);
    let role = Role::default();
    let mut agent = Agent {
        id,
        provider,
        model: None,
        thinking: None,
        permissions: None,
        role,
        face,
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
    /// With none, an unused one is picked.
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
        create_with(
            cx.home,
            Naming::Chosen(self.name),
            self.dir,
            &self.choices,
            |_| Ok(()),
        )
    }
}
