//! An agent's own conversation, read from its transcript whoever is running the turn.

use ratatui::text::{Line, Span};

use crate::Result;
use crate::client::Client;
use crate::ops::{DraftTarget, OpenHistory, Recorded};
use crate::platform::clock;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::{Ending, ToolStatus, TurnStep};
use crate::protocol::{NamedAgent, text};
use crate::tui::composer::Composer;
use crate::tui::scroll::{Scroll, Window};
use crate::tui::style::{self, BAD, BOLD, Brush, DIM, GOOD, Lines, WARN, span};

/// How much of the transcript's end is loaded. Earlier turns are available in an export.
const HISTORY_BYTES: u64 = 2 * 1024 * 1024;

pub struct AgentPane {
    pub named: NamedAgent,
    pub composer: Composer,
    pub scroll: Scroll,
    steps: Vec<Recorded>,
    /// How many of the steps are recorded, and where those end. The others are still coming.
    recorded: (usize, Option<u64>),
}

impl AgentPane {
    pub fn open(client: &Client, named: NamedAgent) -> Self {
        let composer = Composer::new(
            client,
            DraftTarget::Agent(named.agent.id.clone()),
            &format!("Ask {}", named.name),
        );
        Self {
            named,
            composer,
            scroll: Scroll::default(),
            steps: Vec::new(),
            recorded: (0, None),
        }
    }

    pub fn reload(&mut self, client: &Client, named: NamedAgent, is_answering: bool) -> Result<()> {
        if (&named.agent.id, named.agent.conversation)
            != (&self.named.agent.id, self.named.agent.conversation)
        {
            (self.recorded, self.scroll) = Default::default();
        }
        self.named = named;
        self.steps.truncate(self.recorded.0);
        let history = client.call(OpenHistory {
            name: self.named.name.clone(),
            conversation: Some(self.named.agent.conversation),
        })?;
        let start = self
            .recorded
            .1
            .map_or_else(|| history.start_of_last(HISTORY_BYTES), Ok)?;
        let end = history.read(start, |recorded| {
            self.steps.push(recorded);
            Ok(())
        })?;
        self.recorded = (self.steps.len(), Some(end));
        if !is_answering {
            return Ok(());
        }
        history.read_live(|recorded| {
            match (
                self.steps[self.recorded.0..]
                    .last_mut()
                    .map(|last| &mut last.step),
                &recorded.step,
            ) {
                (Some(TurnStep::Text { text }), TurnStep::Text { text: more })
                | (Some(TurnStep::Thinking { text }), TurnStep::Thinking { text: more }) => {
                    *text += more;
                }
                _ => self.steps.push(recorded),
            }
            Ok(())
        })
    }

    pub fn window(&mut self, brush: Brush<'_>, height: usize) -> Window {
        let window = self.scroll.window(self.steps.len(), height, |at| {
            draw(brush, &self.named, &self.steps[at])
        });
        self.scroll.follow_if_at_end(self.steps.len());
        window
    }
}

/// Its provider, and whatever else has been chosen for it.
pub fn about(NamedAgent { agent, dir, .. }: &NamedAgent) -> Span<'static> {
    let chosen = [
        Some(agent.provider.to_string()),
        agent.model.as_ref().map(ToString::to_string),
        agent.thinking.map(|level| level.to_string()),
        agent.permissions.map(|policy| policy.to_string()),
        Some(style::folder(dir)),
    ];
    span(
        format!(
            "  {}",
            Vec::from_iter(chosen.into_iter().flatten()).join(" · ")
        ),
        DIM,
    )
}

fn draw(brush: Brush<'_>, named: &NamedAgent, Recorded { at, step, .. }: &Recorded) -> Lines {
    let language = Language::current();
    let aside = |text: String, style| brush.text("  ", &text, style);
    let asked = |text: Option<&String>| {
        let title = vec![
            span("○ asked", BOLD),
            span(format!("  {}", style::when(clock::local(*at))), DIM),
        ];
        let question = text.map(|text| {
            [
                vec![Line::default(), title.into()],
                brush.markdown(None, text, None),
            ]
            .concat()
        });
        [
            question.unwrap_or_default(),
            vec![
                Line::default(),
                style::badge(named.agent.face, &named.name).into(),
            ],
        ]
        .concat()
    };
    match step {
        TurnStep::Prompt { text } => asked(text.as_ref()),
        TurnStep::Steer { text } => asked(Some(text)),
        TurnStep::Text { text } => brush.markdown(None, text, None),
        TurnStep::Thinking { text } => aside(text::excerpt(text, 4000), DIM.italic()),
        TurnStep::ToolStart(tool) => aside(
            format!("▸ {} {} …", tool.kind, text::excerpt(&tool.target, 200)),
            GOOD,
        ),
        TurnStep::Tool(tool) => aside(
            format!("▸ {tool}"),
            if tool.status == ToolStatus::Completed {
                DIM
            } else {
                BAD
            },
        ),
        TurnStep::Permission(decision) => aside(language.decision(decision), DIM),
        TurnStep::Note(note) => aside(language.note(note), WARN),
        TurnStep::Result(result) if result.ending != Ending::Answered => {
            aside(language.cause(named.name.as_str(), &result.ending), BAD)
        }
        TurnStep::Result(_) | TurnStep::Asking(_) => Vec::new(),
    }
}
