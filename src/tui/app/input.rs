//! Routes each key and paste to a dialog, a text field or a command.

use jiff::Timestamp;
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind};

use super::{App, Undo};
use crate::Result;
use crate::tui::command::ChatCommand;
use crate::tui::dialog::ChatEffect;
use crate::tui::field::Field;
use crate::tui::focus::Focus;
use crate::tui::panes::{MainPane, SidePane};
use crate::tui::picker::Picker;
use crate::tui::workers::BackgroundQuery;
use crate::tui::{help, keys};

impl App {
    pub(super) fn handle_input(&mut self, event: Event) {
        // The user is taken to have seen all that happened before their last input. Losing the
        // focus counts as input, since they were watching until then. Gaining the focus does not,
        // since they have yet to see what happened while they were away.
        if !matches!(event, Event::Resize(..) | Event::FocusGained) {
            self.away.last_input = Some(Timestamp::now());
        }

        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                self.flash = None;
                // A key shows that the user is here, whatever the terminal last reported.
                self.is_terminal_focused = true;
                self.handle_key(key);
            }
            Event::Paste(text) => {
                let pasted = self.paste(&text);
                self.or_show_error(pasted);
            }
            Event::Mouse(mouse) => self.handle_mouse(mouse),
            Event::FocusGained => self.is_terminal_focused = true,
            Event::FocusLost => self.is_terminal_focused = false,
            Event::Key(_) | Event::Resize(..) => {}
        }
    }

    fn handle_key(&mut self, key: KeyEvent) {
        let global_command = keys::find(&[keys::ALWAYS], key);

        if self
            .dialog
            .as_ref()
            .is_some_and(|dialog| dialog.is_tentative_help)
        {
            // Backspace takes back the `?` that opened the help.
            if key.code == KeyCode::Backspace {
                self.dialog = None;
                return;
            }
            // The user goes on typing, so the `?` that opened the help was text. It is typed now,
            // and this key follows it below.
            if matches!(key.code, KeyCode::Char(_)) && global_command.is_none() {
                self.dialog = None;
                self.type_key(KeyCode::Char('?').into());
            }
        }

        if let Some(dialog) = &mut self.dialog {
            // Over a dialog, Ctrl-C cancels the dialog and leaves the chat running.
            if global_command == Some(ChatCommand::Quit) {
                self.dialog = None;
            } else if let Some(next) = dialog.handle_key(key) {
                self.close_dialog(next);
            }
            return;
        }

        if self.offer_to_completions(key) {
            return;
        }
        match keys::find(&self.local_bindings(), key).or(global_command) {
            Some(command) => self.run_command(command),
            None if self.is_typing() => self.handle_key_in_field(key),
            None => {
                if let Some(command) = keys::find(&[keys::NOT_TYPING], key) {
                    self.run_command(command);
                }
            }
        }
    }

    fn handle_key_in_field(&mut self, key: KeyEvent) {
        let is_empty = self.focused_field().is_some_and(|field| field.is_empty());
        match key.code {
            KeyCode::Char('?') if is_empty => {
                let mut dialog = help::dialog();
                dialog.is_tentative_help = true;
                self.dialog = Some(dialog);
            }
            KeyCode::Up if is_empty => self.go_back(),
            _ => self.type_key(key),
        }
    }

    /// Closes the dialog, and takes the step that its answer has led to.
    pub(super) fn close_dialog(&mut self, next: ChatEffect) {
        if let Some(dialog) = self.dialog.take() {
            self.take_step(next, Undo::Dialog(dialog));
        }
    }

    /// Returns whether a composer's list of completions took the key.
    fn offer_to_completions(&mut self, key: KeyEvent) -> bool {
        if !matches!(self.focus, Focus::MainInput | Focus::SideInput) {
            return false;
        }
        let members = self.members().to_vec();
        self.composer()
            .is_some_and(|composer| composer.handle_completion_key(key, &members))
    }

    fn focused_field(&mut self) -> Option<&mut Field> {
        match self.focus {
            Focus::Filter => Some(&mut self.sidebar.filter),
            Focus::MainInput => self.main.field_mut(),
            Focus::SideInput => Some(&mut self.composer()?.field),
            Focus::Sidebar | Focus::Main | Focus::Side => None,
        }
    }

    fn type_key(&mut self, key: KeyEvent) {
        if let Some(field) = self.focused_field() {
            field.handle_key(key);
            self.after_edit();
        }
    }

    fn paste(&mut self, text: &str) -> Result<()> {
        if let Some(dialog) = &mut self.dialog {
            return dialog.paste(text);
        }

        // Pasted text is never a command, so it goes to the composer even if that lacks the focus.
        if !self.is_typing() && self.composer().is_some() {
            let is_in_thread =
                self.focus == Focus::Side && matches!(self.side, Some(SidePane::Thread(_)));
            self.focus = if is_in_thread {
                Focus::SideInput
            } else {
                Focus::MainInput
            };
        }
        let Some(field) = self.focused_field() else {
            return Ok(());
        };
        let pasted = field.paste(text);
        self.after_edit();
        pasted
    }

    /// Updates what depends on the text of the focused field.
    fn after_edit(&mut self) {
        if self.focus == Focus::Filter {
            // Refilling an empty list makes the sidebar select the best match for the new text.
            self.sidebar.list = Picker::default();
            self.sync_panes();
        } else if let MainPane::Search(search) = &mut self.main {
            if search.query.is_empty() {
                search.clear_results();
            } else {
                search.is_stale = true;
                let query = search.query.text();
                self.queue_query(BackgroundQuery::Search(query));
            }
        } else if let Some(composer) = self.composer() {
            composer.reset_completions();
        }
    }
}
