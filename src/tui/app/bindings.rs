//! Chooses the key tables that apply to the focused part of the screen.

use super::App;
use crate::protocol::inbox::InboxKind;
use crate::tui::destination::Destination;
use crate::tui::focus::Focus;
use crate::tui::keys::{self, KeyTable};
use crate::tui::panes::{MainPane, SidePane};

impl App {
    /// Returns the tables that are particular to the focused part. Earlier tables win.
    pub fn local_bindings(&self) -> Vec<KeyTable> {
        match self.focus {
            Focus::Filter => vec![keys::FINDER],
            Focus::MainInput if matches!(self.main, MainPane::Search(_)) => {
                vec![keys::FINDER, keys::SEARCH]
            }
            Focus::MainInput | Focus::SideInput => vec![keys::COMPOSER],
            Focus::Sidebar => self.sidebar_bindings(),
            Focus::Side if matches!(self.side, Some(SidePane::Members(_))) => {
                vec![keys::MEMBER, keys::SESSION, keys::CHANNEL]
            }
            Focus::Side => vec![keys::MESSAGE, keys::CHANNEL],
            Focus::Main => self.main_pane_bindings(),
        }
    }

    fn sidebar_bindings(&self) -> Vec<KeyTable> {
        match &self.main {
            MainPane::Channel(_) => vec![keys::SIDEBAR, keys::CHANNEL],
            MainPane::Agent(_) => vec![keys::SIDEBAR, keys::SESSION, keys::AGENT],
            MainPane::Member(Destination::Session(_)) => vec![keys::SIDEBAR, keys::SESSION],
            MainPane::Search(search) if search.view.is_some() => vec![keys::SIDEBAR, keys::VIEW],
            _ => vec![keys::SIDEBAR],
        }
    }

    fn main_pane_bindings(&self) -> Vec<KeyTable> {
        match &self.main {
            MainPane::Channel(_) => vec![keys::MESSAGE, keys::CHANNEL],
            MainPane::Board(board) => board.bindings(),
            MainPane::Agent(_) => vec![keys::SESSION, keys::AGENT],
            MainPane::Member(_) if self.visible_terminal().is_some() => {
                vec![keys::TERMINAL, keys::SESSION]
            }
            MainPane::Member(Destination::Session(_)) => vec![keys::SESSION],
            MainPane::Inbox(_) | MainPane::Recap(_) => self.inbox_bindings(),
            MainPane::Stars(_) => vec![keys::STARS],
            MainPane::Engine(_) => vec![keys::ENGINE],
            MainPane::Welcome | MainPane::Search(_) | MainPane::Member(_) => Vec::new(),
        }
    }

    fn inbox_bindings(&self) -> Vec<KeyTable> {
        let Some(item) = self.selected_inbox_item() else {
            return vec![keys::INBOX];
        };
        match item.kind {
            InboxKind::Hold => vec![keys::INBOX, keys::HOLD],
            InboxKind::Mention | InboxKind::Reply => vec![keys::INBOX, keys::MENTION],
            InboxKind::Failure
            | InboxKind::Expired
            | InboxKind::Landing
            | InboxKind::Result
            | InboxKind::Unfinished => {
                vec![keys::INBOX, keys::DISMISSIBLE]
            }
            _ => vec![keys::INBOX],
        }
    }
}
