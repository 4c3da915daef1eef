//! What a command does, given where the focus is.

use super::actions::{self, Subject};
use super::app::{App, Undo};
use super::command::{Action, Command, TerminalRequest};
use super::dialog::{Dialog, Done, Next};
use super::feed::Feed;
use super::keys::{self, KeyBinding};
use super::panes::{Destination, Focus, Main, Side, engine, inbox};
use super::scroll::{Picker, Scroll};
use super::style::{DIM, PLAIN, WARN, span};
use crate::ops::{AgentState, FindMessage, Recipient, Spot};
use crate::protocol::inbox_item::InboxItem;
use crate::protocol::turn::Ask;
use crate::protocol::wire::{Post, Target};
use crate::protocol::{Conversation, Entry, FileName, MessageId};
use crate::{Error, Result};

const HELP_COLUMN: usize = 34;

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

fn help() -> String {
    let typing = "Typing\nEnter    send                     Alt-Enter, ^J  new line\n@        mention; Tab completes   ↑, when empty  to the messages";
    let section = |(title, table): (&str, keys::Table)| {
        let cells: Vec<String> = table
            .iter()
            .filter(|it| !it.0.is_empty())
            .map(|KeyBinding(keys, label, _)| format!("{keys:8} {label}"))
            .collect();
        let rows = cells
            .chunks(2)
            .map(|pair| pair.iter().map(|cell| format!("{cell:HELP_COLUMN$}")).collect::<String>());
        rows.fold(format!("\n\n{title}"), |text, row| format!("{text}\n{}", row.trim_end()))
    };
    keys::SECTIONS.into_iter().map(section).fold(typing.to_owned(), |all, section| all + &section)
}

impl App {
    fn list(&mut self, focus: Focus) -> Option<&mut dyn List> {
        match (focus, &mut self.main, &mut self.side) {
            (Focus::Sidebar | Focus::Filter, ..) => Some(&mut self.sidebar.list),
            (Focus::Side, _, Some(Side::Members(list))) => Some(list),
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
            _ => None,
        }
    }

    pub fn selection(&mut self) -> Option<usize> {
        self.list(self.focus).map(|list| list.at()).or_else(|| self.feed()?.selected_at())
    }

    pub fn select(&mut self, at: usize) {
        match self.list(self.focus) {
            Some(list) => list.go_to(at),
            None => self.feed().into_iter().for_each(|feed| feed.select(at)),
        }
        if let Some(place) = self.sidebar.list.chosen().filter(|_| self.focus == Focus::Sidebar) {
            self.visit(place.clone());
        }
    }

    pub fn obey(&mut self, command: Command) {
        match command {
            Command::Step(by) => self.step(by),
            Command::Page(up) => {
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
            Command::Top => self.go_to_end(&Spot::Start),
            Command::Bottom => self.go_to_end(&Spot::End),
            Command::Open => self.open(),
            Command::Back => self.back(),
            Command::Send => {
                let sent = self.send();
                self.attempt(sent);
            }
            Command::Pane(by) => {
                let foci = self.foci();
                let at = foci.iter().position(|focus| *focus == self.focus).unwrap_or(0);
                self.move_focus(foci[(at + foci.len()).saturating_add_signed(by) % foci.len()]);
            }
            Command::Place(by) => {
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
                next.cloned().into_iter().for_each(|place| self.enter(place));
            }
            Command::Filter => self.focus = Focus::Filter,
            Command::Inbox => self.enter(Destination::Inbox),
            Command::Search => self.enter(Destination::Search),
            Command::Engine => self.enter(Destination::Engine),
            Command::Members => self.toggle_members(),
            Command::Unread => self.go_to_unread(),
            Command::Menu => self.menu(),
            Command::Help => self.dialog = Some(Dialog::text("Keys", help())),
            Command::Redraw => self.request = Some(TerminalRequest::Redraw),
            Command::Suspend => self.request = Some(TerminalRequest::Suspend),
            Command::Quit if self.open_turns > 0 => {
                let text =
                    "An agent is still answering what you asked it here. Stop it, and quit?".into();
                self.dialog = Some(Dialog::confirm("Quit", text, || Next::Press(Command::Leave)));
            }
            Command::Quit | Command::Leave => self.is_over = true,
            Command::Do(action) => self.begin(action),
        }
    }

    fn move_focus(&mut self, focus: Focus) {
        self.feeds().for_each(|feed| feed.selected = None);
        self.composer().into_iter().for_each(|composer| composer.save());
        self.sidebar.filter.clear();
        self.focus = focus;
        self.fill();
        if matches!(self.focus, Focus::Main | Focus::Side) {
            self.feed().map(|feed| feed.step(0));
        }
    }

    fn step(&mut self, by: isize) {
        let input = if self.focus == Focus::Side { Focus::SideInput } else { Focus::MainInput };
        if let Some(at) = self.list(self.focus).map(|list| list.at()) {
            self.select(at.saturating_add_signed(by));
        } else if let Main::Agent(talk) = &mut self.main {
            talk.scroll.lines_up -= by;
        } else if self.feed().is_some_and(|feed| !feed.step(by)) {
            self.move_focus(input);
        }
    }

    fn go_to_end(&mut self, spot: &Spot) {
        let is_start = *spot == Spot::Start;
        if self.list(self.focus).is_some() {
            self.select(if is_start { 0 } else { usize::MAX });
        } else if let Main::Agent(talk) = &mut self.main {
            talk.scroll = if is_start { Scroll::at_top() } else { Scroll::default() };
        } else if let Some(jumped) = self.feed().map(|feed| feed.jump(spot)) {
            self.attempt(jumped);
        }
    }

    fn back(&mut self) {
        let focus = match (self.focus, &self.main) {
            (Focus::Side | Focus::SideInput, _) => {
                self.side = None;
                Focus::MainInput
            }
            (Focus::MainInput, Main::Channel(_) | Main::Agent(_)) => Focus::Main,
            (Focus::Main, Main::Channel(_) | Main::Agent(_))
            | (Focus::Sidebar | Focus::Filter, _) => Focus::MainInput,
            (Focus::Main | Focus::MainInput, _) => Focus::Sidebar,
        };
        self.move_focus(focus);
    }

    fn toggle_members(&mut self) {
        let was_open = matches!(self.side.take(), Some(Side::Members(_)));
        self.side =
            self.main.channel().filter(|_| !was_open).map(|_| Side::Members(Picker::default()));
        self.refresh();
        self.move_focus(Focus::Side);
    }

    fn open_thread(&mut self, parent: &MessageId) {
        let Some(thread) =
            self.main.channel().map(|name| Conversation::new(name, Some(parent.clone())))
        else {
            return;
        };
        // The side pane is dropped first, which saves its draft.
        self.side = None;
        let feed = Feed::open(&self.client, thread);
        self.side = self.attempt(feed).map(|feed| Side::Thread(feed.into()));
        self.move_focus(Focus::SideInput);
    }

    fn go_to_unread(&mut self) {
        if let Some(spot) = self.feed().and_then(|feed| feed.news_above.clone()) {
            let jumped = self.feed().map(|feed| feed.jump(&spot));
            self.attempt(jumped.transpose());
            return;
        }
        let overview = self.main.channel().and_then(|name| self.snapshot.channels.get(name));
        match overview
            .and_then(|overview| overview.unread.iter().find_map(FileName::parent))
            .cloned()
        {
            Some(parent) => self.open_thread(&parent),
            None => self.flash = Some(("Nothing else here is unread".into(), DIM)),
        }
    }

    fn show(&mut self, Entry { conversation, message, thread, .. }: Entry) {
        self.enter(Destination::Channel(conversation.channel));
        thread.iter().for_each(|parent| self.open_thread(parent));
        self.focus = if thread.is_some() { Focus::Side } else { Focus::Main };
        let jumped = self.feed().map(|feed| feed.jump(&Spot::At(message.id)));
        self.attempt(jumped.transpose());
        self.fill();
    }

    fn open(&mut self) {
        let subject = self.subject();
        match (self.focus, &self.main, subject) {
            (Focus::Sidebar | Focus::Filter, ..) => {
                self.sidebar.list.chosen().cloned().into_iter().for_each(|place| self.enter(place))
            }
            (Focus::Side, _, Subject { agent: Some(named), .. }) => {
                self.enter(Destination::Agent(named.name))
            }
            (Focus::Side, ..) => self.move_focus(*self.foci().last().unwrap_or(&Focus::Side)),
            (_, Main::Channel(_), Subject { entry: Some(entry), .. }) => {
                self.open_thread(&entry.message.id)
            }
            (_, _, Subject { entry: Some(entry), .. }) => self.show(entry),
            (_, Main::Inbox(inbox), _) => match inbox.list.chosen().cloned() {
                Some(inbox::InboxRow::Permit(permit)) => {
                    self.dialog = Some(actions::permit(permit))
                }
                Some(inbox::InboxRow::Other(need)) => {
                    self.enter(need.channel.map_or(Destination::Engine, Destination::Channel))
                }
                None => {}
            },
            _ => {}
        }
    }

    fn subject(&self) -> Subject {
        let mut subject = Subject { channel: self.main.channel().cloned(), ..Subject::default() };
        match (self.focus, &self.main, &self.side) {
            (Focus::Side, _, Some(Side::Members(list))) => {
                subject.member = self
                    .mentionable()
                    .into_iter()
                    .find(|member| Some(&member.handle) == list.chosen());
                subject.agent = subject
                    .member
                    .as_ref()
                    .and_then(|member| Some(self.snapshot.agent_of(member)?.named.clone()));
            }
            (Focus::Side, _, Some(Side::Thread(feed))) | (_, Main::Channel(feed), _) => {
                subject.entry = feed.chosen().cloned()
            }
            (_, Main::Agent(talk), _) => subject.agent = Some(talk.named.clone()),
            (_, Main::Search(search), _) => {
                subject.entry = search.hits.chosen().filter(|_| !search.is_stale).cloned()
            }
            (_, Main::Engine(list), _) => {
                subject.queue = list
                    .chosen()
                    .and_then(|row| Some((engine::status(&self.snapshot, row)?.clone(), row.1)))
            }
            (_, Main::Inbox(inbox), _) => {
                if let Some(inbox::InboxRow::Other(InboxItem {
                    channel: Some(channel),
                    id: Some(id),
                    ..
                })) = inbox.list.chosen()
                {
                    subject.entry = self
                        .client
                        .call(FindMessage(Target {
                            channel: channel.clone(),
                            thread: None,
                            id: id.clone(),
                        }))
                        .ok();
                }
            }
            (_, Main::Welcome, _) => {}
        }
        subject
    }

    fn begin(&mut self, action: Action) {
        let next = actions::begin(action, self.subject(), &self.client, &self.snapshot);
        let next =
            next.unwrap_or_else(|| Err(Error::refused("that cannot be done to what is selected")));
        self.attempt(next).into_iter().for_each(|next| self.go_on(next, None));
    }

    fn menu(&mut self) {
        let general = keys::NOT_TYPING.iter().filter(|binding| match binding.2 {
            Command::Do(Action::Serve) => self.snapshot.is_served != Some(true),
            command => matches!(command, Command::Do(_)),
        });
        let bindings = self.tables().iter().copied().flatten().chain(general);
        let options = bindings
            .map(|it| (vec![span(format!("{:26}", it.1), PLAIN), span(it.key(), DIM)], it.2));
        self.dialog =
            Some(Dialog::one_of("Actions", options.collect(), |command| Ok(Next::Press(command))));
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
            (Recipient::Conversation(Conversation { channel, file }), _) => {
                let post = Post {
                    thread: file.parent().cloned(),

                    ..Post::new(channel.clone(), text.parse()?)
                };
                let warn = |warnings: Vec<String>| {
                    if warnings.is_empty() {
                        Done::Quietly
                    } else {
                        Done::Warn(warnings.join("; "))
                    }
                };
                self.start(
                    Box::new(move |client| Ok(warn(client.call(post)?.warnings))),
                    Undo::Draft(to, text),
                );
                let client = self.client.clone();
                if let Some(feed) = self.feed() {
                    feed.forget_news();
                    client.or_report(feed.jump(&Spot::End));
                    feed.selected = None;
                }
            }
            (Recipient::Agent(_), Main::Agent(talk)) => {
                let ask = Ask { attended: true, ..Ask::new(talk.named.name.clone(), text) };
                ask.check()?;
                talk.scroll = Scroll::default();
                if self
                    .snapshot
                    .agent(&ask.agent)
                    .is_some_and(|agent| agent.state == AgentState::Answering)
                {
                    self.flash = Some(("That runs when this turn has ended".into(), WARN));
                }
                self.open_turns +=
                    usize::from(self.workers.asks.send((talk.named.clone(), ask)).is_ok());
            }
            (Recipient::Agent(_), _) => return Ok(()),
        }
        if let Some(composer) = self.composer() {
            composer.field.clear();
            composer.save();
        }
        Ok(())
    }
}
