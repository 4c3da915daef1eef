//! The notes that a job leaves in its channel.

use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::rule::Rule;
use crate::protocol::agent::turn::{Decision, Permit, TurnResult};
use crate::protocol::{Handle, NamedAgent, SessionName, text};

const MAX_QUOTED_CHARS: usize = 2000;

/// Indents the text, which makes it a code block whatever it holds.
fn as_code(target: &str) -> String {
    let shown: String = text::inert(target).chars().take(MAX_QUOTED_CHARS).collect();
    let cut = if target.chars().count() > MAX_QUOTED_CHARS {
        "\n\nThat is only its start; `ta permit` shows all."
    } else {
        ""
    };
    format!("    {}{cut}", shown.replace('\n', "\n    "))
}

pub fn permit_note(handle: &Handle, permit: &Permit) -> String {
    let Permit {
        id, kind, target, ..
    } = permit;
    let target = as_code(target);
    format!(
        "@human @{handle} asks for permission to {kind}:\n\n{target}\n\nAllow it with `ta permit {id}`, or add `--always` or `--deny`."
    )
}

pub fn denial_note(handle: &Handle, decision: &Decision) -> String {
    format!(
        "A request of @{handle} was {}",
        Language::current().decision(decision)
    )
}

/// The question with which a task waits, after a request of its holder's has expired.
pub fn unanswered_note(handle: &Handle, named: &NamedAgent, decision: &Decision) -> String {
    let Decision { kind, target, .. } = decision;
    let name = text::shell_word(named.name.as_str());
    let grant = match Rule::remembering(*kind, target) {
        Ok(rule) => format!(
            " To allow it for good, first run `ta agent set {name} --allow {}`.",
            text::shell_word(rule.as_str())
        ),
        Err(_) => String::new(),
    };
    format!(
        "Nobody answered the request of `{handle}` for permission to {kind}:\n\n{}\n\nThe task goes on once you reply here, and has spent no attempt.{grant}",
        as_code(target)
    )
}

pub fn retry_note(handle: &Handle) -> String {
    format!(
        "A try of @{handle} at this was cut off, and may have done part of the work. It is asked again."
    )
}

pub fn stalled_note(handle: &Handle, named: &NamedAgent, tool: &str, seconds: u64) -> String {
    let tool = as_code(tool);
    let name = text::shell_word(named.name.as_str());
    format!(
        "@human one tool call of @{handle} has been running for {seconds} s:\n\n{tool}\n\nTo end the turn: `ta agent stop {name}`"
    )
}

pub fn lost_result_note(handle: &Handle, name: &SessionName) -> String {
    let export = format!("ta agent export {}", text::shell_word(name.as_str()));
    format!("A background task of @{handle} has ended, here or elsewhere. See `{export}`.")
}

pub fn failure_note(handle: &Handle, name: &SessionName, result: &TurnResult) -> String {
    let error = Language::current().error(name.as_str(), &result.ending);
    let mut note = format!(
        "No answer from @{handle}: {}",
        error.map(|error| error.one_line()).unwrap_or_default()
    );
    if !result.answer.is_empty() {
        note += &format!(
            "\n\nIt had said:\n\n> {}",
            result.answer.replace('\n', "\n> ")
        );
    }
    note
}
