//! One agent's turns, one after another, and its session between them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::attach::{Attached, Interruption};
use super::background::Background;
use super::host_state::HostState;
use super::link::{Incoming, Link};
use super::permissions::{self, Permissions};
use super::plan::AgentPlan;
use super::policy::Judge;
use super::request::{Hosting, QueuedTurn, TurnRequest};
use super::running::{Deadlines, Running, TICK, note_session, title};
use super::turn::Turn;
use super::{dialect, preface};
use crate::environment::Environment;
use crate::error::Result;
use crate::programs::route::PROOF_REQUEST;
use crate::prompts::CUT_OFF;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::{Ending, FailureClass, Note, TurnResult, TurnStep};
use crate::protocol::{NamedAgent, Session};
use crate::store::{Settings, Summary, Transcript, TurnLock, Turns};

/// How long a prompt waits for the reply to the one before.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(15);

/// How often an idle agent checks that its session is still wanted.
const IDLE_CHECK: Duration = Duration::from_secs(1);

/// How often we say that npx is still at work.
const FETCH_REPORT: Duration = Duration::from_secs(5);

/// How often a turn runs again after it has lost its process or its session.
const MAX_RERUNS: usize = 2;

pub struct Runner {
    shared: Arc<HostState>,
    named: NamedAgent,
    turns: Arc<Turns>,
    attached: Option<Attached>,
    warm_until: Option<Instant>,
    /// The environment that was lent to the last turn, for those that the agent starts itself.
    env: Option<Environment>,
    background: Background,
    tool_timeout: Duration,
}

/// What a turn needs, read afresh once the turn is ours.
struct TurnSetup {
    plan: AgentPlan,
    settings: Settings,
    transcript: Transcript,
    summary: Summary,
}

impl Runner {
    pub fn new(
        shared: Arc<HostState>,
        named: NamedAgent,
        turns: Turns,
        background: Background,
    ) -> Self {
        Self {
            shared,
            named,
            turns: Arc::new(turns),
            attached: None,
            warm_until: None,
            env: None,
            background,
            tool_timeout: Duration::ZERO,
        }
    }

    pub async fn run(mut self, mut orders: mpsc::UnboundedReceiver<QueuedTurn>) {
        let mut closing = self.shared.closing.subscribe();
        while self.attached.is_some() || !self.shared.try_vacate(&self.named.agent.id, &orders) {
            let inbox = self.attached.as_mut().map(|attached| attached.inbox.recv());
            tokio::select! {
                biased;
                // What the agent has said already must not be taken for the next answer.
                Some(incoming) = futures::future::OptionFuture::from(inbox) => match incoming {
                    Some(incoming) => self.between_turns(incoming).await,
                    None => self.detach().await,
                },
                Some(order) = orders.recv() => self.serve(order).await,
                () = async { drop(closing.wait_for(|closing| *closing).await) } => self.detach().await,
                () = sleep(IDLE_CHECK) => if !self.is_wanted() { self.detach().await },
            }
        }
    }

    fn is_wanted(&mut self) -> bool {
        let conversation = self.attached.as_ref().map(|attached| attached.conversation);
        let is_awaited = self.background.is_awaited(self.tool_timeout);
        (is_awaited || self.warm_until.is_none_or(|until| Instant::now() < until))
            && self.reload().is_ok()
            && conversation == Some(self.named.agent.conversation)
    }

    /// Reloads the agent, whose name may have changed since we last looked.
    fn reload(&mut self) -> crate::Result<()> {
        let home = &self.shared.home;
        let id = &self.named.agent.id;
        let is_it = |named: &NamedAgent| named.agent.id == *id;
        let named = match home
            .session(&self.named.name)?
            .and_then(Session::into_agent)
            .filter(is_it)
        {
            Some(named) => Some(named),
            None => home.agents()?.into_iter().find(is_it),
        };
        self.named = named.ok_or_else(|| Language::current().no_such_agent(&self.named.name))?;
        Ok(())
    }

    fn stage(&mut self) -> Result<TurnSetup, Ending> {
        self.reload()?;
        let home = &self.shared.home;
        let named = self.named.clone();
        let settings = home.settings()?;
        let transcript = Transcript::open(home, &named.agent.id, named.agent.conversation)?;
        let plan = AgentPlan::new(home, named, &settings, self.env.as_ref())?;
        self.tool_timeout = settings.tool_timeout;
        Ok(TurnSetup {
            plan,
            settings,
            summary: transcript.summary()?,
            transcript,
        })
    }

    async fn serve(&mut self, order: QueuedTurn) {
        let turns = self.turns.clone();
        let ask = &order.request.ask;
        let mut limits = Deadlines {
            turns: &turns,
            listener: Some(&order.listener),
            closing: self.shared.closing.subscribe(),
            since: order.since,
            timeout: ask.timeout,
            silence: Duration::MAX,
            tool: Duration::MAX,
        };
        self.env.clone_from(&order.request.env);
        let (lock, result) = match take_turn(&limits, &order).await {
            Err(ending) => (None, ending.into()),
            Ok(lock) => match self.stage() {
                Err(ending) => (Some(lock), ending.into()),
                Ok(mut stage) => {
                    limits.silence = ask.idle_timeout.unwrap_or(stage.settings.idle_timeout);
                    limits.tool = stage.settings.tool_timeout;
                    let result = self.answer(&order, &limits, &mut stage).await;
                    (Some(lock), self.close_turn(&mut stage, result))
                }
            },
        };
        // A new sign-in reaches only a new process, and one that timed out may have left children.
        // After an error that we do not know, the session may be broken.
        let is_spent = matches!(
            result.ending,
            Ending::SignedOut { .. }
                | Ending::NotRun { .. }
                | Ending::TimedOut { .. }
                | Ending::ToolTimedOut { .. }
                | Ending::Silent { .. }
                | Ending::Failed {
                    class: FailureClass::Other,
                    ..
                }
        ) || self.shared.hosting == Hosting::Once;
        if lock.is_some() {
            self.shared.home.or_report(turns.acknowledge_stop());
        }
        // The next caller must find the session saved, so a process that is ending keeps the turn.
        let lock = lock.filter(|_| is_spent);
        let listener = order.listener.clone();
        drop(limits);
        drop(order);
        let _ = listener.send(TurnStep::Result(result));
        if lock.is_some() {
            self.detach().await;
        }
    }

    async fn answer(
        &mut self,
        order: &QueuedTurn,
        limits: &Deadlines<'_>,
        stage: &mut TurnSetup,
    ) -> TurnResult {
        limits.show(TurnStep::Prompt {
            text: Some(order.request.ask.text.clone()),
        });
        let mut notes = Vec::new();
        let mut was_cut_off = false;
        for attempt in 0.. {
            let prepared = tokio::select! {
                prepared = self.prepare(order, limits, stage, &mut notes) => prepared,
                ending = limits.reached() => Err(ending.into()),
            };
            let prompt = (attempt == 0).then(|| TurnStep::Prompt {
                text: Some(order.request.ask.text.clone()),
            });
            for step in prompt
                .into_iter()
                .chain(notes.drain(..).map(TurnStep::Note))
            {
                if let Err(error) = stage.transcript.record(&step) {
                    return Ending::from(error).into();
                }
                if let TurnStep::Note(_) = step {
                    limits.show(step);
                }
            }
            let outcome = match prepared {
                Ok(text) if was_cut_off && !order.request.is_command() => {
                    self.prompt(order, limits, stage, format!("{CUT_OFF}\n\n{text}"))
                        .await
                }
                Ok(text) => self.prompt(order, limits, stage, text).await,
                Err(setback) => Err(setback),
            };
            match outcome {
                Ok(result) => return result,
                Err(Interruption::Evicted) if attempt < MAX_RERUNS => {
                    notes.push(Note::Rerun);
                    was_cut_off = true;
                }
                Err(Interruption::Lost(_)) if attempt < MAX_RERUNS => self.detach().await,
                Err(setback) => return setback.into_ending().into(),
            }
        }
        Ending::Cancelled.into()
    }

    /// Gets a session that is ready for the prompt, and returns the prompt's whole text.
    async fn prepare(
        &mut self,
        order: &QueuedTurn,
        limits: &Deadlines<'_>,
        stage: &mut TurnSetup,
        notes: &mut Vec<Note>,
    ) -> Result<String, Interruption> {
        let TurnSetup {
            plan,
            transcript,
            summary,
            ..
        } = stage;
        let is_current = |attached: &Attached| {
            let place = (&attached.launch, attached.conversation, attached.turns);
            attached.link.is_alive()
                && attached.toolbox == plan.toolbox
                && place == (&plan.launch, plan.named.agent.conversation, summary.turns)
        };
        let attached = if let Some(attached) =
            self.attached.take_if(|attached| is_current(attached))
        {
            self.attached.insert(attached)
        } else {
            // A new conversation can keep the process; a session that another caller has added
            // to must be read again.
            let other = self
                .attached
                .as_ref()
                .filter(|old| old.conversation != plan.named.agent.conversation);
            let _kept = other
                .filter(|old| old.launch == plan.launch)
                .map(|old| old.link.clone());
            self.detach().await;
            let link = self.shared.link(plan, &self.turns).await?;
            if let Some(package) = plan.provider.download() {
                report_fetching(&link, package, limits).await;
            }
            if !plan.untrusted_files.is_empty() {
                let agent = plan.named.name.clone();
                let files = plan.untrusted_files.clone();
                notes.push(Note::Untrusted {
                    agent,
                    files,
                    first: summary.session.is_none(),
                });
            }
            summary.turn_to(&plan.provider.id, transcript)?;
            let attached = Attached::open(&self.shared.home, link, plan, summary, notes).await?;
            self.shared.home.or_report(
                self.shared
                    .home
                    .save_models(&plan.provider.id, &attached.models()),
            );
            self.attached.insert(attached)
        };
        if let Some(straggler) = attached.straggler.take() {
            let _ = timeout(STRAGGLER_PATIENCE, straggler).await;
        }
        let mut proof = String::new();
        if let Some(route) = &attached.route {
            route.entrance.require_intact()?;
            if attached.has_blanket(plan) {
                route.entrance.note_proof()?;
            } else if plan.wants_blanket {
                proof = format!("[desk] {PROOF_REQUEST}\n\n");
            }
        }
        attached.configure(plan, notes).await?;
        while let Ok(incoming) = attached.inbox.try_recv() {
            match incoming {
                Incoming::Update(update, _) => drop(note_session(&update, attached, summary)),
                Incoming::Permission(_, responder) => {
                    drop(responder.respond(permissions::cancelled()));
                }
            }
        }
        let request = &order.request;
        if request.is_command() {
            return Ok(request.ask.text.clone());
        }
        let handover = if attached.remote.caught_up {
            String::new()
        } else {
            preface::handover(transcript, attached.remote.heard_to)?
        };
        let role = preface::role(&attached.remote.role, &plan.named.agent.role);
        Ok(format!(
            "{role}{handover}{proof}{}",
            request.prompt.as_ref().unwrap_or(&request.ask.text)
        ))
    }

    fn running<'a>(
        &'a mut self,
        limits: &'a Deadlines<'a>,
        stage: &'a mut TurnSetup,
        request: Option<&TurnRequest>,
    ) -> Option<Running<'a>> {
        let home = &self.shared.home;
        let attached = self.attached.as_mut()?;
        let TurnSetup {
            plan,
            settings,
            transcript,
            summary,
        } = stage;
        let is_attended = request.is_some_and(|request| request.ask.attended);
        let can_ask = is_attended || self.shared.hosting == Hosting::Server;
        let patience = can_ask.then_some(settings.permission_timeout);
        let channel = request.and_then(|request| request.channel.as_ref());
        let judge = Judge::new(home, plan, attached, channel);
        let reports_before = attached
            .route
            .as_ref()
            .map_or(0, |route| route.entrance.reports());
        Some(Running {
            turn: Turn::new(
                plan.named.dir.clone(),
                attached.earlier_requests.clone(),
                Instant::now(),
            ),
            permissions: Permissions::new(home, &plan.named, judge, patience),
            home,
            plan,
            limits,
            attached,
            transcript,
            summary,
            cost: None,
            channel: request.map_or_else(|| self.background.channel(), |_| channel.cloned()),
            prompt_bytes: 0,
            reports_before,
            edits: Default::default(),
            stalled: None,
            cancelled: None,
        })
    }

    async fn prompt(
        &mut self,
        order: &QueuedTurn,
        limits: &Deadlines<'_>,
        stage: &mut TurnSetup,
        text: String,
    ) -> Result<TurnResult, Interruption> {
        let request = &order.request;
        let mut running = self
            .running(limits, stage, Some(request))
            .ok_or(Interruption::Evicted)?;
        running.prompt_bytes = text.len();
        let images = if running.attached.capabilities.images {
            &request.images[..]
        } else {
            &[]
        };
        let facts = &running.plan.provider.facts;
        let blocks = preface::blocks(&text, images, facts, request.is_command());
        let prompt = json!({"sessionId": running.attached.remote.id, "prompt": blocks});
        let reply = running.attached.link.request("session/prompt", prompt);
        let (ending, reply) = match running.prompted(reply).await {
            Ok(ended) => ended,
            Err(Interruption::Ended(ending)) => (ending, None),
            Err(Interruption::Lost(ending)) if running.turn.has_begun() => (ending, None),
            Err(setback) => {
                running.finish(Ending::Cancelled, None);
                return Err(setback);
            }
        };
        let command = request.ask.slash_command().filter(|_| request.is_command());
        let ending = running
            .escape()
            .unwrap_or_else(|| running.settle(ending, command));
        // A session that has heard no prompt is not worth loading, and some agents cannot.
        if running.turn.has_begun()
            || reply
                .as_ref()
                .is_some_and(|reply| reply["stopReason"] != "cancelled")
        {
            if !request.is_command() {
                running.attached.remote.caught_up = true;
                running.attached.remote.role = running.plan.named.agent.role.clone();
            }
            running.summary.session = Some(running.attached.remote.clone());
        }
        let result = running.finish(ending, reply.as_ref());
        let tasks = running.turn.background_tasks;

        self.background.add(
            request.late_results.as_ref(),
            tasks,
            &self.shared.awaited_tasks,
        );
        Ok(result)
    }

    /// Records the end of a turn.
    fn close_turn(&mut self, stage: &mut TurnSetup, result: TurnResult) -> TurnResult {
        let TurnSetup {
            transcript,
            summary,
            settings,
            ..
        } = stage;
        summary.turns += 1;
        summary.usage.add(&result.usage);
        summary.last_turn_at = Some(Timestamp::now());
        if let Some(attached) = &mut self.attached {
            attached.turns = summary.turns;
        }
        self.warm_until = Instant::now().checked_add(settings.keep_warm);
        let recorded = transcript
            .record(&TurnStep::Result(result.clone()))
            .and_then(|()| transcript.save_summary(summary));
        self.shared.home.or_report(recorded);
        result
    }

    /// Handles an update between turns: a late title, or the start of a turn of the agent's own.
    async fn between_turns(&mut self, incoming: Incoming) {
        let is_announced = match &incoming {
            Incoming::Update(update, _) if !Turn::is_opening(update) => {
                return self.note_late(update);
            }
            Incoming::Update(update, _) => dialect::starts_own_turn(update),
            Incoming::Permission(..) => false,
        };
        let turns = self.turns.clone();
        let closing = self.shared.closing.subscribe();
        let lock = self.shared.home.or_report(turns.try_begin(None)).flatten();
        let stage = self.stage().ok().filter(|stage| self.is_attached_to(stage));
        // If someone else has the agent by now, this session must not act beside theirs.
        let (Some(_lock), Some(mut stage)) = (lock, stage) else {
            return self.detach().await;
        };
        let limits = Deadlines {
            turns: &turns,
            listener: None,
            closing,
            since: Instant::now(),
            timeout: None,
            silence: stage.settings.idle_timeout,
            tool: stage.settings.tool_timeout,
        };
        let Some(mut running) = self.running(&limits, &mut stage, None) else {
            return;
        };
        running.turn.add(TurnStep::Prompt { text: None });
        running.receive(incoming);
        let ending = running.unprompted(is_announced).await;
        let result = running.finish(ending, None);
        let result = self.close_turn(&mut stage, result);
        self.background.report(result);
        self.shared.home.or_report(turns.acknowledge_stop());
    }

    fn is_attached_to(&self, stage: &TurnSetup) -> bool {
        let place = (stage.plan.named.agent.conversation, stage.summary.turns);
        self.attached
            .as_ref()
            .is_some_and(|attached| (attached.conversation, attached.turns) == place)
    }

    fn note_late(&mut self, update: &Value) {
        let Some(attached) = &mut self.attached else {
            return;
        };
        attached.options.learn(update);
        attached
            .earlier_requests
            .extend(dialect::phase(update).and_then(|phase| phase.request.map(str::to_owned)));
        let conversation = attached.conversation;
        // Whoever has the turn by now writes the summary.
        if update["title"].is_string()
            && let Ok(Some(_lock)) = self.turns.try_begin(None)
        {
            self.save_title(conversation, update);
        }
    }

    fn save_title(&self, conversation: u32, update: &Value) {
        let Some(title) = title(update) else { return };
        let home = &self.shared.home;
        home.or_report(
            Transcript::open(home, &self.named.agent.id, conversation).and_then(|transcript| {
                match transcript.summary()? {
                    Summary { title: Some(_), .. } => Ok(()),
                    summary => transcript.save_summary(&Summary {
                        title: Some(title),
                        ..summary
                    }),
                }
            }),
        );
    }

    /// Gives up the session. If nobody else has the process, waits until it has gone.
    async fn detach(&mut self) {
        self.background.clear();
        let Some(Attached {
            link,
            mut inbox,
            remote,
            capabilities,
            conversation,
            ..
        }) = self.attached.take()
        else {
            return;
        };
        if Arc::strong_count(&link) > 1 {
            if capabilities.close {
                let _ = timeout(
                    IDLE_CHECK,
                    link.request("session/close", json!({"sessionId": remote.id})),
                )
                .await;
            }
            return;
        }
        let exited = link.exited();
        drop(link);
        // Another agent may have taken the process up in this very moment.
        let _ = timeout(STRAGGLER_PATIENCE / 3, exited).await;
        while let Ok(Incoming::Update(update, _)) = inbox.try_recv() {
            self.save_title(conversation, &update);
        }
    }
}

/// Waits for a new process's first word, which takes long if npx has to download it.
async fn report_fetching(link: &Link, package: &str, limits: &Deadlines<'_>) {
    let started = Instant::now();
    let mut greeting = std::pin::pin!(link.capabilities());
    while timeout(FETCH_REPORT, &mut greeting).await.is_err() {
        let seconds = started.elapsed().as_secs();
        limits.show(TurnStep::Note(Note::Fetching {
            package: package.into(),
            seconds,
        }));
    }
}

async fn take_turn(limits: &Deadlines<'_>, order: &QueuedTurn) -> Result<TurnLock, Ending> {
    for attempt in 0_u64.. {
        if let Some(ending) = limits.while_waiting() {
            return Err(ending);
        }
        if let Some(lock) = limits.turns.try_begin(order.request.channel.as_ref())? {
            return Ok(lock);
        }
        if attempt == 0 {
            limits.show(TurnStep::Note(Note::Waiting));
        }
        sleep(TICK).await;
    }
    Err(Ending::Cancelled)
}
