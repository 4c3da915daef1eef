//! An ACP agent for tests, which does what `script.json` in its folder says.
//!
//! The script has `capabilities`, replies that replace the usual ones under `replies` (by method),
//! and `rules`: `[word, [action, …]]` pairs. The first rule whose words all stand in the session's
//! role or the prompt's last paragraph (in a job its question, and all of a task's prompt) is played; with none, that is echoed. Everything
//! received is appended to `received.jsonl`, with this process's id and the time.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

#[derive(Default)]
struct State {
    roles: HashMap<String, String>,
    cancelled: Vec<String>,
    answers: HashMap<String, Value>,
    steered: Option<String>,
}

type Shared = Arc<Mutex<State>>;

fn emit(bytes: &[u8]) {
    let mut out = std::io::stdout().lock();
    let _ = out.write_all(bytes).and_then(|()| out.flush());
}

fn send(mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    emit(format!("{message}\n").as_bytes());
}

fn update(session: &str, update: &Value) {
    send(json!({"method": "session/update", "params": {"sessionId": session, "update": update}}));
}

fn say(session: &str, text: &str) {
    update(
        session,
        &json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}),
    );
}

fn until<T>(mut check: impl FnMut() -> Option<T>) -> T {
    loop {
        if let Some(value) = check() {
            return value;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn play(state: &Shared, id: &Value, session: &str, actions: &[Value]) {
    let mut has_replied = false;
    let mut reply = |mut message: Value| {
        message["id"] = id.clone();
        if !std::mem::replace(&mut has_replied, true) {
            send(message);
        }
    };
    let is_cancelled = || {
        state
            .lock()
            .unwrap()
            .cancelled
            .iter()
            .any(|cancelled| cancelled == session)
    };
    for action in actions {
        let (verb, value) = action.as_object().unwrap().iter().next().unwrap();
        let text = value.as_str().unwrap_or_default();
        match verb.as_str() {
            "say" => say(session, text),
            "update" => update(session, value),
            "raw" => emit(
                &serde_json::from_value::<Vec<u8>>(value.clone())
                    .unwrap_or_else(|_| text.replace("SESSION", session).into()),
            ),
            "stderr" => eprintln!("{text}"),
            "shell" => drop(
                std::process::Command::new("sh")
                    .args(["-c", text])
                    .stdout(std::io::stderr())
                    .status(),
            ),
            "exit" => std::process::exit(value.as_i64().unwrap() as i32),
            "result" | "error" => reply(action.clone()),
            "hang" => until(|| None::<()>),
            "until" => {
                if until(|| (is_cancelled() || Path::new(text).exists()).then(is_cancelled)) {
                    return reply(json!({"result": {"stopReason": "cancelled"}}));
                }
            }
            "steered" => say(session, &until(|| state.lock().unwrap().steered.take())),
            "request" | "permit" => {
                let key = format!("{session}-{id}-{}", value.to_string().len());
                let options = [
                    ("always", "allow_always"),
                    ("yes", "allow_once"),
                    ("no", "reject_once"),
                ];
                let options =
                    options.map(|(id, kind)| json!({"optionId": id, "name": id, "kind": kind}));
                let method = if verb == "permit" {
                    "session/request_permission"
                } else {
                    text
                };
                send(
                    json!({"id": key, "method": method, "params": {"sessionId": session, "toolCall": value, "options": options}}),
                );
                let answer = until(|| state.lock().unwrap().answers.remove(&key));
                let outcome = &answer["result"]["outcome"];
                let chosen = outcome["optionId"].as_str().or(outcome["outcome"].as_str());
                say(
                    session,
                    &chosen.map_or_else(|| answer["error"]["code"].to_string(), str::to_owned),
                );
            }
            other => panic!("unknown action {other}"),
        }
    }
    reply(
        json!({"result": {"stopReason": "end_turn", "usage": {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110}}}),
    );
}

fn prompt(state: &Shared, script: &Value, id: Value, params: &Value) {
    let session = params["sessionId"].as_str().unwrap().to_owned();
    let text = params["prompt"][0]["text"].as_str().unwrap();
    let question = text
        .split_once("Answer this:\n")
        .and_then(|(_, rest)| rest.split_once(">\n")?.1.split_once("\n</message>"));
    let of_board = text.find("[desk] [#").map(|start| &text[start..]);
    let last_paragraph = text.rsplit("\n\n").next().unwrap();
    let last = question.map_or(of_board.unwrap_or(last_paragraph), |(body, _)| body);
    let mut locked = state.lock().unwrap();
    locked.cancelled.retain(|cancelled| *cancelled != session);
    let subject = format!(
        "{} {last}",
        locked.roles.get(&session).cloned().unwrap_or_default()
    );
    let applies = |rule: &&Value| {
        rule[0]
            .as_str()
            .unwrap()
            .split(' ')
            .all(|word| subject.contains(word))
    };
    let rule = script["rules"]
        .as_array()
        .into_iter()
        .flatten()
        .find(applies);
    let actions = rule.map_or_else(
        || vec![json!({"say": format!("echo: {last}")})],
        |rule| rule[1].as_array().unwrap().clone(),
    );
    let state = state.clone();
    std::thread::spawn(move || play(&state, &id, &session, &actions));
}

fn select(id: &str, category: &str, values: &[&str]) -> Value {
    let options: Vec<Value> = values
        .iter()
        .map(|value| json!({"value": value, "name": value.to_uppercase()}))
        .collect();
    json!({"id": id, "name": id, "category": category, "type": "select", "currentValue": values[0], "options": options})
}

fn usual_reply(state: &Shared, script: &Value, method: &str, params: &Value) -> Value {
    match method {
        "initialize" => {
            let usual = json!({"loadSession": true, "sessionCapabilities": {"resume": {}, "systemPrompt": {}}});
            let capabilities = Some(&script["capabilities"])
                .filter(|own| !own.is_null())
                .unwrap_or(&usual);
            json!({"protocolVersion": 1, "agentCapabilities": capabilities, "_meta": {"steering": {"supported": script["steering"]}}})
        }
        "session/new" | "session/load" | "session/resume" => {
            let roles = &mut state.lock().unwrap().roles;
            let fresh = format!("s-{}-{}", std::process::id(), roles.len());
            let session = params["sessionId"].as_str().unwrap_or(&fresh);
            roles.insert(
                session.into(),
                params["systemPrompt"]["content"][0]["text"]
                    .as_str()
                    .unwrap_or_default()
                    .into(),
            );
            if method == "session/load" {
                say(session, "REPLAYED");
            }
            json!({"sessionId": session, "configOptions": [
                select("model", "model", &["small", "large"]),
                select("effort", "thought_level", &["low", "high", "max"]),
                select("mode", "mode", &["auto", "default", "fullAccess"]),
                select("fast", "speed", &["off", "on"]),
            ]})
        }
        "_session/steering" => {
            state.lock().unwrap().steered = params["prompt"][0]["text"]
                .as_str()
                .map(|text| format!("steered: {text}"));
            json!({"outcome": "injected"})
        }
        _ => json!({}),
    }
}

pub fn main() {
    let state = Shared::default();
    let mut log = std::fs::OpenOptions::new()
        .append(true)
        .create(true)
        .open("received.jsonl")
        .unwrap();
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let mut message: Value = serde_json::from_str(&line).unwrap();
        message["pid"] = std::process::id().into();
        message["at"] = jiff::Timestamp::now().as_microsecond().into();
        log.write_all(format!("{message}\n").as_bytes()).unwrap();
        let script = std::fs::read("script.json")
            .map_or(Value::Null, |bytes| serde_json::from_slice(&bytes).unwrap());
        let (id, params) = (message["id"].clone(), &message["params"]);
        match message["method"].as_str() {
            None => drop(
                state
                    .lock()
                    .unwrap()
                    .answers
                    .insert(id.as_str().unwrap_or_default().into(), message),
            ),
            Some("session/cancel") => state
                .lock()
                .unwrap()
                .cancelled
                .push(params["sessionId"].as_str().unwrap().into()),
            Some("session/prompt") => prompt(&state, &script, id, params),
            Some(_) if id.is_null() => {}
            Some(method) => match script["replies"][method].clone() {
                Value::Null => {
                    send(json!({"id": id, "result": usual_reply(&state, &script, method, params)}))
                }
                Value::String(_) => {}
                mut reply => {
                    reply["id"] = id;
                    send(reply);
                }
            },
        }
    }
}
