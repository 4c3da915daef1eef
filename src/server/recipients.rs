//! Whom each message of one batch would wake, and what has prompted its author.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::SignedDuration;
use jiff::civil::DateTime;
use tokio::runtime::Handle as Runtime;

use crate::Result;
use crate::error::Kind;
use crate::fleet::{Carry, MessageOrigin, RemoteWake};
use crate::fs::ids;
use crate::ops::message::addressees::Addressees;
use crate::ports::Parts;
use crate::protocol::channel::limits::Limit;
use crate::protocol::{
    Author, Channel, Conversation, Handle, HostName, Member, Message, SessionName, Via,
};
use crate::store::ledger::{Prompts, Recipient};
use crate::store::{EngineFiles, Home, Ledger};

/// A message that is this much older than a membership was not written for it, in any time zone.
const OLD: SignedDuration = SignedDuration::from_hours(48);

/// So many old messages by the operator at once are a history, since desk writes none with an old time.
const HISTORY_MESSAGES: usize = 10;

/// How a member is woken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sleeper {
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
    sleepers: HashMap<&'a Handle, Sleeper>,
    /// Earlier forms of the channel, each with how many of the messages were posted by its end.
    rosters: Vec<(usize, Channel)>,
    addressees: Addressees<'a>,
    histories: RefCell<HashMap<Handle, bool>>,
}

/// A passing failure to read must not turn a job into a notice, which an agent never gets.
fn sleeper_of(home: &Home, name: &SessionName) -> Result<Sleeper> {
    match home.session(name) {
        Err(error) if error.kind == Kind::Failed => Err(error),
        session => Ok(match session.ok().flatten().map(|session| session.via) {
            Some(Via::Acp(_)) => Sleeper::Headless,
            Some(Via::Exec { .. }) => Sleeper::Command,
            _ => Sleeper::Terminal,
        }),
    }
}

pub fn is_headless(home: &Home, name: &SessionName) -> Result<bool> {
    Ok(sleeper_of(home, name)? == Sleeper::Headless)
}

fn predates(message: &Message, member: &Member) -> bool {
    let times = (
        message.timestamp.parse::<DateTime>(),
        member.joined.as_str().parse::<DateTime>(),
    );
    matches!(times, (Ok(written), Ok(joined)) if joined.duration_since(written) > OLD)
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
        let mut sleepers = HashMap::new();
        let files = EngineFiles::new(home.clone());
        for member in channel.members.iter().filter(|member| member.is_agent()) {
            let waits = || files.wait_record(&channel.name, &member.handle).is_some();
            let sleeper = match (&member.session, &member.away) {
                (Some(session), _) => sleeper_of(home, session)?,
                (None, Some(away)) if away.headless => Sleeper::Headless,
                (None, Some(_)) => Sleeper::Command,
                (None, None) if waits() => Sleeper::Script,
                (None, None) => continue,
            };
            sleepers.insert(&member.handle, sleeper);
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
            sleepers,
        })
    }

    pub fn is_by_agent(&self, message: &Message) -> bool {
        let is_author = |(handle, _): &(&&Handle, _)| message.author.is(handle);
        self.sleepers
            .iter()
            .find(is_author)
            .is_some_and(|(_, it)| *it == Sleeper::Headless)
    }

    /// What has prompted each of the batch's authors that can be woken.
    pub fn prompts(&self) -> BTreeMap<&'a Author, Prompts> {
        let files = EngineFiles::new(self.home.clone());
        let mut all = BTreeMap::new();
        for author in BTreeSet::from_iter(self.news.iter().map(|(message, _)| &message.author)) {
            let mut agents = self
                .channel
                .members
                .iter()
                .filter(|member| member.is_agent());
            let Some(member) = agents.find(|member| author.is(&member.handle)) else {
                continue;
            };
            let sleeper = self.sleepers.get(&member.handle);
            let waited = files.taken(member);
            if sleeper.is_some() || waited.is_some() {
                let terminal = member
                    .session
                    .as_ref()
                    .filter(|_| sleeper == Some(&Sleeper::Terminal));
                let typed_at =
                    |name| Runtime::current().block_on(self.parts.transport.typed_at(name));
                let is_agent = matches!(sleeper, Some(Sleeper::Headless | Sleeper::Terminal));
                all.insert(
                    author,
                    Prompts {
                        typed_at: terminal.and_then(typed_at),
                        waited,
                        is_agent,
                    },
                );
            }
        }
        all
    }

    fn recipient(&self, member: &'a Member) -> Result<Recipient<'a>> {
        let is_job = self.sleepers.get(&member.handle) == Some(&Sleeper::Headless);
        Ok(Recipient {
            member,
            answer: is_job.then(ids::message_id).transpose()?,
            held_by: None,
        })
    }

    /// Those whom the message with this number addressed when it was posted, and who can still be woken.
    pub fn of(&self, number: usize, message: &Message) -> Result<Vec<Recipient<'a>>> {
        let file = &self.conversation.file;
        let addressed = match self.rosters.iter().find(|(count, _)| number < *count) {
            Some((_, then)) => Addressees::new(self.home, self.parts, then)
                .with(self.ledger)
                .of(file, message)?,
            None => self.addressees.of(file, message)?,
        };
        let mut recipients = Vec::new();
        for then in addressed {
            let Some(member) = self.channel.member(&then.handle) else {
                continue;
            };
            let is_woken = match self.sleepers.get(&member.handle) {
                Some(Sleeper::Script) => true,
                Some(_) => then.is_wakeable() && member.is_wakeable(),
                None => false,
            };
            if is_woken {
                let mut recipient = self.recipient(member)?;
                // Notices fold into one digest, but each job is a turn to pay for.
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

    /// Whether the batch's old messages were copied in. A script may append some with a wrong time.
    fn is_history(&self, member: &Member) -> Result<bool> {
        if let Some(known) = self.histories.borrow().get(&member.handle) {
            return Ok(*known);
        }
        let old = self
            .news
            .iter()
            .map(|(message, _)| *message)
            .filter(|it| predates(it, member));
        let is_history = old.filter(|it| it.author.is(&Handle::human())).count()
            >= HISTORY_MESSAGES
            || self.parts.store.is_replaced(&self.channel.name, member)?;
        self.histories
            .borrow_mut()
            .insert(member.handle.clone(), is_history);
        Ok(is_history)
    }

    /// Those whom the host that a message was posted on has decided to wake or to hold.
    pub fn as_carried(&self, carry: &Carry, here: Option<&HostName>) -> Result<Vec<Recipient<'a>>> {
        let live = carry.wakes.iter().map(|waking| (waking, None));
        let held = carry
            .held
            .iter()
            .map(|(waking, limit)| (waking, Some(*limit)));
        let mut recipients = Vec::new();
        for (
            RemoteWake {
                member,
                host,
                answer,
            },
            held_by,
        ) in live.chain(held)
        {
            let is_meant = |member: &&Member| {
                member.is_agent()
                    && member.has_session()
                    && member.away.as_ref().map(|away| &away.host).or(here) == Some(host)
            };
            let Some(member) = self.channel.member(member).filter(is_meant) else {
                continue;
            };
            let own = self.recipient(member)?.answer;
            recipients.push(Recipient {
                member,
                answer: own.map(|id| answer.clone().unwrap_or(id)),
                held_by,
            });
        }
        Ok(recipients)
    }
}
