//! Gathers the state of a channel's members, for explaining what moves each task next.

use crate::board::MemberStates;
use crate::member_status::Availability;
use crate::ops::Context;
use crate::ops::session::survey::MemberSurvey;
use crate::protocol::Channel;
use crate::protocol::hold::Hold;
use crate::store::Home;
use crate::store::host::server_lock;

/// Asks the server, if the channel has a member that the server could wake.
pub fn ask_server(cx: &Context<'_>, channel: &Channel) -> MemberStates {
    let has_sessions = channel
        .members
        .iter()
        .any(|member| member.wakes().is_some());
    if has_sessions && let Ok(presence) = cx.server.presence() {
        let ledger = cx.ledger_or_empty();
        let survey = MemberSurvey::new(cx.home, &ledger, &presence);
        return from_survey(cx.home, &survey, channel);
    }
    without_server(cx.home)
}

/// Finds out only whether a server runs. Every member is taken to be idle.
pub fn without_server(home: &Home) -> MemberStates {
    MemberStates {
        // A sandbox may hide the server's files, so a server is assumed unless there is surely
        // none.
        is_served: server_lock::is_taken(home) != Ok(false),
        ..MemberStates::default()
    }
}

/// Works out each member's availability. A member whose records cannot be read needs a person.
pub fn from_survey(home: &Home, survey: &MemberSurvey<'_>, channel: &Channel) -> MemberStates {
    let mut states = without_server(home);
    states.held_requests = survey.held_requests(&channel.name);
    for member in &channel.members {
        let Some(session) = member.wakes() else {
            continue;
        };
        let availability = match survey.availability(channel, member) {
            Ok(availability) => availability,
            Err(error) => Availability::NeedsPerson(Hold::Damaged {
                reason: error.one_line(),
            }),
        };
        states.members.insert(member.handle.clone(), availability);
        if !survey.can_watch(session) {
            states.unwatched.insert(member.handle.clone());
        }
    }
    states
}
