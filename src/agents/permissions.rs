//! Answers an agent's permission requests: by policy, or once a person has.

use std::time::{Duration, Instant};

use agent_client_protocol::v1::Responder;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::policy::Judge;
use super::turn::{Output, Turn};
use crate::Result;
use crate::fs::ids;
use crate::protocol::agent::Policy;
use crate::protocol::agent::rule::Rule;
use crate::protocol::agent::turn::{Decider, Decision, Permit, TurnStep};
use crate::protocol::{NamedAgent, Session};
use crate::store::{Home, OpenPermit};

pub fn cancelled() -> Value {
    json!({"outcome": {"outcome": "cancelled"}})
}

struct OpenRequest {
    params: Value,
    responder: Responder,
    decision: Decision,
}

impl OpenRequest {
    /// Finds an option by kind, because ids differ between agents and some list "always" first.
    fn option(&self, kind: &str) -> Option<&Value> {
        let mut options = self.params["options"].as_array().into_iter().flatten();
        options
            .find(|option| option["kind"] == kind)
            .map(|option| &option["optionId"])
    }
}

pub struct Permissions {
    home: Home,
    named: NamedAgent,
    /// The judge of requests, or `None` once the turn is cancelled.
    judge: Option<Judge>,
    /// How long a person has to answer. `None` if there is nobody to ask.
    patience: Option<Duration>,
    waiting: Vec<(OpenRequest, OpenPermit, Instant)>,
    /// The decided replies. They are sent only once the files that the call changes are saved.
    replies: Vec<(Responder, Value)>,
    pub first_denial: Option<Decision>,
}

impl Permissions {
    pub fn new(home: &Home, named: &NamedAgent, judge: Judge, patience: Option<Duration>) -> Self {
        Self {
            home: home.clone(),
            named: named.clone(),
            judge: Some(judge),
            patience,
            waiting: Vec::new(),
            replies: Vec::new(),
            first_denial: None,
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn receive(&mut self, turn: &mut Turn, params: Value, responder: Responder) {
        let call = turn.asking(&params["toolCall"], Instant::now());
        let target = call.target(&self.named.dir);
        let by = Decider::Unattended;
        let decision = Decision {
            kind: call.kind,
            target,
            allowed: false,
            by,
        };
        let request = OpenRequest {
            params,
            responder,
            decision,
        };
        // "Always" would outlast this request, and only `allow` or a person may grant that much.
        let is_narrow = |judge: &&Judge| {
            matches!(judge.policy, Policy::Allow | Policy::Deny)
                || request.option("allow_once").is_some()
        };
        let judge = self.judge.as_ref().filter(is_narrow);
        if let Some((allowed, by)) = judge.and_then(|judge| judge.decide(&call, &self.rules())) {
            return self.settle(turn, request, allowed, by);
        }
        let opened = self
            .patience
            .and_then(|patience| self.home.or_report(self.open(&request.decision, patience)));
        match opened {
            Some((permit, open)) => {
                turn.outputs.push(Output::Show(TurnStep::Asking(permit)));
                self.waiting.push((request, open, Instant::now()));
            }
            None => self.settle(turn, request, false, Decider::Unattended),
        }
    }

    /// Reads the rules afresh, since the operator may have added or removed one during the turn.
    fn rules(&self) -> Vec<Rule> {
        let now = self
            .home
            .session(&self.named.name)
            .ok()
            .flatten()
            .and_then(Session::into_agent);
        now.filter(|now| now.agent.id == self.named.agent.id)
            .map_or(Vec::new(), |now| now.agent.allow)
    }

    fn open(
        &self,
        Decision { kind, target, .. }: &Decision,
        patience: Duration,
    ) -> Result<(Permit, OpenPermit)> {
        let permit = Permit {
            id: format!("p-{}", &ids::hex(1)?[..6]).parse()?,
            agent: self.named.name.clone(),
            kind: *kind,
            target: target.clone(),
            expires_at: Timestamp::now()
                .checked_add(patience)
                .unwrap_or(Timestamp::MAX),
        };
        let open = OpenPermit::new(&self.home, &permit)?;
        Ok((permit, open))
    }

    pub fn poll(&mut self, turn: &mut Turn) {
        for (request, open, since) in std::mem::take(&mut self.waiting) {
            match open.answer() {
                Some(allowed) => self.settle(turn, request, allowed, Decider::Human),
                None if Some(since.elapsed()) >= self.patience => {
                    self.settle(turn, request, false, Decider::Expiry);
                }
                None => self.waiting.push((request, open, since)),
            }
        }
    }

    /// Withdraws the waiting requests, and grants nothing from now on.
    pub fn cancel(&mut self, turn: &mut Turn) {
        (self.judge, self.patience) = (None, None);
        for (request, ..) in std::mem::take(&mut self.waiting) {
            self.settle(turn, request, false, Decider::Cancellation);
        }
    }

    fn settle(&mut self, turn: &mut Turn, request: OpenRequest, allow: bool, by: Decider) {
        let granted = request
            .option("allow_once")
            .or(request.option("allow_always"))
            .filter(|_| allow);
        let chosen = granted.or(request
            .option("reject_once")
            .filter(|_| by != Decider::Cancellation));
        let reply = chosen.map_or_else(
            cancelled,
            |id| json!({"outcome": {"outcome": "selected", "optionId": id}}),
        );
        let decision = Decision {
            allowed: granted.is_some(),
            by,
            ..request.decision.clone()
        };
        turn.heard_at = Instant::now();
        turn.add(TurnStep::Permission(decision.clone()));
        if !decision.allowed {
            turn.deny(&request.params["toolCall"], Instant::now());
            self.first_denial.get_or_insert(decision);
        }
        self.replies.push((request.responder, reply));
    }

    pub fn send_replies(&mut self) {
        for (responder, reply) in self.replies.drain(..) {
            // An agent that has gone is noticed elsewhere.
            let _ = responder.respond(reply);
        }
    }
}
