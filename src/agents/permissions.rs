//! Answers an agent's permission requests: by policy, or once a person has.

use std::time::{Duration, Instant};

use agent_client_protocol::v1::Responder;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::attach::Plan;
use super::policy;
use super::toolbox::Toolbox;
use super::turn::{Output, Turn};
use crate::Result;
use crate::protocol::NamedAgent;
use crate::protocol::agent::Policy;
use crate::protocol::turn::{Decider, Decision, Permit, Step};
use crate::store::{Home, OpenPermit, mint};

pub fn cancelled() -> Value {
    json!({"outcome": {"outcome": "cancelled"}})
}

struct Request {
    params: Value,
    responder: Responder,
    decision: Decision,
}

impl Request {
    /// Ids differ between agents, and some list "always" first.
    fn option(&self, kind: &str) -> Option<&Value> {
        let mut options = self.params["options"].as_array().into_iter().flatten();
        options.find(|option| option["kind"] == kind).map(|option| &option["optionId"])
    }
}

pub struct Permissions {
    home: Home,
    named: NamedAgent,
    toolbox: Toolbox,
    policy: Policy,
    /// How long a person has. `None` if there is nobody to ask.
    patience: Option<Duration>,
    waiting: Vec<(Request, OpenPermit, Instant)>,
    /// Decided. They are sent only once the files that the call changes have been saved.
    replies: Vec<(Responder, Value)>,
    pub first_denial: Option<Decision>,
}

impl Permissions {
    pub fn new(home: &Home, plan: &Plan, patience: Option<Duration>) -> Self {
        Self {
            home: home.clone(),
            named: plan.named.clone(),
            toolbox: plan.toolbox.clone(),
            policy: plan.policy,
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
        let (dir, by) = (&self.named.dir, Decider::Policy(self.policy));
        let decision = Decision { kind: call.kind, target: call.target(dir), allowed: false, by };
        let request = Request { params, responder, decision };
        // "Always" would outlast this request, and only `allow` or a person may grant that much.
        let is_narrow = self.policy != Policy::Edits || request.option("allow_once").is_some();
        let verdict = policy::decide(self.policy, &call, &self.toolbox, dir, self.home.path())
            .filter(|_| is_narrow);
        if let Some(allowed) = verdict {
            return self.settle(turn, request, allowed, by);
        }
        let opened = self
            .patience
            .and_then(|patience| self.home.or_report(self.open(&request.decision, patience)));
        match opened {
            Some((permit, open)) => {
                turn.outputs.push(Output::Show(Step::Asking(permit)));
                self.waiting.push((request, open, Instant::now()));
            }
            None => self.settle(turn, request, false, Decider::Unattended),
        }
    }

    fn open(
        &self,
        Decision { kind, target, .. }: &Decision,
        patience: Duration,
    ) -> Result<(Permit, OpenPermit)> {
        let permit = Permit {
            id: format!("p-{}", &mint::hex(1)?[..6]).parse()?,
            agent: self.named.name.clone(),
            kind: *kind,
            target: target.clone(),
            expires_at: Timestamp::now().checked_add(patience).unwrap_or(Timestamp::MAX),
        };
        let open = OpenPermit::new(&self.home, &permit)?;
        Ok((permit, open))
    }

    pub fn poll(&mut self, turn: &mut Turn) {
        for (request, open, since) in std::mem::take(&mut self.waiting) {
            match open.answer() {
                Some(allowed) => self.settle(turn, request, allowed, Decider::Human),
                None if Some(since.elapsed()) >= self.patience => {
                    self.settle(turn, request, false, Decider::Expiry)
                }
                None => self.waiting.push((request, open, since)),
            }
        }
    }

    /// Withdraws what waits, and grants nothing from now on.
    pub fn cancel(&mut self, turn: &mut Turn) {
        (self.policy, self.patience) = (Policy::Ask, None);
        for (request, ..) in std::mem::take(&mut self.waiting) {
            self.settle(turn, request, false, Decider::Cancellation);
        }
    }

    fn settle(&mut self, turn: &mut Turn, request: Request, allow: bool, by: Decider) {
        let granted =
            request.option("allow_once").or(request.option("allow_always")).filter(|_| allow);
        let chosen =
            granted.or(request.option("reject_once").filter(|_| by != Decider::Cancellation));
        let reply = chosen.map_or_else(
            cancelled,
            |id| json!({"outcome": {"outcome": "selected", "optionId": id}}),
        );
        let decision = Decision { allowed: granted.is_some(), by, ..request.decision.clone() };
        turn.heard_at = Instant::now();
        turn.add(Step::Permission(decision.clone()));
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
