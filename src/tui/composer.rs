//! The field in which a message is written. It saves a draft, and completes mentions.

use ratatui::crossterm::event::{KeyCode, KeyEvent};

use super::field::{self, Field};
use crate::client::Client;
use crate::ops::{DraftTarget, LoadDraft, SaveDraft};
use crate::protocol::Member;

/// Text that has left a composer, and goes back into it if it cannot be delivered.
pub struct UnsentText {
    pub to: DraftTarget,
    pub text: String,
}

/// The names that can complete a partial mention. There is at least one.
pub struct MentionCompletions {
    pub names: Vec<String>,
    pub selected: usize,
}

/// Saves its text as a draft when it is dropped.
pub struct Composer {
    pub field: Field,
    pub to: DraftTarget,
    /// How far the user has moved through the completions. It wraps around the list.
    completion_offset: isize,
    /// The user has closed the completions, and has not edited the text since.
    are_completions_closed: bool,
    client: Client,
    saved_draft: String,
}

impl Composer {
    pub fn new(client: &Client, to: DraftTarget, placeholder: &str) -> Self {
        let draft = client.call(LoadDraft(to.clone()));
        let saved_draft = client.or_report(draft).unwrap_or_default();
        Self {
            field: Field::new(&saved_draft, placeholder),
            to,
            completion_offset: 0,
            are_completions_closed: false,
            client: client.clone(),
            saved_draft,
        }
    }

    /// Returns the completions to show, if any. Agents come first.
    pub fn completions(&self, members: &[Member]) -> Option<MentionCompletions> {
        if self.are_completions_closed || members.is_empty() {
            return None;
        }
        let typed = self.field.partial_mention()?;

        let mut members: Vec<&Member> = members.iter().collect();
        members.sort_by_key(|member| !member.is_agent());
        let mut names: Vec<String> = members
            .iter()
            .map(|member| member.handle.to_string())
            .collect();
        // `@channel` mentions every member.
        names.push("channel".into());
        names.retain(|name| name.to_ascii_lowercase().starts_with(&typed));
        if names.is_empty() {
            return None;
        }

        let selected = self.completion_offset.rem_euclid(names.len().cast_signed());
        Some(MentionCompletions {
            names,
            selected: selected.cast_unsigned(),
        })
    }

    /// Offers a key to the list of completions. Returns whether the list took it.
    pub fn handle_completion_key(&mut self, key: KeyEvent, members: &[Member]) -> bool {
        let Some(completions) = self.completions(members) else {
            return false;
        };
        let name = &completions.names[completions.selected];
        match key.code {
            KeyCode::Up | KeyCode::BackTab => self.completion_offset -= 1,
            KeyCode::Down => self.completion_offset += 1,
            KeyCode::Esc => self.are_completions_closed = true,
            KeyCode::Tab => self.field.complete_mention(name),
            // Enter completes a partial name. Once the name is whole, Enter sends the message.
            KeyCode::Enter if field::is_submit(key) && !self.is_typed_in_full(name) => {
                self.field.complete_mention(name);
            }
            _ => return false,
        }
        true
    }

    fn is_typed_in_full(&self, name: &str) -> bool {
        self.field
            .partial_mention()
            .is_some_and(|typed| typed.eq_ignore_ascii_case(name))
    }

    pub fn reset_completions(&mut self) {
        self.completion_offset = 0;
        self.are_completions_closed = false;
    }

    pub fn save_draft(&mut self) {
        let text = self.field.text();
        if text == self.saved_draft {
            return;
        }
        let saved = self.client.call(SaveDraft {
            to: self.to.clone(),
            text: text.clone(),
        });
        if self.client.or_report(saved).is_some() {
            self.saved_draft = text;
        }
    }
}

impl Drop for Composer {
    fn drop(&mut self) {
        self.save_draft();
    }
}
