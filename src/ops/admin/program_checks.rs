//! Checks whether desk still understands the programs of its sessions.
//!
//! desk reads usage and errors from records that a program keeps for itself, and any release of
//! that program may change them.

use crate::environment::Environment;
use crate::ops::session::guard;
use crate::programs::{self, Facts, records};
use crate::protocol::{Session, Via};
use crate::store::{Home, RunFiles, Transcript};
use crate::transport::Registered;
use crate::{Error, Result};

/// Returns `None` if there is nothing to say of the session's program.
pub async fn examine(home: &Home, session: &Session) -> Option<Result<String>> {
    let program = programs::of_type(&session.kind)?;
    let facts = program.facts();
    let untested = untested_version(home, session, &facts);

    let transport = Registered::new(home.clone());
    let mut current = transport.current_records(session, program).await;
    current.retain(|record| records::is_unreadable(program, record));
    let Some(record) = current.first() else {
        return untested.map(Ok);
    };
    let mut problem = format!(
        "desk cannot read the record {}, so it sees no usage or outage of this session",
        record.display()
    );
    if let Some(untested) = untested {
        problem += &format!("; {untested}");
    }
    let hint = format!("upgrade desk, or use an older {}", facts.title);
    Some(Err(Error::failed(problem).hint(hint)))
}

fn untested_version(home: &Home, session: &Session, facts: &Facts) -> Option<String> {
    let route = facts.route?;
    let (version, tested) = match &session.via {
        Via::Acp(agent) => {
            let transcript = Transcript::find(home, &agent.id, agent.conversation).ok()??;
            let version = transcript.summary().ok()?.session?.version?;
            (version, route.tested_headless)
        }
        _ => (
            terminal_version(home, session, facts)?,
            route.tested_terminal,
        ),
    };
    if version == tested {
        return None;
    }
    Some(format!(
        "{} {version} is untested; desk is tested with {tested}",
        facts.title
    ))
}

/// The version that was started, if that is on record, or else the one that is installed.
fn terminal_version(home: &Home, session: &Session, facts: &Facts) -> Option<String> {
    let files = RunFiles::open(home, &session.name).ok()?;
    if let Some(version) = files.read(guard::VERSION_FILE) {
        return Some(version);
    }
    let env = Environment::current(home);
    let program = env.find_program(facts.commands.first()?, "/".as_ref())?;
    Some(guard::version_of(&program, &env))
}
