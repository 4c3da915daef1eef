//! Runs the commands that keys and menu entries stand for.

use super::{App, Undo};
use crate::client::Client;
use crate::ops::{AgentState, DraftTarget, Spot};
use crate::protocol::agent::turn::Ask;
use crate::protocol::api::wire::Post;
use crate::protocol::{Conversation, NamedAgent};
use crate::tui::command::{Action, ChatCommand, TerminalRequest};
use crate::tui::composer::UnsentText;
use crate::tui::destination::Destination;
use crate::tui::dialog::{ChatEffect, Dialog, MenuItem};
use crate::tui::focus::Focus;
use crate::tui::lines::span;
use crate::tui::panes::MainPane;
use crate::tui::scroll::Scroll;
use crate::tui::style::{DIM, GOOD, PLAIN, WARN};
use crate::tui::workers::AgentPrompt;
use crate::tui::{actions, help, keys};
use crate::{Error, Result};

impl App {
    pub(super) fn run_command(&mut self, command: ChatCommand) {
        match command {
            ChatCommand::Step(by) => self.step(by),
            ChatCommand::ScrollPages(pages_up) => self.scroll_pages(pages_up),
            ChatCommand::Top => self.go_to_top(),
            ChatCommand::Bottom => self.go_to_bottom(),
            ChatCommand::Open => self.open_selected(),
            ChatCommand::Back => self.go_back(),
            ChatCommand::Send => {
                let sent = self.send();
                self.or_show_error(sent);
            }
            ChatCommand::CycleFocus(direction) => self.cycle_focus(direction),
            ChatCommand::SwitchConversation(direction) => self.switch_conversation(direction),
            ChatCommand::Filter => self.focus = Focus::Filter,
            ChatCommand::Board => self.toggle_board(),
            ChatCommand::Recap => self.enter(Destination::Recap),
            ChatCommand::Inbox => self.enter(Destination::Inbox),
            ChatCommand::Search => self.enter(Destination::Search),
            ChatCommand::Engine => self.enter(Destination::Engine),
            ChatCommand::Members => self.toggle_members(),
            ChatCommand::Unread => self.go_to_unread(),
            ChatCommand::TaskThread => {
                if let Some(task) = self.action_target().task {
                    self.open_thread(&task.thread);
                }
            }
            ChatCommand::JumpToFile(direction) => {
                if let Some(page) = self.main.task_mut() {
                    page.jump_to_file(direction);
                }
            }
            ChatCommand::Menu => self.dialog = Some(self.action_menu()),
            ChatCommand::Help => self.dialog = Some(help::dialog()),
            ChatCommand::Redraw => self.terminal_requests.push(TerminalRequest::Redraw),
            ChatCommand::Suspend => self.terminal_requests.push(TerminalRequest::Suspend),
            ChatCommand::Quit if self.open_turns > 0 => self.dialog = Some(confirm_quit()),
            ChatCommand::Quit | ChatCommand::ForceQuit => self.should_quit = true,
            ChatCommand::Do(action) => self.begin_action(action),
        }
    }

    fn begin_action(&mut self, action: Action) {
        match actions::begin(action, self.action_target(), &self.client, &self.snapshot) {
            Some(Ok(next)) => self.take_step(next, Undo::Nothing),
            Some(Err(error)) => self.show_error(&error),
            None => self.show_error(&Error::refused("that cannot be done to what is selected")),
        }
    }

    /// `undo` applies if the step is a job, and that job fails.
    pub(super) fn take_step(&mut self, next: ChatEffect, undo: Undo) {
        match next {
            ChatEffect::Nothing => {}
            ChatEffect::Show(dialog) => self.dialog = Some(dialog),
            ChatEffect::Run(job) => self.queue_job(job, undo),
            ChatEffect::Command(command) => self.run_command(command),
            ChatEffect::RunSlow { status, job } => {
                self.show_flash(status, DIM);
                let started = self.workers.spawn_slow_job(&self.client, job);
                self.or_show_error(started);
            }
            ChatEffect::Prompt(named, text) => {
                let asked = self.ask(*named, text);
                self.or_show_error(asked);
            }
            ChatEffect::Compose(text) => {
                if let Some(composer) = self.composer() {
                    composer.field.append_paragraph(&text);
                }
                self.move_focus(self.focus.input());
            }
            ChatEffect::Terminal(request) => {
                if matches!(request, TerminalRequest::Copy(_)) {
                    self.show_flash("Sent to the terminal's clipboard", GOOD);
                }
                self.terminal_requests.push(request);
            }
        }
    }

    /// Lists the commands of the focused part, and then the actions that apply anywhere. Starting
    /// the server is left out while one runs.
    fn action_menu(&self) -> Dialog {
        let general = keys::NOT_TYPING
            .iter()
            .filter(|binding| match binding.command {
                ChatCommand::Do(Action::Serve) => self.snapshot.is_server_running != Some(true),
                ChatCommand::Do(_) | ChatCommand::Board => true,
                _ => false,
            });

        let mut items = Vec::new();
        for binding in self.local_bindings().into_iter().flatten().chain(general) {
            items.push(MenuItem {
                label: vec![
                    span(format!("{:26}", binding.label), PLAIN),
                    span(binding.first_key(), DIM),
                ],
                value: binding.command,
            });
        }
        Dialog::pick_one("Actions", items, |command| Ok(ChatEffect::Command(command)))
    }

    /// Sends the composer's text. The text stays in the composer unless it is on its way.
    fn send(&mut self) -> Result<()> {
        let Some(composer) = self.composer() else {
            return Ok(());
        };
        let text = composer.field.text();
        if text.trim().is_empty() {
            return Ok(());
        }

        if let DraftTarget::Conversation(conversation) = composer.to.clone() {
            self.post(conversation, text)?;
        } else if let MainPane::Agent(pane) = &mut self.main {
            pane.scroll = Scroll::at_end();
            let named = pane.named.clone();
            self.ask(named, text)?;
        } else {
            return Ok(());
        }

        if let Some(composer) = self.composer() {
            composer.field.clear();
            composer.save_draft();
        }
        Ok(())
    }

    /// Queues a post, and scrolls to the end of the feed, where it will appear. If the post fails,
    /// its text goes back into the composer.
    fn post(&mut self, conversation: Conversation, text: String) -> Result<()> {
        let mut post = Post::new(conversation.channel.clone(), text.parse()?);
        post.thread = conversation.file.parent().cloned();
        let job = move |client: &Client| Ok(actions::post_outcome(client.call(post)?, None));
        let unsent = UnsentText {
            to: DraftTarget::Conversation(conversation),
            text,
        };
        self.queue_job(Box::new(job), Undo::Draft(unsent));

        if let Some(feed) = self.focused_feed() {
            feed.remove_unread_divider();
            let jumped = feed.jump_to(&Spot::End);
            feed.selected = None;
            self.client.or_report(jumped);
        }
        Ok(())
    }

    /// Sends a prompt to an agent. An agent that is in a turn gets the prompt when that turn ends.
    fn ask(&mut self, named: NamedAgent, text: String) -> Result<()> {
        let mut ask = Ask::new(named.name.clone(), text);
        // The user is here to answer the agent's requests for permission.
        ask.attended = true;
        ask.check()?;

        if let Some(agent) = self.snapshot.agent(&ask.agent)
            && agent.state == AgentState::Answering
        {
            self.show_flash("That runs when this turn has ended", WARN);
        }
        if self
            .workers
            .prompts
            .send(AgentPrompt { named, ask })
            .is_ok()
        {
            self.open_turns += 1;
        }
        Ok(())
    }
}

fn confirm_quit() -> Dialog {
    let text = "An agent is still answering what you asked it here. Stop it, and quit?";
    Dialog::confirm("Quit", text.into(), || {
        ChatEffect::Command(ChatCommand::ForceQuit)
    })
}
