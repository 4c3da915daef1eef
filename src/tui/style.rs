//! The chat's colours and text styles. No background is ever set, so any theme will do.

use anstyle::Effects;
use ratatui::style::{Color, Modifier, Style};

use crate::protocol::agent::Face;
use crate::protocol::session::presence::MemberState;
use crate::protocol::session::queue::QueueState;
use crate::protocol::team::task::TaskState;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dim();
pub const ACCENT: Style = Style::new().fg(Color::Indexed(33));
pub const GOOD: Style = Style::new().fg(Color::Indexed(35));
pub const WARN: Style = Style::new().fg(Color::Indexed(172));
pub const BAD: Style = Style::new().fg(Color::Indexed(167));

/// Tags a line, such as a heading, that is rendered with an item but is not selected with it. The
/// style itself has no visible effect.
pub const DECORATION: Style = Style::new().remove_modifier(Modifier::RAPID_BLINK);

const MODIFIERS: [(Effects, Modifier); 6] = [
    (Effects::BOLD, Modifier::BOLD),
    (Effects::DIMMED, Modifier::DIM),
    (Effects::ITALIC, Modifier::ITALIC),
    (Effects::UNDERLINE, Modifier::UNDERLINED),
    (Effects::INVERT, Modifier::REVERSED),
    (Effects::STRIKETHROUGH, Modifier::CROSSED_OUT),
];

/// Converts a style from the kind that `markup` uses to ratatui's.
pub fn from_ansi(ansi: anstyle::Style) -> Style {
    let mut style = PLAIN;
    style.fg = ansi.get_fg_color().and_then(indexed_colour);
    for (effect, modifier) in MODIFIERS {
        if ansi.get_effects().contains(effect) {
            style = style.add_modifier(modifier);
        }
    }
    style
}

fn indexed_colour(colour: anstyle::Color) -> Option<Color> {
    let code = match colour {
        anstyle::Color::Ansi(named) => anstyle::Ansi256Color::from_ansi(named),
        anstyle::Color::Ansi256(code) => code,
        anstyle::Color::Rgb(_) => return None,
    };
    Some(Color::Indexed(code.0))
}

pub fn of_face(face: Face) -> anstyle::Style {
    anstyle::Ansi256Color(face.colour()).on_default().bold()
}

pub fn of_queue(state: QueueState) -> Style {
    match state {
        QueueState::Ready | QueueState::Busy => GOOD,
        QueueState::Paused | QueueState::Held | QueueState::Booting | QueueState::Retrying => WARN,
        QueueState::Offline | QueueState::SendFailed | QueueState::Stuck => BAD,
        QueueState::EmptyCapture | QueueState::Unobservable => DIM,
    }
}

pub fn of_member(state: MemberState) -> Style {
    match state {
        MemberState::Working => GOOD,
        MemberState::NeedsYou => BAD.bold(),
        MemberState::Paused | MemberState::Held => WARN,
        MemberState::Idle | MemberState::Offline => DIM,
    }
}

pub fn of_task(state: TaskState) -> Style {
    match state {
        TaskState::Review => WARN,
        TaskState::Blocked => BAD,
        TaskState::Landing => ACCENT,
        TaskState::Working => GOOD,
        TaskState::Open => PLAIN,
        TaskState::Done | TaskState::Cancelled => DIM,
    }
}
