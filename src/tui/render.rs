//! Turns names, text and markdown into lines of a given width.
//!
//! In this front end, to *render* is to make lines, and to *draw* is to put them on the frame.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use regex::Regex;

use super::destination::Destination;
use super::lines::{self, Lines, span};
use super::links::Hyperlinks;
use super::snapshot::{self, ChatSnapshot};
use super::style::{self, DECORATION, DIM};
use crate::markup::colour_of;
use crate::markup::markdown::{Page, Row};
use crate::ops::{AgentOverview, StatusRow};
use crate::protocol::ChannelName;

/// Longer markdown is cut, so that no frame takes long.
const MAX_MARKDOWN_BYTES: usize = 64 * 1024;

/// What a pane needs to render its content.
#[derive(Clone, Copy)]
pub struct RenderContext<'a> {
    pub snapshot: &'a ChatSnapshot,
    pub has_colour: bool,
    pub width: usize,
    pub links: &'a Hyperlinks,
    /// This alternates over time, and shifts the avatars of working members by one column.
    pub is_animation_shifted: bool,
}

/// The symbol and colour that stand for a member.
struct Avatar {
    glyph: char,
    style: anstyle::Style,
}

impl Avatar {
    fn of_agent(agent: &AgentOverview) -> Self {
        Self {
            glyph: agent.glyph,
            style: style::of_face(agent.named.agent.face),
        }
    }

    /// The avatar of anyone who is not a headless agent.
    fn of_name(name: &str) -> Self {
        if name.eq_ignore_ascii_case("human") {
            return Self {
                glyph: '○',
                style: anstyle::Style::new().bold(),
            };
        }
        Self {
            glyph: '◇',
            style: colour_of(name),
        }
    }
}

impl RenderContext<'_> {
    pub fn with_width(self, width: impl Into<usize>) -> Self {
        Self {
            width: width.into(),
            ..self
        }
    }

    pub fn narrowed_by(self, columns: usize) -> Self {
        self.with_width(self.width.saturating_sub(columns))
    }

    fn avatar(self, channel: Option<&ChannelName>, name: &str) -> Avatar {
        if let Some(channel) = channel
            && let Some(member) = self
                .snapshot
                .members(channel)
                .iter()
                .find(|member| member.handle.is(name))
            && let Some(agent) = self.snapshot.agent_of(member)
        {
            return Avatar::of_agent(agent);
        }
        Avatar::of_name(name)
    }

    /// The avatar and name of a channel's member.
    pub fn member_name(self, channel: &ChannelName, name: &str) -> Span<'static> {
        let Avatar { glyph, style } = self.avatar(Some(channel), name);
        span(format!("{glyph} {name}"), style::from_ansi(style))
    }

    /// A member's avatar and name. The avatar moves from side to side while the member works.
    pub fn animated_name(self, member: &Destination, status: &StatusRow) -> Span<'static> {
        let name = &status.name;
        let Avatar { glyph, style } = match self.snapshot.agent_at(member) {
            Some(agent) => Avatar::of_agent(agent),
            None => Avatar::of_name(name),
        };
        let text = if self.is_animation_shifted && snapshot::is_answering(status) {
            format!(" {glyph} {name}")
        } else {
            format!("{glyph}  {name}")
        };
        span(text, style::from_ansi(style))
    }

    /// Renders markdown. It is indented, so that no message body can pass for an author's line.
    pub fn markdown(
        self,
        channel: Option<&ChannelName>,
        body: &str,
        highlight: Option<&Regex>,
    ) -> Lines {
        let page = Page {
            has_colour: self.has_colour,
            tint: &|name| self.avatar(channel, name).style,
            channel: &self.snapshot.channel_dir(channel),
            highlight,
        };
        let (shown, cut_off) = body.split_at(body.floor_char_boundary(MAX_MARKDOWN_BYTES));
        let links = self.has_colour.then_some(self.links);

        let mut lines = lines::wrap(&page.render(shown), "  ", self.width, links);
        if !cut_off.is_empty() {
            lines.push(Line::styled("  … the commands print the rest", DIM));
        }
        lines
    }

    /// Wraps plain text, and starts each line with `indent`.
    pub fn wrap(self, indent: &str, text: &str, style: Style) -> Lines {
        lines::wrap(&Row::from_plain_text(text), indent, self.width, None)
            .into_iter()
            .map(|line| line.patch_style(style))
            .collect()
    }

    pub fn clip(self, spans: Vec<Span<'static>>) -> Line<'static> {
        lines::clip(spans, self.width)
    }

    /// Puts `right` at the right edge, and cuts `left` to make room for it.
    pub fn justify(self, left: Vec<Span<'static>>, right: Span<'static>) -> Line<'static> {
        let min_gap = usize::from(right.width() > 0);
        let mut line = self.narrowed_by(right.width() + min_gap).clip(left);
        let gap = self.width.saturating_sub(line.width() + right.width());
        line.push_span(" ".repeat(gap));
        line.push_span(right);
        line
    }

    /// A horizontal rule with a label in the middle.
    pub fn rule(self, label: Span<'static>, style: Style) -> Line<'static> {
        let room = self.width.saturating_sub(label.width() + 2);
        let left = Span::styled("─".repeat(room / 2), style);
        let right = Span::styled("─".repeat(room - room / 2), style);
        Line::from(vec![left, " ".into(), label, " ".into(), right]).style(DECORATION)
    }
}
