//! A model server on loopback, for real agent programs to talk to.
//!
//! It obeys the last order in the newest user text: `[[say TEXT]]`, `[[run COMMAND]]`, `[[sandboxed COMMAND]]`,
//! `[[read PATH]]`, `[[write PATH]]`, `[[tool NAME JSON]]`, `[[fail STATUS CODE]]` or `[[stall]]`. In an order, `((` and
//! `))` stand for the brackets of an order to pass on, and `(at)` for the `@` of a mention. `[[steps FILE]]` names a
//! file with one order for a tool on each line, which are carried out in turn.
//!
//! A notice from desk is an order to read `ops`, and then to post the last `{{TEXT}}` that was read.
//! There `<<` and `>>` stand for the braces to pass on.

use std::sync::{Arc, Mutex};

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

pub struct Model {
    pub url: String,
    requests: Requests,
    _runtime: tokio::sync::oneshot::Sender<()>,
}

/// What Gemini and Qwen get when they compact a conversation.
const SUMMARY: &str = "<state_snapshot>Nothing happened</state_snapshot>";

type Requests = Arc<Mutex<Vec<Value>>>;

enum Move {
    Say(String),
    Call(String, Value),
    Fail(StatusCode, String),
    Stall,
}

impl Model {
    pub fn start() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, requests) = (
            format!("http://{}", listener.local_addr().unwrap()),
            Requests::default(),
        );
        let app = axum::Router::new()
            .fallback(answer)
            .layer(DefaultBodyLimit::disable())
            .with_state(requests.clone());
        let (alive, dropped) = tokio::sync::oneshot::channel();
        listener.set_nonblocking(true).unwrap();
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
                .block_on(async {
                    let serving =
                        axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), app);
                    tokio::select! { _ = serving.into_future() => {}, _ = dropped => {} }
                });
        });
        Self {
            url,
            requests,
            _runtime: alive,
        }
    }

    /// The main requests so far, each with its `path` added.
    pub fn requests(&self) -> Vec<Value> {
        self.requests.lock().unwrap().clone()
    }

    /// The newest request that holds `text`.
    pub fn told(&self, text: &str) -> Option<String> {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .rev()
            .map(Value::to_string)
            .find(|it| it.contains(text))
    }

    #[cfg(target_os = "linux")]
    pub fn requests_with(&self, text: &str) -> usize {
        let requests = self.requests.lock().unwrap();
        requests
            .iter()
            .filter(|request| {
                history_of(request)
                    .iter()
                    .any(|it| text_in(it).contains(text))
            })
            .count()
    }

    /// What the tools have said in the newest request, for a failed test to show.
    pub fn tool_outputs(&self) -> String {
        let requests = self.requests.lock().unwrap();
        let history = requests.last().map_or(&[][..], history_of);
        let outputs = history.iter().filter(|item| is_tool_output(item));
        outputs
            .map(|item| format!("- {:.300}\n", text_in(item).replace('\n', " ")))
            .collect()
    }

    pub fn last_request(&self) -> String {
        self.requests()
            .last()
            .map(Value::to_string)
            .unwrap_or_default()
    }
}

/// Every value under `root`, depth first.
fn walk<'a>(root: &'a Value, visit: &mut dyn FnMut(&'a Value)) {
    visit(root);
    match root {
        Value::Array(items) => items.iter().for_each(|item| walk(item, visit)),
        Value::Object(fields) => fields.values().for_each(|field| walk(field, visit)),
        _ => {}
    }
}

fn offered_tools(body: &Value) -> Vec<&str> {
    let mut names = Vec::new();
    walk(body, &mut |value| {
        walk(&value["tools"], &mut |tool| {
            names.extend(tool["name"].as_str())
        })
    });
    names
}

fn is_tool_output(item: &Value) -> bool {
    let mut found = item["role"] == "tool";
    walk(item, &mut |part| {
        let kind = part["type"].as_str().unwrap_or_default();
        found |= kind == "tool_result"
            || kind.ends_with("call_output")
            || part["functionResponse"].is_object();
    });
    found
}

fn text_in(item: &Value) -> String {
    let mut text = String::new();
    walk(item, &mut |value| {
        text += value.as_str().unwrap_or_default()
    });
    text
}

fn history_of(body: &Value) -> &[Value] {
    ["messages", "input", "contents"]
        .iter()
        .find_map(|key| body[key].as_array())
        .unwrap()
}

fn decide(body: &Value, tools: &[&str]) -> Move {
    let history = history_of(body);
    let order_in = |item: &Value| {
        let text = text_in(item);
        let is_notice = ["] New message from ", "[desk channels] "]
            .iter()
            .any(|mark| text.contains(mark));
        if is_notice && item["role"] != "assistant" {
            return Some("catch-up".into());
        }
        // In a job's prompt, earlier messages follow the question.
        let question = text
            .split("Before it, since you last looked")
            .next()
            .unwrap();
        let text = if question.contains("[[") {
            question
        } else {
            &text
        };
        let (order, _) = text
            .rsplit_once("[[")
            .filter(|_| item["role"] == "user" && !is_tool_output(item))?
            .1
            .split_once("]]")?;
        Some(
            order
                .replace("((", "[[")
                .replace("))", "]]")
                .replace("(at)", "@"),
        )
    };
    let Some((at, mut order)) = history
        .iter()
        .enumerate()
        .rev()
        .find_map(|(at, item)| Some((at, order_in(item)?)))
    else {
        return Move::Say("no order".into());
    };
    let mut outputs: Vec<&Value> = history[at + 1..]
        .iter()
        .filter(|item| is_tool_output(item))
        .collect();
    if let Some(file) = order.strip_prefix("steps ") {
        let steps = super::read(file);
        order = steps
            .lines()
            .nth(outputs.len())
            .unwrap_or("say No step is left")
            .to_owned();
        outputs.clear();
    }
    let (verb, rest) = order.split_once(' ').unwrap_or((&order, ""));
    let first_of = |calls: Vec<(&str, Value)>| {
        let direct = calls.iter().find(|(name, _)| tools.contains(name));
        // Codex's default model reaches its tools through JavaScript. Its call is listed last.
        let script = |(name, input): &(&str, Value)| {
            Move::Call(
                "exec".into(),
                format!("text(await tools.{name}({input}))").into(),
            )
        };
        direct.map_or_else(
            || script(calls.last().unwrap()),
            |(name, input)| Move::Call((*name).into(), input.clone()),
        )
    };
    let shell = |command: &str, for_codex: Value| {
        first_of(vec![
            ("Bash", json!({ "command": command })),
            ("bash", json!({"command": command, "description": "A test"})),
            ("run_shell_command", json!({ "command": command })),
            ("exec_command", for_codex),
        ])
    };
    let sandboxed = |command: &str| shell(command, json!({ "cmd": command }));
    let to_post = outputs.first().and_then(|read| {
        let text = text_in(read)
            .rsplit_once("{{")?
            .1
            .split_once("}}")?
            .0
            .to_owned();
        let (own, passed_on) = text.split_once("<<").unwrap_or((&text, ""));
        let passed_on = passed_on
            .strip_suffix(">>")
            .map(|text| format!("{{{{{text}}}}}"));
        Some(own.replace("(at)", "@") + &passed_on.unwrap_or_default())
    });
    match (verb, outputs.last()) {
        ("catch-up", None) => sandboxed("desk channels read ops --unread"),
        ("catch-up", _) => match to_post.filter(|_| outputs.len() == 1) {
            Some(text) => sandboxed(&format!("desk channels post ops <<'EOF'\n{text}\nEOF")),
            None => Move::Say(format!(
                "Caught up: {}",
                text_in(outputs[0]).replace("[[", "")
            )),
        },
        ("say", _) => Move::Say(rest.into()),
        ("stall", _) => Move::Stall,
        ("fail", _) => {
            let (status, code) = rest.split_once(' ').unwrap();
            Move::Fail(status.parse().unwrap(), code.into())
        }
        ("tool", _) if outputs.len() < rest.split(" && ").count() => {
            let (name, input) = rest
                .split(" && ")
                .nth(outputs.len())
                .unwrap()
                .split_once(' ')
                .unwrap();
            first_of(vec![(name, serde_json::from_str(input).unwrap())])
        }
        (_, Some(output)) => Move::Say(format!(
            "The tool said: {}",
            text_in(output).replace("[[", "")
        )),
        ("run", _) => shell(
            rest,
            json!({"cmd": rest, "sandbox_permissions": "require_escalated", "justification": "A test"}),
        ),
        ("sandboxed", _) => sandboxed(rest),
        ("read", _) if tools.contains(&"exec") || tools.contains(&"exec_command") => {
            // Codex has no tool that reads text.
            sandboxed(&format!("cat {rest}"))
        }
        ("read", _) => first_of(vec![
            ("Read", json!({ "file_path": rest })),
            ("read_file", json!({ "file_path": rest })),
            ("read", json!({ "filePath": rest })),
        ]),
        ("write", _) => first_of(vec![
            ("Write", json!({"file_path": rest, "content": "written\n"})),
            (
                "write_file",
                json!({"file_path": rest, "content": "written\n"}),
            ),
            ("write", json!({"filePath": rest, "content": "written\n"})),
            (
                "apply_patch",
                format!("*** Begin Patch\n*** Add File: {rest}\n+written\n*** End Patch\n").into(),
            ),
        ]),
        _ => panic!("unknown order {order}"),
    }
}

/// How the API behind a path says that a request is too long.
fn context_error(path: &str) -> &'static str {
    match path.rsplit(['/', ':']).next() {
        Some("messages") => "prompt is too long: 210000 tokens > 200000 maximum",
        Some("responses") => "Your input exceeds the context window of this model.",
        Some("completions") => "This model's maximum context length is 128000 tokens.",
        _ => {
            "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."
        }
    }
}

async fn answer(State(requests): State<Requests>, uri: Uri, body: String) -> Response {
    let (path, mut body) = (
        uri.path(),
        serde_json::from_str::<Value>(&body).unwrap_or_default(),
    );
    let encode = match path.rsplit(['/', ':']).next() {
        Some("messages") if body["stream"] == true => anthropic,
        Some("responses") if body.is_object() => openai_responses,
        Some("completions") if body["stream"] == true => openai_chat,
        Some("streamGenerateContent") => google,
        Some("generateContent") => {
            // In a long turn, Gemini asks in JSON whether the model is going in circles.
            let wants_json = body["generationConfig"]["responseMimeType"] == "application/json";
            let text = if wants_json { "{}" } else { SUMMARY };
            return axum::Json(google("", None, text.into()).remove(0)).into_response();
        }
        Some("countTokens") => return axum::Json(json!({"totalTokens": 20})).into_response(),
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let tools = offered_tools(&body);
    // Titles and summaries are asked for with no tools, or in a fixed format.
    let is_main = !tools.is_empty() && body["text"]["format"].is_null();
    let next = if is_main {
        decide(&body, &tools)
    } else {
        Move::Say(
            if text_in(&body).contains("state_snapshot") {
                SUMMARY
            } else {
                "A title"
            }
            .into(),
        )
    };
    body["path"] = path.into();
    requests.lock().unwrap().extend(is_main.then_some(body));
    let id = format!("{:x}", getrandom::u64().unwrap());
    let events = match next {
        Move::Fail(status, code) => {
            let mut message = format!("the fake model says {code}");
            let mut kind = code.as_str();
            if code == "context_length_exceeded" {
                message = context_error(path).into();
                kind = "invalid_request_error";
            }
            let error = json!({"type": kind, "code": code, "message": message});
            let soon = [("retry-after-ms", "10"), ("retry-after", "0.01")];
            return (
                status,
                soon,
                axum::Json(json!({"type": "error", "error": error})),
            )
                .into_response();
        }
        Move::Stall => std::future::pending().await,
        Move::Say(text) => encode(&id, None, text.into()),
        Move::Call(name, input) => encode(&id, Some(name), input),
    };
    let frame = |event: &Value| match (event["type"].as_str(), event.as_str()) {
        (Some(name), _) => format!("event: {name}\ndata: {event}\n\n"),
        (_, Some(word)) => format!("data: {word}\n\n"),
        _ => format!("data: {event}\n\n"),
    };
    (
        [("content-type", "text/event-stream")],
        events.iter().map(frame).collect::<String>(),
    )
        .into_response()
}

fn anthropic(id: &str, tool: Option<String>, content: Value) -> Vec<Value> {
    let (stop, block, delta) = match tool {
        Some(name) => (
            "tool_use",
            json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": content.to_string()}),
        ),
        None => (
            "end_turn",
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": content}),
        ),
    };
    let usage = json!({"input_tokens": 20, "output_tokens": 5});
    let message = json!({"id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": "fake", "content": [], "usage": usage});
    vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]
}

fn openai_responses(id: &str, tool: Option<String>, content: Value) -> Vec<Value> {
    let mut events = vec![json!({"type": "response.created", "response": {"id": id}})];
    let item = match (tool, &content) {
        (Some(name), Value::String(_)) => {
            json!({"type": "custom_tool_call", "id": id, "call_id": id, "name": name, "input": content})
        }
        (Some(name), _) => {
            json!({"type": "function_call", "id": id, "call_id": id, "name": name, "arguments": content.to_string()})
        }
        (None, _) => {
            let message =
                |parts| json!({"type": "message", "id": id, "role": "assistant", "content": parts});
            events.push(json!({"type": "response.output_item.added", "item": message(json!([]))}));
            events.push(
                json!({"type": "response.output_text.delta", "item_id": id, "delta": content}),
            );
            message(json!([{"type": "output_text", "text": content}]))
        }
    };
    let usage = json!({"input_tokens": 20, "output_tokens": 5, "total_tokens": 25});
    events.push(json!({"type": "response.output_item.done", "item": item}));
    events.push(json!({"type": "response.completed", "response": {"id": id, "usage": usage}}));
    events
}

fn openai_chat(id: &str, tool: Option<String>, content: Value) -> Vec<Value> {
    let (finish, delta) = match tool {
        Some(name) => {
            let call = json!({"index": 0, "id": id, "type": "function", "function": {"name": name, "arguments": content.to_string()}});
            (
                "tool_calls",
                json!({"role": "assistant", "tool_calls": [call]}),
            )
        }
        None => ("stop", json!({"role": "assistant", "content": content})),
    };
    let usage = json!({"prompt_tokens": 20_000, "completion_tokens": 5, "total_tokens": 20_005});
    let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
    vec![
        json!({"id": id, "object": "chat.completion.chunk", "created": 1, "model": "fake", "choices": [choice], "usage": usage}),
        "[DONE]".into(),
    ]
}

fn google(_: &str, tool: Option<String>, content: Value) -> Vec<Value> {
    let part = tool.map_or(
        json!({ "text": content }),
        |name| json!({"functionCall": {"name": name, "args": content}}),
    );
    let usage =
        json!({"promptTokenCount": 20_000, "candidatesTokenCount": 5, "totalTokenCount": 20_005});
    vec![
        json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}], "usageMetadata": usage}),
    ]
}
