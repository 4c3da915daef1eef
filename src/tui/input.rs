//! Keys, pastes and the mouse: each goes to a dialog, a field, or a command.

use jiff::Timestamp;
use ratatui::crossterm::event::{
    Event, KeyCode, KeyEvent, KeyEventKind, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::layout::Position;

use super::app::App;
use super::command::ChatCommand;
use super::composer::Field;
use super::destination::Destination;
use super::dialog::{Dialog, DialogStep};
use super::keys::{self, Table};
use super::panes::{Focus, Main, Side};
use super::scroll::Picker;
use super::workers::BackgroundQuery;
use crate::protocol::Member;
use crate::protocol::inbox::InboxKind;

const WHEEL_LINES: isize = 3;

impl App {
    pub fn is_typing(&self) -> bool {
        matches!(
            self.focus,
            Focus::Filter | Focus::MainInput | Focus::SideInput
        )
    }

    /// The keys that are particular to where the focus is.
    pub fn tables(&self) -> Vec<Table> {
        let tables: &[Table] = match (self.focus, &self.main, &self.side) {
            (Focus::Filter, ..) => &[keys::FINDER],
            (Focus::MainInput, Main::Search(_), _) => &[keys::FINDER, keys::SEARCH],
            (Focus::MainInput | Focus::SideInput, ..) => &[keys::COMPOSER],
            (Focus::Sidebar, Main::Channel(_), _) => &[keys::SIDEBAR, keys::CHANNEL],
            (Focus::Sidebar, Main::Agent(_), _) => &[keys::SIDEBAR, keys::SESSION, keys::AGENT],
            (Focus::Sidebar, Main::Member(Destination::Session(_)), _) => {
                &[keys::SIDEBAR, keys::SESSION]
            }
            (Focus::Sidebar, Main::Search(search), _) if search.view.is_some() => {
                &[keys::SIDEBAR, keys::VIEW]
            }
            (Focus::Sidebar, ..) => &[keys::SIDEBAR],
            (Focus::Side, _, Some(Side::Members(_))) => {
                &[keys::MEMBER, keys::SESSION, keys::CHANNEL]
            }
            (Focus::Side, ..) | (_, Main::Channel(_), _) => &[keys::MESSAGE, keys::CHANNEL],
            (_, Main::Board(board), _) => return board.keys(),
            (_, Main::Agent(_), _) => &[keys::SESSION, keys::AGENT],
            (_, Main::Member(_), _) if self.terminal().is_some() => {
                &[keys::TERMINAL, keys::SESSION]
            }
            (_, Main::Member(Destination::Session(_)), _) => &[keys::SESSION],
            (_, Main::Inbox(_) | Main::Recap(_), _) => match self.item().map(|item| item.kind) {
                Some(InboxKind::Hold) => &[keys::INBOX, keys::HOLD],
                Some(InboxKind::Mention | InboxKind::Reply) => &[keys::INBOX, keys::CALL],
                Some(
                    InboxKind::Failure
                    | InboxKind::Expired
                    | InboxKind::Result
                    | InboxKind::Unfinished,
                ) => &[keys::INBOX, keys::FAILURE],
                _ => &[keys::INBOX],
            },
            (_, Main::Stars(_), _) => &[keys::STARS],
            (_, Main::Engine(_), _) => &[keys::ENGINE],
            (_, Main::Welcome | Main::Search(_) | Main::Member(_), _) => &[],
        };
        tables.into()
    }

    pub fn mentionable(&self) -> Vec<Member> {
        self.main
            .channel()
            .map(|name| self.snapshot.members(name).to_vec())
            .unwrap_or_default()
    }

    pub fn input(&mut self, event: Event) {
        // Coming back is not yet a look at what has happened, but leaving is the end of one.
        if !matches!(event, Event::Resize(..) | Event::FocusGained) {
            self.away.last_input = Some(Timestamp::now());
        }
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                (self.flash, self.is_watched) = (None, true);
                self.key(key);
            }
            Event::Paste(text) => self.paste(&text),
            Event::Mouse(mouse) => self.mouse(mouse),
            Event::FocusGained | Event::FocusLost => self.is_watched = event == Event::FocusGained,
            Event::Key(_) | Event::Resize(..) => {}
        }
    }

    fn tell_dialog(&mut self, tell: impl FnOnce(&mut Dialog) -> Option<DialogStep>) {
        if let Some(next) = self.dialog.as_mut().and_then(tell) {
            let from = self.dialog.take();
            self.go_on(next, from);
        }
    }

    fn key(&mut self, key: KeyEvent) {
        let anywhere = keys::find(&[keys::ALWAYS], key);
        if matches!(key.code, KeyCode::Char(_))
            && anywhere.is_none()
            && self.dialog.take_if(|it| it.is_tentative).is_some()
        {
            self.edit(|field| field.key(KeyCode::Char('?').into()));
        }
        if key.code == KeyCode::Backspace && self.dialog.take_if(|it| it.is_tentative).is_some() {
            return;
        }
        if self.dialog.is_some() {
            return self.tell_dialog(|dialog| {
                if anywhere == Some(ChatCommand::Quit) {
                    Some(DialogStep::Nothing)
                } else {
                    dialog.key(key)
                }
            });
        }
        if self.is_typing() && self.complete(key) {
            return;
        }
        let is_blank = self.field().is_some_and(|field| field.is_empty());
        let otherwise = match key.code {
            _ if !self.is_typing() => keys::find(&[keys::NOT_TYPING], key),
            KeyCode::Char('?') if is_blank => {
                self.obey(ChatCommand::Help);
                return self
                    .dialog
                    .iter_mut()
                    .for_each(|dialog| dialog.is_tentative = true);
            }
            KeyCode::Up if is_blank => Some(ChatCommand::Back),
            _ => None,
        };
        match keys::find(&self.tables(), key).or(anywhere).or(otherwise) {
            Some(command) => self.obey(command),
            None => self.edit(|field| field.key(key)),
        }
    }

    fn field(&mut self) -> Option<&mut Field> {
        match (self.focus, matches!(self.main, Main::Search(_))) {
            (Focus::Filter, _) => Some(&mut self.sidebar.filter),
            (Focus::MainInput, true) => {
                if let Main::Search(search) = &mut self.main {
                    Some(&mut search.query)
                } else {
                    None
                }
            }
            (Focus::MainInput | Focus::SideInput, _) => {
                self.composer().map(|composer| &mut composer.field)
            }
            _ => None,
        }
    }

    fn edit(&mut self, change: impl FnOnce(&mut Field)) {
        let Some(field) = self.field() else { return };
        change(field);
        match (self.focus, &mut self.main) {
            (Focus::Filter, _) => {
                self.sidebar.list = Picker::default();
                self.fill();
            }
            (_, Main::Search(search)) if search.query.is_empty() => {
                (search.hits, search.pattern, search.problem) = Default::default();
            }
            (_, Main::Search(search)) => {
                search.is_stale = true;
                let _ = self
                    .workers
                    .lookups
                    .send(BackgroundQuery::Search(search.query.text()));
            }
            _ => self
                .composer()
                .into_iter()
                .for_each(|composer| (composer.choice, composer.is_declined) = (0, false)),
        }
    }

    /// Whether the list of completions took the key.
    fn complete(&mut self, key: KeyEvent) -> bool {
        let members = self.mentionable();
        let is_filter = self.focus == Focus::Filter;
        let Some(composer) = self.composer().filter(|_| !is_filter) else {
            return false;
        };
        let Some((names, chosen)) = composer.completions(&members) else {
            return false;
        };
        match key.code {
            KeyCode::Up | KeyCode::BackTab => composer.choice -= 1,
            KeyCode::Down => composer.choice += 1,
            KeyCode::Esc => composer.is_declined = true,
            KeyCode::Enter
                if Field::is_line_break(key) || composer.is_typed_in_full(&names[chosen]) =>
            {
                return false;
            }
            KeyCode::Tab | KeyCode::Enter => composer.complete(&names[chosen]),
            _ => return false,
        }
        true
    }

    fn paste(&mut self, text: &str) {
        let mut pasted = Ok(());
        if let Some(dialog) = &mut self.dialog {
            pasted = dialog.paste(text)
        } else {
            if !self.is_typing() && self.composer().is_some() {
                let is_in_thread =
                    self.focus == Focus::Side && matches!(self.side, Some(Side::Thread(_)));
                self.focus = if is_in_thread {
                    Focus::SideInput
                } else {
                    Focus::MainInput
                };
            }
            self.edit(|field| pasted = field.paste(text));
        }
        self.attempt(pasted);
    }

    fn mouse(
        &mut self,
        MouseEvent {
            kind, column, row, ..
        }: MouseEvent,
    ) {
        let spot = Position::new(column, row);
        let up = match kind {
            MouseEventKind::ScrollUp => 1,
            MouseEventKind::ScrollDown => -1,
            MouseEventKind::Down(MouseButton::Left) => 0,
            _ => return,
        };
        if let Some(dialog) = &mut self.dialog {
            return if up == 0 {
                self.tell_dialog(|dialog| dialog.click(spot));
            } else {
                dialog.step(-up);
            };
        }
        let region = self
            .regions
            .iter()
            .rfind(|region| region.area.contains(spot));
        let Some((focus, item)) = region.map(|region| (region.focus, region.item)) else {
            return;
        };
        match self.scroll_of(focus).filter(|_| up != 0) {
            Some(scroll) => scroll.lines_up += up * WHEEL_LINES,
            None => self.click(focus, item),
        }
    }

    /// A second click on an item opens it.
    fn click(&mut self, focus: Focus, item: Option<usize>) {
        let had_focus = std::mem::replace(&mut self.focus, focus) == focus;
        match (focus, item) {
            (Focus::Sidebar, Some(at)) => self
                .sidebar
                .list
                .keys
                .get(at)
                .cloned()
                .into_iter()
                .for_each(|place: Destination| self.enter(place)),
            (_, Some(at)) if had_focus && self.selection() == Some(at) => {
                self.obey(ChatCommand::Open);
            }
            (_, Some(at)) => self.select(at),
            (_, None) => {}
        }
    }
}
