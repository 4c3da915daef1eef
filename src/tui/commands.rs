//! What a command does, given where the focus is.

use super::app::{App, Undo};
use super::command::{Action, ChatCommand, TerminalRequest};
use super::destination::Destination;
use super::dialog::{Dialog, DialogStep};
use super::panes::{Focus, Main, Side};
use super::scroll::{Picker, Scroll};
use super::style::{DIM, PLAIN, WARN, span};
use super::{actions, help, keys};
use crate::ops::{AgentState, DraftTarget, Spot};
use crate::protocol::agent::turn::Ask;
use crate::protocol::api::wire::Post;
use crate::protocol::{Conversation, NamedAgent};
use crate::{Error, Result};

/// A list, whatever it lists.
trait List {
    fn at(&self) -> usize;
    fn go_to(&mut self, at: usize);
    fn scroll(&mut self) -> &mut Scroll;
}

impl<K: PartialEq> List for Picker<K> {
    fn at(&self) -> usize {
        self.at
    }

    fn go_to(&mut self, at: usize) {
        self.choose(at);
    }

    fn scroll(&mut self) -> &mut Scroll {
        &mut self.scroll
    }
}

impl App {
    fn list(&mut self, focus: Focus) -> Option<&mut dyn List> {
        match (focus, &mut self.main, &mut self.side) {
            (Focus::Sidebar | Focus::Filter, ..) => Some(&mut self.sidebar.list),
            (Focus::Side, _, Some(Side::Members(list))) => Some(list),
            (Focus::Side | Focus::SideInput, ..) => None,
            (_, Main::Board(board), _) => board.page.is_none().then_some(&mut board.list),
            (_, Main::Recap(pane), _) => Some(&mut pane.list),
            (_, Main::Stars(list), _) => Some(list),
            (_, Main::Inbox(inbox), _) => Some(&mut inbox.list),
            (_, Main::Search(search), _) => Some(&mut search.hits),
            (_, Main::Engine(list), _) => Some(list),
            _ => None,
        }
    }

    pub fn scroll_of(&mut self, focus: Focus) -> Option<&mut Scroll> {
        if self.list(focus).is_some() {
            return self.list(focus).map(List::scroll);
        }
        match (focus, &mut self.main, &mut self.side) {
            (Focus::Side | Focus::SideInput, _, Some(Side::Thread(feed)))
            | (_, Main::Channel(feed), _) => Some(&mut feed.scroll),
            (_, Main::Agent(talk), _) => Some(&mut talk.scroll),
            (_, main, _) => main.page().map(|page| &mut page.scroll),
        }
    }

    pub fn selection(&mut self) -> Option<usize> {
        self.list(self.focus)
            .map(|list| list.at())
            .or_else(|| self.feed()?.selected_at())
    }

    pub fn select(&mut self, at: usize) {
        match self.list(self.focus) {
            Some(list) => list.go_to(at),
            None => self.feed().into_iter().for_each(|feed| feed.select(at)),
        }
        if let Some(place) = self
            .sidebar
            .list
            .chosen()
            .filter(|_| self.focus == Focus::Sidebar)
        {
            self.visit(place.clone());
        }
    }

    pub fn obey(&mut self, command: ChatCommand) {
        match command {
            ChatCommand::Step(by) => self.step(by),
            ChatCommand::Page(up) => {
                let pane = self
                    .regions
                    .iter()
                    .filter(|region| region.focus == Focus::Main)
                    .map(|region| region.area.height)
                    .max();
                let lines = pane.unwrap_or(12).saturating_sub(2).max(1) as isize;
                self.scroll_of(self.focus)
                    .into_iter()
                    .for_each(|scroll| scroll.lines_up += up * lines);
            }
            ChatCommand::Top => self.go_to_end(&Spot::Start),
            ChatCommand::Bottom => self.go_to_end(&Spot::End),
            ChatCommand::Open => self.open(),
            ChatCommand::Back => self.back(),
            ChatCommand::Send => {
                let sent = self.send();
                self.attempt(sent);
            }
            ChatCommand::Pane(by) => {
                let foci = self.foci();
                let at = foci
                    .iter()
                    .position(|focus| *focus == self.focus)
                    .unwrap_or(0);
                self.move_focus(foci[(at + foci.len()).saturating_add_signed(by) % foci.len()]);
            }
            ChatCommand::Place(by) => {
                // Move only to a place with a composer, or the next letter would be a command.
                let (Picker { keys, at, .. }, talks) =
                    (&self.sidebar.list, |place: &&Destination| {
                        matches!(place, Destination::Channel(_) | Destination::Agent(_))
                    });
                let next = if by > 0 {
                    keys.iter().skip(at + 1).find(talks)
                } else {
                    keys.iter().take(*at).rfind(talks)
                };
                next.cloned()
                    .into_iter()
                    .for_each(|place| self.enter(place));
            }
            ChatCommand::Filter => self.focus = Focus::Filter,
            ChatCommand::Board => self.toggle_board(),
            ChatCommand::Recap => self.enter(Destination::Recap),
            ChatCommand::Inbox => self.enter(Destination::Inbox),
            ChatCommand::Search => self.enter(Destination::Search),
            ChatCommand::Engine => self.enter(Destination::Engine),
            ChatCommand::Members => self.toggle_members(),
            ChatCommand::Unread => self.go_to_unread(),
            ChatCommand::Thread => {
                if let Some(task) = self.subject().task {
                    self.open_thread(&task.thread);
                }
            }
            ChatCommand::File(by) => {
                if let Some(page) = self.main.page() {
                    page.turn(by);
                }
            }
            ChatCommand::Menu => self.menu(),
            ChatCommand::Help => self.dialog = Some(Dialog::text("Keys", help::text())),
            ChatCommand::Redraw => self.requests.push(TerminalRequest::Redraw),
            ChatCommand::Suspend => self.requests.push(TerminalRequest::Suspend),
            ChatCommand::Quit if self.open_turns > 0 => {
                let text =
                    "An agent is still answering what you asked it here. Stop it, and quit?".into();
                self.dialog = Some(Dialog::confirm("Quit", text, || {
                    DialogStep::Press(ChatCommand::Leave)
                }));
            }
            ChatCommand::Quit | ChatCommand::Leave => self.is_over = true,
            ChatCommand::Do(action) => self.begin(action),
        }
    }

    fn step(&mut self, by: isize) {
        let input = if self.focus == Focus::Side {
            Focus::SideInput
        } else {
            Focus::MainInput
        };
        if let Some(at) = self.list(self.focus).map(|list| list.at()) {
            self.select(at.saturating_add_signed(by));
        } else if self.feed().is_none() {
            if let Some(scroll) = self.scroll_of(self.focus) {
                scroll.lines_up -= by;
            }
        } else if self.feed().is_some_and(|feed| !feed.step(by)) {
            self.move_focus(input);
        }
    }

    fn go_to_end(&mut self, spot: &Spot) {
        let is_start = *spot == Spot::Start;
        if self.list(self.focus).is_some() {
            self.select(if is_start { 0 } else { usize::MAX });
        } else if let Some(jumped) = self.feed().map(|feed| feed.jump(spot)) {
            self.attempt(jumped);
        } else if let Some(scroll) = self.scroll_of(self.focus) {
            *scroll = if is_start {
                Scroll::at_top()
            } else {
                Scroll::default()
            };
        }
    }

    fn begin(&mut self, action: Action) {
        let next = actions::begin(action, self.subject(), &self.client, &self.snapshot);
        let next =
            next.unwrap_or_else(|| Err(Error::refused("that cannot be done to what is selected")));
        self.attempt(next)
            .into_iter()
            .for_each(|next| self.go_on(next, None));
    }

    fn menu(&mut self) {
        let general = keys::NOT_TYPING.iter().filter(|binding| match binding.2 {
            ChatCommand::Do(Action::Serve) => self.snapshot.is_served != Some(true),
            command => matches!(command, ChatCommand::Do(_) | ChatCommand::Board),
        });
        let bindings = self.tables().into_iter().flatten().chain(general);
        let options = bindings.map(|it| {
            (
                vec![span(format!("{:26}", it.1), PLAIN), span(it.key(), DIM)],
                it.2,
            )
        });
        self.dialog = Some(Dialog::one_of("Actions", options.collect(), |command| {
            Ok(DialogStep::Press(command))
        }));
    }

    pub fn ask(&mut self, named: NamedAgent, text: String) -> Result<()> {
        let ask = Ask {
            attended: true,
            ..Ask::new(named.name.clone(), text)
        };
        ask.check()?;
        if self
            .snapshot
            .agent(&ask.agent)
            .is_some_and(|it| it.state == AgentState::Answering)
        {
            self.flash = Some(("That runs when this turn has ended".into(), WARN));
        }
        self.open_turns += usize::from(self.workers.asks.send((named, ask)).is_ok());
        Ok(())
    }

    /// The text stays in the composer unless it is on its way.
    fn send(&mut self) -> Result<()> {
        let Some((to, text)) = self
            .composer()
            .map(|it| (it.to.clone(), it.field.text()))
            .filter(|(_, text)| !text.trim().is_empty())
        else {
            return Ok(());
        };
        match (&to, &mut self.main) {
            (DraftTarget::Conversation(Conversation { channel, file }), _) => {
                let post = Post {
                    thread: file.parent().cloned(),

                    ..Post::new(channel.clone(), text.parse()?)
                };
                self.start(
                    Box::new(move |client| Ok(actions::posted(client.call(post)?, None))),
                    Undo::Draft(to, text),
                );
                let client = self.client.clone();
                if let Some(feed) = self.feed() {
                    feed.forget_news();
                    client.or_report(feed.jump(&Spot::End));
                    feed.selected = None;
                }
            }
            (DraftTarget::Agent(_), Main::Agent(talk)) => {
                talk.scroll = Scroll::default();
                let named = talk.named.clone();
                self.ask(named, text)?;
            }
            (DraftTarget::Agent(_), _) => return Ok(()),
        }
        if let Some(composer) = self.composer() {
            composer.field.clear();
            composer.save();
        }
        Ok(())
    }
}
