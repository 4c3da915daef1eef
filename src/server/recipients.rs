//! Whom each message of one batch would wake, and what has prompted its author.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::SignedDuration;
use jiff::civil::DateTime;
use tokio::runtime::Handle as Runtime;

use crate::error::Kind;
use crate::fleet::{MessageOrigin, MessageRouting};
use crate::fs::ids;
use crate::ops::message::addressees::Addressees;
use crate::ports::Parts;
use crate::protocol::channel::limits::Limit;
use crate::protocol::{
    Author, Channel, Conversation, Handle, HostName, Member, Message, SessionName, Via,
};
use crate::store::delivery::rosters::Roster;
use crate::store::ledger::{AuthorTriggers, Recipient};
use crate::store::{EngineFiles, Home, Ledger};
use crate::{Error, Result};

/// A message that is this much older than a membership was not written for it, in any time zone.
const OLD_MESSAGE_AGE: SignedDuration = SignedDuration::from_hours(48);

/// This many old messages by the operator in one batch were copied in, since desk never writes a
/// message with an old time.
const HISTORY_MESSAGES: usize = 10;

/// How a member is woken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WakeMethod {
    Headless,
    Terminal,
    Command,
    /// It has no session, and uses `wait`.
    Script,
}

pub struct Recipients<'a> {
    home: &'a Home,
    parts: &'a Parts,
    ledger: &'a Ledger,
    channel: &'a Channel,
    conversation: &'a Conversation,
    news: &'a [(&'a Message, MessageOrigin)],
    methods: HashMap<&'a Handle, WakeMethod>,
    /// The channel as it was before each change to its members or rules, oldest first. Each comes
    /// with the number of the batch's messages that were posted before that change.
    rosters: Vec<Roster>,
    addressees: Addressees<'a>,
    /// Caches [`Self::is_history`] for each member.
    histories: RefCell<HashMap<Handle, bool>>,
}

/// A session that is missing or damaged counts as a terminal. A failure of the system is returned
/// instead, so that intake tries again. Otherwise a passing failure could turn a job into a notice,
/// which a headless agent never gets.
fn wake_method(home: &Home, name: &SessionName) -> Result<WakeMethod> {
    match home.session(name) {
        Ok(Some(session)) => match session.via {
            Via::Acp(_) => Ok(WakeMethod::Headless),
            Via::Exec { .. } => Ok(WakeMethod::Command),
            _ => Ok(WakeMethod::Terminal),
        },
        Err(error) if error.kind == Kind::Failed => Err(error),
        Ok(None) | Err(_) => Ok(WakeMethod::Terminal),
    }
}

pub fn is_headless(home: &Home, name: &SessionName) -> Result<bool> {
    Ok(wake_method(home, name)? == WakeMethod::Headless)
}

/// Whether a message was written long before the member joined.
fn predates(message: &Message, member: &Member) -> bool {
    let Ok(written) = message.timestamp.parse::<DateTime>() else {
        return false;
    };
    let joined = member.joined.as_str().parse::<DateTime>();
    joined.is_ok_and(|joined| joined.duration_since(written) > OLD_MESSAGE_AGE)
}

impl<'a> Recipients<'a> {
    pub fn new(
        home: &'a Home,
        parts: &'a Parts,
        ledger: &'a Ledger,
        channel: &'a Channel,
        conversation: &'a Conversation,
        news: &'a [(&'a Message, MessageOrigin)],
    ) -> Result<Self> {
        let mut methods = HashMap::new();
        let files = EngineFiles::new(home.clone());
        for member in channel.members.iter().filter(|member| member.is_agent()) {
            let waits = || files.wait_record(&channel.name, &member.handle).is_some();
            let method = match (&member.session, &member.away) {
                (Some(session), _) => wake_method(home, session)?,
                (None, Some(away)) if away.headless => WakeMethod::Headless,
                (None, Some(_)) => WakeMethod::Command,
                (None, None) if waits() => WakeMethod::Script,
                (None, None) => continue,
            };
            methods.insert(&member.handle, method);
        }
        let ids: Vec<_> = news.iter().map(|(message, _)| &message.id).collect();
        Ok(Self {
            rosters: parts.store.rosters(conversation, &ids)?,
            addressees: Addressees::new(home, parts, channel).with(ledger),
            histories: RefCell::default(),
            home,
            parts,
            ledger,
            channel,
            conversation,
            news,
            methods,
        })
    }

    pub fn is_by_headless_agent(&self, message: &Message) -> bool {
        let author = self
            .methods
            .iter()
            .find(|(handle, _)| message.author.is(handle));
        author.is_some_and(|(_, method)| *method == WakeMethod::Headless)
    }

    /// What has prompted each of the batch's authors that can be woken.
    pub fn prompts(&self) -> BTreeMap<&'a Author, AuthorTriggers> {
        let authors: BTreeSet<_> = self
            .news
            .iter()
            .map(|(message, _)| &message.author)
            .collect();
        authors
            .into_iter()
            .filter_map(|author| Some((author, self.prompts_of(author)?)))
            .collect()
    }

    fn prompts_of(&self, author: &Author) -> Option<AuthorTriggers> {
        let mut members = self.channel.members.iter();
        let member = members.find(|member| member.is_agent() && author.is(&member.handle))?;
        let method = self.methods.get(&member.handle);
        let waited = EngineFiles::new(self.home.clone()).taken(member);
        if method.is_none() && waited.is_none() {
            return None;
        }

        let mut typed_at = None;
        if method == Some(&WakeMethod::Terminal)
            && let Some(session) = &member.session
        {
            typed_at = Runtime::current().block_on(self.parts.transport.typed_at(session));
        }
        Some(AuthorTriggers {
            typed_at,
            waited,
            is_agent: matches!(method, Some(WakeMethod::Headless | WakeMethod::Terminal)),
        })
    }

    fn recipient(&self, member: &'a Member) -> Result<Recipient<'a>> {
        let is_job = self.methods.get(&member.handle) == Some(&WakeMethod::Headless);
        Ok(Recipient {
            member,
            answer: is_job.then(ids::message_id).transpose()?,
            held_by: None,
        })
    }

    /// The members that a message addressed when it was posted, and that can still be woken.
    /// `index` is the message's position in the batch.
    pub fn of_message(&self, index: usize, message: &Message) -> Result<Vec<Recipient<'a>>> {
        let file = &self.conversation.file;
        let roster = self.rosters.iter().find(|roster| index < roster.messages);
        let addressed = match roster {
            Some(roster) => Addressees::new(self.home, self.parts, &roster.channel)
                .with(self.ledger)
                .of(file, message)?,
            None => self.addressees.of(file, message)?,
        };
        let mut recipients = Vec::new();
        for addressee in addressed {
            let handle = match roster {
                Some(roster) => roster.present_handle(&addressee.handle),
                None => &addressee.handle,
            };
            let Some(member) = self.channel.member(handle) else {
                if *handle != addressee.handle {
                    self.require_unchanged(handle)?;
                }
                continue;
            };
            let is_woken = match self.methods.get(&member.handle) {
                Some(WakeMethod::Script) => true,
                Some(_) => addressee.is_wakeable() && member.is_wakeable(),
                None => false,
            };
            if is_woken {
                let mut recipient = self.recipient(member)?;
                // Each copied-in message would cost a headless agent a paid turn, so those jobs are
                // held. Notices need no hold, since they fold into one digest.
                if recipient.answer.is_some()
                    && predates(message, member)
                    && self.is_history(member)?
                {
                    recipient.held_by = Some(Limit::History);
                }
                recipients.push(recipient);
            }
        }
        Ok(recipients)
    }

    /// Fails if a member has been given this handle since the channel was read. The batch is then
    /// routed again.
    fn require_unchanged(&self, missing: &Handle) -> Result<()> {
        let present = self.parts.store.channel(&self.channel.name)?;
        if present.member(missing).is_none() {
            return Ok(());
        }
        Err(Error::failed(format!("@{missing} has just been renamed")))
    }

    /// Whether the batch's old messages were copied in from an earlier conversation. An old time
    /// alone does not show that, since a script may write a wrong time.
    fn is_history(&self, member: &Member) -> Result<bool> {
        if let Some(known) = self.histories.borrow().get(&member.handle) {
            return Ok(*known);
        }
        let old_by_operator = self.news.iter().filter(|(message, _)| {
            predates(message, member) && message.author.is(&Handle::human())
        });
        let is_history = old_by_operator.count() >= HISTORY_MESSAGES
            || self.parts.store.is_replaced(&self.channel.name, member)?;
        self.histories
            .borrow_mut()
            .insert(member.handle.clone(), is_history);
        Ok(is_history)
    }

    /// Those whom the host that a message was posted on has decided to wake or to hold.
    pub fn chosen_by_other_host(
        &self,
        routing: &MessageRouting,
        here: Option<&HostName>,
    ) -> Result<Vec<Recipient<'a>>> {
        let live = routing.wakes.iter().map(|wake| (wake, None));
        let held = routing
            .held
            .iter()
            .map(|(wake, limit)| (wake, Some(*limit)));
        let mut recipients = Vec::new();
        for (wake, held_by) in live.chain(held) {
            let Some(member) = self.channel.member(&wake.member) else {
                continue;
            };
            let host = member.away.as_ref().map(|away| &away.host).or(here);
            if !member.is_agent() || !member.has_session() || host != Some(&wake.host) {
                continue;
            }

            let mut recipient = self.recipient(member)?;
            recipient.held_by = held_by;
            // A job keeps the id that the other host has chosen for its answer.
            if recipient.answer.is_some() && wake.answer.is_some() {
                recipient.answer.clone_from(&wake.answer);
            }
            recipients.push(recipient);
        }
        Ok(recipients)
    }
}
