//! An agent's own conversation. It is read from the transcript, whoever is running the turn.

use jiff::Timestamp;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::Result;
use crate::client::Client;
use crate::ops::{DraftTarget, History, OpenHistory, Recorded};
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::{Ending, ToolStatus, TurnStep};
use crate::protocol::{NamedAgent, text};
use crate::tui::canvas::{self, Canvas, subtitle_span};
use crate::tui::composer::Composer;
use crate::tui::destination::Destination;
use crate::tui::focus::Focus;
use crate::tui::format;
use crate::tui::lines::{Lines, span};
use crate::tui::render::RenderContext;
use crate::tui::scroll::Scroll;
use crate::tui::style::{self, BAD, BOLD, DIM, GOOD, WARN};

/// How much of the transcript's end is loaded. Earlier turns are available in an export.
const HISTORY_BYTES: u64 = 2 * 1024 * 1024;

const MAX_THINKING_CHARS: usize = 4000;
const MAX_TOOL_TARGET_CHARS: usize = 200;

pub struct AgentPane {
    pub named: NamedAgent,
    pub composer: Composer,
    pub scroll: Scroll,
    /// The steps from the transcript, followed by the live steps of a turn that is running.
    steps: Vec<Recorded>,
    /// How many of `steps` are from the transcript.
    transcript_steps: usize,
    /// Where to go on reading the transcript. It is `None` until the first read.
    transcript_offset: Option<u64>,
}

impl AgentPane {
    pub fn open(client: &Client, named: NamedAgent) -> Self {
        let draft_target = DraftTarget::Agent(named.agent.id.clone());
        let placeholder = format!("Ask {}", named.name);
        Self {
            named,
            composer: Composer::new(client, draft_target, &placeholder),
            scroll: Scroll::at_end(),
            steps: Vec::new(),
            transcript_steps: 0,
            transcript_offset: None,
        }
    }

    /// Reads what the transcript has gained, and then the live steps if a turn is running. After a
    /// restart the agent has a new conversation, which is read afresh.
    pub fn reload(&mut self, client: &Client, named: NamedAgent, is_answering: bool) -> Result<()> {
        let is_same_conversation = named.agent.id == self.named.agent.id
            && named.agent.conversation == self.named.agent.conversation;
        if !is_same_conversation {
            self.transcript_steps = 0;
            self.transcript_offset = None;
            self.scroll = Scroll::at_end();
        }
        self.named = named;
        // The live steps are dropped. They are read again below, from the transcript if their turn
        // has ended.
        self.steps.truncate(self.transcript_steps);

        let history = client.call(OpenHistory {
            name: self.named.name.clone(),
            conversation: Some(self.named.agent.conversation),
        })?;
        self.read_transcript(&history)?;
        if is_answering {
            history.read_live(|recorded| {
                self.push_live_step(recorded);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn read_transcript(&mut self, history: &History) -> Result<()> {
        let start = match self.transcript_offset {
            Some(offset) => offset,
            None => history.start_of_last(HISTORY_BYTES)?,
        };
        let end = history.read(start, |recorded| {
            self.steps.push(recorded);
            Ok(())
        })?;
        self.transcript_steps = self.steps.len();
        self.transcript_offset = Some(end);
        Ok(())
    }

    /// Live text comes in chunks, which are joined into one step.
    fn push_live_step(&mut self, recorded: Recorded) {
        let live_steps = &mut self.steps[self.transcript_steps..];
        let previous = live_steps.last_mut().map(|last| &mut last.step);
        match (previous, &recorded.step) {
            (Some(TurnStep::Text { text }), TurnStep::Text { text: more })
            | (Some(TurnStep::Thinking { text }), TurnStep::Thinking { text: more }) => {
                *text += more;
            }
            _ => self.steps.push(recorded),
        }
    }

    pub fn draw(&mut self, canvas: &mut Canvas<'_, '_>, area: Rect) {
        let area = self.draw_heading(canvas, area);
        let [steps_area, composer_area] = canvas::split_for_composer(area, &self.composer.field);

        let cx = canvas.content_context(area);
        let count = self.steps.len();
        let lines = self
            .scroll
            .visible_lines(count, steps_area.height.into(), |index| {
                render_step(cx, &self.named, &self.steps[index])
            });
        self.scroll.follow_if_at_end(count);
        canvas.draw_items_at_bottom(steps_area, Focus::Main, lines, |_| None);

        let note = if self.scroll.is_following_end() {
            None
        } else {
            Some(span(" ↓ more below ", WARN))
        };
        canvas.draw_field(composer_area, Focus::MainInput, &self.composer.field, note);
    }

    fn draw_heading(&self, canvas: &mut Canvas<'_, '_>, area: Rect) -> Rect {
        let named = &self.named;
        let mut name = format::badge(named.agent.face, &named.name);
        let mut state = Span::default();
        let destination = Destination::Agent(named.name.clone());
        if let Some(status) = canvas.cx.snapshot.status(&destination) {
            name = canvas.cx.animated_name(&destination, status);
            state = span(
                status.condition.state,
                style::of_member(status.condition.state),
            );
        }

        let left = vec![
            name,
            format::title_suffix(&named.agent.title),
            subtitle_span(&describe_settings(named)),
        ];
        canvas.draw_heading(area, left, state)
    }
}

/// Lists the agent's provider, each setting that has been chosen for it, and its folder.
fn describe_settings(named: &NamedAgent) -> String {
    let agent = &named.agent;
    let mut settings = vec![agent.provider.to_string()];
    settings.extend(agent.model.as_ref().map(ToString::to_string));
    settings.extend(agent.thinking.map(|level| level.to_string()));
    settings.extend(agent.permissions.map(|policy| policy.to_string()));
    settings.push(format::folder(&named.dir));
    settings.join(" · ")
}

fn render_step(cx: RenderContext<'_>, named: &NamedAgent, recorded: &Recorded) -> Lines {
    let language = Language::current();
    match &recorded.step {
        TurnStep::Prompt { text } => render_prompt(cx, named, recorded.at, text.as_deref()),
        TurnStep::Steer { text } => render_prompt(cx, named, recorded.at, Some(text)),
        TurnStep::Text { text } => cx.markdown(None, text, None),
        TurnStep::Thinking { text } => {
            cx.wrap("  ", &text::excerpt(text, MAX_THINKING_CHARS), DIM.italic())
        }
        TurnStep::ToolStart(tool) => {
            let target = text::excerpt(&tool.target, MAX_TOOL_TARGET_CHARS);
            cx.wrap("  ", &format!("▸ {} {target} …", tool.kind), GOOD)
        }
        TurnStep::Tool(tool) => {
            let style = if tool.status == ToolStatus::Completed {
                DIM
            } else {
                BAD
            };
            cx.wrap("  ", &format!("▸ {tool}"), style)
        }
        TurnStep::Permission(decision) => cx.wrap("  ", &language.decision(decision), DIM),
        TurnStep::Note(note) => cx.wrap("  ", &language.note(note), WARN),
        TurnStep::Result(result) if result.ending != Ending::Answered => cx.wrap(
            "  ",
            &language.cause(named.name.as_str(), &result.ending),
            BAD,
        ),
        TurnStep::Result(_) | TurnStep::Asking(_) => Vec::new(),
    }
}

/// Renders a prompt and the header of its answer. A turn that the agent started has no prompt.
fn render_prompt(
    cx: RenderContext<'_>,
    named: &NamedAgent,
    at: Timestamp,
    prompt: Option<&str>,
) -> Lines {
    let mut lines = Vec::new();
    if let Some(prompt) = prompt {
        lines.push(Line::default());
        lines.push(Line::from(vec![
            span("○ asked", BOLD),
            subtitle_span(&format::time_or_date(at)),
        ]));
        lines.extend(cx.markdown(None, prompt, None));
    }
    lines.push(Line::default());
    lines.push(format::badge(named.agent.face, &named.name).into());
    lines
}
