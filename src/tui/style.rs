//! Styles, faces and the fitting of text. No background is ever set, so any theme will do.

use std::path::Path;

use anstyle::Effects;
use jiff::Timestamp;
use jiff::civil::DateTime;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::destination::Destination;
use super::links::Hyperlinks;
use super::snapshot::{self, ChatSnapshot};
use crate::markup::colour_of;
use crate::markup::markdown::{Page, Row};
use crate::ops::StatusRow;
use crate::platform::clock;
use crate::protocol::agent::Face;
use crate::protocol::agent::spending::Spent;
use crate::protocol::session::presence::MemberState;
use crate::protocol::session::queue::QueueState;
use crate::protocol::team::task::TaskState;
use crate::protocol::{ChannelName, text, time};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dim();
pub const ACCENT: Style = Style::new().fg(Color::Indexed(33));
pub const GOOD: Style = Style::new().fg(Color::Indexed(35));
pub const WARN: Style = Style::new().fg(Color::Indexed(172));
pub const BAD: Style = Style::new().fg(Color::Indexed(167));
/// Marks a line that comes with an item and is no part of it. It is never drawn.
pub const ASIDE: Style = Style::new().remove_modifier(Modifier::RAPID_BLINK);

/// Past this a text is cut, so that no frame takes long.
const MAX_SHOWN_BYTES: usize = 64 * 1024;

pub type Lines = Vec<Line<'static>>;

/// Any text, on one line.
pub fn span(text: impl ToString, style: Style) -> Span<'static> {
    let inert = text::inert(&text.to_string()).replace(['\n', '\t'], " ");
    Span::styled(inert, style)
}

pub fn convert(style: anstyle::Style) -> Style {
    let colour = style.get_fg_color().and_then(|colour| match colour {
        anstyle::Color::Ansi(named) => {
            Some(Color::Indexed(anstyle::Ansi256Color::from_ansi(named).0))
        }
        anstyle::Color::Ansi256(code) => Some(Color::Indexed(code.0)),
        anstyle::Color::Rgb(_) => None,
    });
    let pairs = [
        (Effects::BOLD, Modifier::BOLD),
        (Effects::DIMMED, Modifier::DIM),
        (Effects::ITALIC, Modifier::ITALIC),
        (Effects::UNDERLINE, Modifier::UNDERLINED),
        (Effects::INVERT, Modifier::REVERSED),
        (Effects::STRIKETHROUGH, Modifier::CROSSED_OUT),
    ];
    let held = pairs
        .into_iter()
        .filter(|(effect, _)| style.get_effects().contains(*effect));
    held.fold(
        Style {
            fg: colour,
            ..PLAIN
        },
        |style, (_, modifier)| style.add_modifier(modifier),
    )
}

pub fn of_state(state: QueueState) -> Style {
    match state {
        QueueState::Ready | QueueState::Busy => GOOD,
        QueueState::Paused | QueueState::Held | QueueState::Booting | QueueState::Retrying => WARN,
        QueueState::Offline | QueueState::SendFailed | QueueState::Stuck => BAD,
        QueueState::EmptyCapture | QueueState::Unobservable => DIM,
    }
}

pub fn of_doing(doing: MemberState) -> Style {
    match doing {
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

/// A title, to follow a name. It is empty if there is none.
pub fn title(title: &crate::protocol::Line) -> Span<'static> {
    span(
        if title.is_empty() {
            String::new()
        } else {
            format!(" {title}")
        },
        PLAIN,
    )
}

/// Dollars, or else tokens, in a few columns. A `+` says that some of it is unknown.
pub fn spending(
    Spent {
        tokens,
        cost,
        tokens_partial,
        cost_partial,
    }: &Spent,
) -> String {
    let more = |is_partial: &bool| if *is_partial { "+" } else { "" };
    match (cost.filter(|usd| usd.0 > 0), tokens.unwrap_or(0)) {
        (Some(usd), _) => format!("${:.2}{}", f64::from(usd).max(0.01), more(cost_partial)),
        (None, 0) => String::new(),
        (None, count @ ..1000) => format!("{count}{} tok", more(tokens_partial)),
        (None, count @ ..1_000_000) => format!("{}k{} tok", count / 1000, more(tokens_partial)),
        (None, count) => format!("{:.1}M{} tok", count as f64 / 1e6, more(tokens_partial)),
    }
}

/// How long ago something was, to the minute, so that a still screen stays still.
pub fn age(at: Timestamp) -> String {
    match at.duration_until(Timestamp::now()) {
        length if length.as_mins() < 1 => "now".into(),
        length if length.as_mins() == 1 => "1 min".into(),
        length => time::rough(length.unsigned_abs()),
    }
}

/// Pads or cuts spans to a width.
pub fn cell(spans: Vec<Span<'static>>, width: usize) -> Vec<Span<'static>> {
    let mut line = clip(spans, width);
    line.push_span(" ".repeat(width.saturating_sub(line.width())));
    line.spans
}

fn tint(face: Face) -> anstyle::Style {
    anstyle::Ansi256Color(face.colour()).on_default().bold()
}

pub fn badge(face: Face, name: impl std::fmt::Display) -> Span<'static> {
    span(format!("{} {name}", face.glyph()), convert(tint(face)))
}

/// What is needed to draw the inside of a pane.
#[derive(Clone, Copy)]
pub struct Brush<'a> {
    pub snapshot: &'a ChatSnapshot,
    pub has_colour: bool,
    pub width: usize,
    pub links: &'a Hyperlinks,
    /// It alternates while anyone is working.
    pub is_offbeat: bool,
}

impl Brush<'_> {
    fn face(self, channel: Option<&ChannelName>, name: &str) -> (char, anstyle::Style) {
        let member = channel
            .into_iter()
            .flat_map(|channel| self.snapshot.members(channel))
            .find(|m| m.handle.is(name));
        match member.and_then(|member| self.snapshot.agent_of(member)) {
            Some(agent) => (agent.glyph, tint(agent.named.agent.face)),
            None if name.eq_ignore_ascii_case("human") => ('○', anstyle::Style::new().bold()),
            None => ('◇', colour_of(name)),
        }
    }

    pub fn name(self, channel: &ChannelName, name: &str) -> Span<'static> {
        let (glyph, style) = self.face(Some(channel), name);
        span(format!("{glyph} {name}"), convert(style))
    }

    /// A member's face and name. The face sways while the member works.
    pub fn portrait(self, place: &Destination, row: &StatusRow) -> Span<'static> {
        let (glyph, style) = match place.session().and_then(|name| self.snapshot.agent(name)) {
            Some(agent) => (agent.glyph, tint(agent.named.agent.face)),
            None => self.face(None, &row.name),
        };
        let sways = self.is_offbeat && snapshot::is_answering(row);
        let face = if sways {
            format!(" {glyph}")
        } else {
            format!("{glyph} ")
        };
        span(format!("{face} {}", row.name), convert(style))
    }

    /// Renders markdown indented, so that no body can pass for an author's line.
    pub fn markdown(
        self,
        channel: Option<&ChannelName>,
        body: &str,
        highlight: Option<&regex::Regex>,
    ) -> Lines {
        let tint = |name: &str| self.face(channel, name).1;
        let channel = &self.snapshot.folder_of(channel);
        let page = Page {
            has_colour: self.has_colour,
            tint: &tint,
            channel,
            highlight,
        };
        let (shown, rest) = body.split_at(body.floor_char_boundary(MAX_SHOWN_BYTES));
        let mut lines = wrap(
            &page.render(shown),
            "  ",
            self.width,
            self.has_colour.then_some(self.links),
        );
        lines.extend(
            (!rest.is_empty()).then(|| Line::styled("  … the commands print the rest", DIM)),
        );
        lines
    }

    pub fn text(self, indent: &str, text: &str, style: Style) -> Lines {
        let lines = wrap(
            &Row::all_of(text, anstyle::Style::new()),
            indent,
            self.width,
            None,
        );
        lines
            .into_iter()
            .map(|line| line.patch_style(style))
            .collect()
    }

    /// `right` goes to the right edge, and `left` is cut to make room for it.
    pub fn spread(self, left: Vec<Span<'static>>, right: Span<'static>) -> Line<'static> {
        let room = self
            .width
            .saturating_sub(right.width() + usize::from(right.width() > 0));
        let mut line = clip(left, room);
        line.push_span(" ".repeat(self.width.saturating_sub(line.width() + right.width())));
        line.push_span(right);
        line
    }

    pub fn rule(self, label: Span<'static>, style: Style) -> Line<'static> {
        let room = self.width.saturating_sub(label.width() + 2);
        let [left, right] =
            [room / 2, room - room / 2].map(|count| Span::styled("─".repeat(count), style));
        Line::from(vec![left, " ".into(), label, " ".into(), right]).style(ASIDE)
    }
}

pub fn clip(spans: Vec<Span<'static>>, width: usize) -> Line<'static> {
    if spans.iter().map(Span::width).sum::<usize>() <= width {
        return spans.into();
    }
    let mut line = Line::default();
    let mut room = width.saturating_sub(1);
    for Span { content, style } in spans {
        let mut fits = |cluster: &&str| {
            room.checked_sub(cluster.width())
                .map(|left| room = left)
                .is_some()
        };
        let kept: String = content.graphemes(true).take_while(&mut fits).collect();
        if kept.len() < content.len() {
            line.push_span(Span::styled(kept + "…", style));
            break;
        }
        line.push_span(Span::styled(kept, style));
    }
    line
}

/// Breaks after a space or a wide character, and inside a word only if that fills a line.
fn wrap(rows: &[Row], indent: &str, width: usize, links: Option<&Hyperlinks>) -> Lines {
    let mut lines = Vec::new();
    for Row {
        margin,
        hanging,
        pieces,
    } in rows
    {
        let clusters = pieces.iter().flat_map(|piece| {
            let spaced = |cluster| if cluster == "\t" { "    " } else { cluster };
            let style = convert(piece.style);
            let style = links
                .zip(piece.link.as_ref())
                .map_or(style, |(all, url)| all.mark(style, url));
            piece
                .text
                .graphemes(true)
                .map(move |cluster| (spaced(cluster), style))
        });
        let (clusters, mut margin): (Vec<_>, _) = (clusters.collect(), margin);
        let mut rest = &clusters[..];
        loop {
            // Deep nesting must leave room for the text.
            let lead: String = indent
                .chars()
                .chain(margin.chars())
                .take(width / 2)
                .collect();
            let (taken, left) = rest.split_at(fitting(rest, width - lead.width().min(width)));
            let runs = taken.chunk_by(|a, b| a.1 == b.1);
            let spans = runs.map(|run| {
                Span::styled(
                    run.iter().map(|(text, _)| *text).collect::<String>(),
                    run[0].1,
                )
            });
            lines.push([Span::styled(lead, DIM)].into_iter().chain(spans).collect());
            (rest, margin) = (left, hanging);
            if rest.is_empty() {
                break;
            }
        }
    }
    lines
}

fn fitting(clusters: &[(&str, Style)], room: usize) -> usize {
    let mut used = 0;
    let mut last_break = None;
    for (at, (text, _)) in clusters.iter().enumerate() {
        used += text.width();
        if used > room {
            return if *text == " " {
                at + 1
            } else {
                last_break.unwrap_or(at.max(1))
            };
        }
        if *text == " " || text.width() > 1 {
            last_break = Some(at + 1);
        }
    }
    clusters.len()
}

/// The time if it is today, and else the day.
pub fn when(at: DateTime) -> String {
    at.strftime(if at.date() == clock::local_time().date() {
        "%H:%M"
    } else {
        "%-d %b"
    })
    .to_string()
}

pub fn folder(path: &Path) -> String {
    let inside =
        std::env::home_dir().and_then(|home| Some(path.strip_prefix(home).ok()?.to_owned()));
    inside
        .map_or(path.to_owned(), |rest| {
            Path::new("~").join(rest).components().collect()
        })
        .display()
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapping_keeps_every_character_within_the_width() {
        let text = "one two 日本語のテキスト 👩‍👩‍👧 averyveryverylongword\tend";
        for width in 6..30 {
            let lines = wrap(&Row::all_of(text, anstyle::Style::new()), "", width, None);
            let shown: Vec<String> = lines.iter().map(ToString::to_string).collect();
            assert!(
                shown.iter().all(|line| line.trim_end().width() <= width),
                "{shown:?}"
            );
            assert_eq!(shown.concat(), text.replace('\t', "    "));
        }
    }
}
