//! Answers an agent's permission requests: by policy, or once a person has decided.

use std::time::{Duration, Instant};

use agent_client_protocol::v1::Responder;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::inbox::cancelled_reply;
use super::policy::{PermissionPolicy, PermissionVerdict};
use super::tool_call::ToolCall;
use super::turn::{Turn, TurnOutput};
use crate::Result;
use crate::fs::ids;
use crate::protocol::agent::Policy;
use crate::protocol::agent::rule::Rule;
use crate::protocol::agent::turn::{Decider, Decision, Permit, ToolKind, TurnStep};
use crate::protocol::{NamedAgent, Session};
use crate::store::{Home, OpenPermit};

/// A request that has not been answered yet.
struct OpenRequest {
    params: Value,
    responder: Responder,
    kind: ToolKind,
    target: String,
}

impl OpenRequest {
    /// Finds an option by kind, because ids differ between agents and some list "always" first.
    fn option_id(&self, kind: &str) -> Option<&Value> {
        let options = self.params["options"].as_array()?;
        let option = options.iter().find(|option| option["kind"] == kind)?;
        Some(&option["optionId"])
    }

    fn allowing_option(&self) -> Option<&Value> {
        self.option_id("allow_once")
            .or(self.option_id("allow_always"))
    }
}

/// A request that a person has been asked to decide.
struct WaitingRequest {
    request: OpenRequest,
    permit: OpenPermit,
    asked_at: Instant,
}

/// The permission requests of one turn.
pub struct Permissions {
    home: Home,
    named: NamedAgent,
    /// `None` once the turn is cancelled.
    policy: Option<PermissionPolicy>,
    /// How long a person has to answer. `None` if there is nobody to ask.
    answer_timeout: Option<Duration>,
    waiting: Vec<WaitingRequest>,
    /// The decided replies. They are sent only once the files that the call changes are saved.
    unsent_replies: Vec<(Responder, Value)>,
    /// The turn's first denied request, which turns an ordinary ending into `Denied`.
    pub first_denial: Option<Decision>,
}

impl Permissions {
    pub fn new(
        home: &Home,
        named: &NamedAgent,
        policy: PermissionPolicy,
        answer_timeout: Option<Duration>,
    ) -> Self {
        Self {
            home: home.clone(),
            named: named.clone(),
            policy: Some(policy),
            answer_timeout,
            waiting: Vec::new(),
            unsent_replies: Vec::new(),
            first_denial: None,
        }
    }

    /// Whether a request is waiting for a person.
    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn receive(&mut self, turn: &mut Turn, params: Value, responder: Responder) {
        let call = turn.call_asks_permission(&params["toolCall"], Instant::now());
        let request = OpenRequest {
            params,
            responder,
            kind: call.kind,
            target: call.target(&self.named.dir),
        };
        match self.decide_by_policy(&request, &call) {
            Some(verdict) => self.answer(turn, request, verdict),
            None => self.ask_person(turn, request),
        }
    }

    /// Returns `None` if the policy does not decide, or the turn has been cancelled.
    fn decide_by_policy(
        &self,
        request: &OpenRequest,
        call: &ToolCall,
    ) -> Option<PermissionVerdict> {
        let policy = self.policy.as_ref()?;
        // If the agent offers no "allow once", approving means "allow always". That would outlast
        // this request, so only the `allow` policy or a person may grant it.
        let is_unconditional = matches!(policy.policy, Policy::Allow | Policy::Deny);
        if !is_unconditional && request.option_id("allow_once").is_none() {
            return None;
        }
        policy.decide(call, &self.current_rules())
    }

    /// Reads the rules afresh, since the operator may have added or removed one during the turn.
    fn current_rules(&self) -> Vec<Rule> {
        let session = self.home.session(&self.named.name).ok().flatten();
        match session.and_then(Session::into_agent) {
            Some(current) if current.agent.id == self.named.agent.id => current.agent.allow,
            _ => Vec::new(),
        }
    }

    /// Denies the request if nobody can be asked.
    fn ask_person(&mut self, turn: &mut Turn, request: OpenRequest) {
        if let Some(timeout) = self.answer_timeout
            && let Some((shown, permit)) = self.home.or_report(self.publish(&request, timeout))
        {
            turn.outputs.push(TurnOutput::Show(TurnStep::Asking(shown)));
            self.waiting.push(WaitingRequest {
                request,
                permit,
                asked_at: Instant::now(),
            });
        } else {
            self.answer(turn, request, PermissionVerdict::deny(Decider::Unattended));
        }
    }

    /// Writes the request where `ta permit` can answer it.
    fn publish(&self, request: &OpenRequest, timeout: Duration) -> Result<(Permit, OpenPermit)> {
        let permit = Permit {
            id: format!("p-{}", &ids::hex(1)?[..6]).parse()?,
            agent: self.named.name.clone(),
            kind: request.kind,
            target: request.target.clone(),
            expires_at: Timestamp::now()
                .checked_add(timeout)
                .unwrap_or(Timestamp::MAX),
        };
        let open = OpenPermit::new(&self.home, &permit)?;
        Ok((permit, open))
    }

    /// Answers the waiting requests that a person has decided, and those that have expired.
    pub fn poll(&mut self, turn: &mut Turn) {
        for waiting in std::mem::take(&mut self.waiting) {
            if let Some(is_allowed) = waiting.permit.answer() {
                let by = Decider::Human;
                self.answer(turn, waiting.request, PermissionVerdict { is_allowed, by });
            } else if self.has_expired(&waiting) {
                self.answer(
                    turn,
                    waiting.request,
                    PermissionVerdict::deny(Decider::Expiry),
                );
            } else {
                self.waiting.push(waiting);
            }
        }
    }

    fn has_expired(&self, waiting: &WaitingRequest) -> bool {
        self.answer_timeout
            .is_none_or(|timeout| waiting.asked_at.elapsed() >= timeout)
    }

    /// Withdraws the waiting requests, and grants nothing from now on.
    pub fn cancel(&mut self, turn: &mut Turn) {
        self.policy = None;
        self.answer_timeout = None;
        for waiting in std::mem::take(&mut self.waiting) {
            self.answer(
                turn,
                waiting.request,
                PermissionVerdict::deny(Decider::Cancellation),
            );
        }
    }

    /// Records the decision, and queues the reply. A request that offers no way to allow it is
    /// denied.
    fn answer(&mut self, turn: &mut Turn, request: OpenRequest, verdict: PermissionVerdict) {
        let is_allowed = verdict.is_allowed && request.allowing_option().is_some();
        let option = if is_allowed {
            request.allowing_option()
        } else if verdict.by == Decider::Cancellation {
            None
        } else {
            request.option_id("reject_once")
        };
        let reply = match option {
            Some(id) => json!({"outcome": {"outcome": "selected", "optionId": id}}),
            None => cancelled_reply(),
        };

        let decision = Decision {
            kind: request.kind,
            target: request.target,
            allowed: is_allowed,
            by: verdict.by,
        };
        turn.heard_at = Instant::now();
        turn.add(TurnStep::Permission(decision.clone()));
        if !is_allowed {
            turn.fail_call(&request.params["toolCall"], Instant::now());
            self.first_denial.get_or_insert(decision);
        }
        self.unsent_replies.push((request.responder, reply));
    }

    pub fn send_replies(&mut self) {
        for (responder, reply) in self.unsent_replies.drain(..) {
            // An agent that has gone is noticed elsewhere.
            let _ = responder.respond(reply);
        }
    }
}
