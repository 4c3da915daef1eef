//! The HTTP API.

use serde_json::json;

use crate::support::Desk;

const POST: &str = "POST /api/channels/post";
const ACTION: &str = "POST /api/channels/engine/action";

#[test]
fn post_edit_and_delete() {
    let desk = Desk::with_recorders(&["alpha", "beta"]);
    let server = desk.serve();
    let (status, posted) = server.call(
        POST,
        &json!({"channel": "ops", "body": "@beta hi", "sessionId": "alpha"}),
    );
    assert_eq!(
        (status, &posted["ok"], &posted["file"]),
        (200, &json!(true), &json!("root.md"))
    );
    let id = posted["id"].as_str().unwrap();
    desk.wait_for_prompt("beta", &format!("from @alpha ({id})"));
    let (_, reply) = server.call(
        POST,
        &json!({"channel": "ops", "body": "yes", "thread": id, "as": "beta"}),
    );
    assert_eq!(reply["file"], format!("thread-{id}.md"));

    let (_, edited) = server.call(
        "POST /api/channels/message-edit",
        &json!({"channel": "ops", "id": id, "body": "new"}),
    );
    assert_eq!(
        edited,
        json!({"ok": true, "message": desk.messages(&[])[0]})
    );
    let delete = |with_thread| {
        server
            .call(
                "POST /api/channels/message-delete",
                &json!({"channel": "ops", "id": id, "withThread": with_thread}),
            )
            .0
    };
    assert_eq!([delete(false), delete(true), delete(true)], [400, 200, 404]);
}

#[test]
fn a_post_with_an_id_is_stored_once() {
    let desk = Desk::with_members(&[]);
    let before = desk.post(&["before"]);
    let server = desk.serve();
    for after in [
        json!(before),
        json!(before),
        json!(null),
        json!("msg-deleted"),
    ] {
        assert_eq!(
            server
                .call(
                    POST,
                    &json!({"channel": "ops", "body": "once", "id": "msg-mine", "after": after})
                )
                .0,
            200
        );
    }
    assert_eq!(desk.bodies(&[]), ["before", "once"]);
}

#[test]
fn engine_status_and_actions() {
    let desk = Desk::with_recorders(&["alpha"]);
    let server = desk.serve();
    let act = |action| {
        let (status, reply) = server.call(ACTION, &action);
        assert_eq!(status, 200, "{reply}");
        reply["sessions"][0].clone()
    };
    assert_eq!(
        act(json!({"action": "pause-session", "sessionId": "alpha", "reason": "lunch"}))["state"],
        "paused"
    );
    (0..3).for_each(|_| drop(desk.post(&["hello"])));
    assert_eq!(
        server.call("GET /api/channels/engine", &json!({})).1["sessions"][0]["queued"],
        3
    );
    assert_eq!(
        act(json!({"action": "drop-message", "sessionId": "alpha", "seq": 2}))["queued"],
        2
    );
    assert_eq!(
        act(json!({"action": "drop-queue", "sessionId": "alpha"}))["queued"],
        0
    );
    assert_eq!(
        act(json!({"action": "resume-session", "sessionId": "alpha"}))["state"],
        "ready"
    );
    assert_eq!(act(json!({"action": "drain-ready-all"}))["state"], "ready");
    assert_eq!(desk.prompts("alpha").len(), 0);
}

#[test]
fn bad_requests_get_a_fitting_status_and_change_nothing() {
    let desk = Desk::with_members(&[]);
    let server = desk.serve();
    for (line, body, status) in [
        (POST, json!({"channel": "nope", "body": "x"}), 404),
        (POST, json!({"channel": "../ops", "body": "x"}), 400),
        (POST, json!({"channel": "ops", "body": " "}), 400),
        (
            POST,
            json!({"channel": "ops", "body": "x".repeat(16_385)}),
            413,
        ),
        (
            POST,
            json!({"channel": "ops", "body": "x", "as": "desk"}),
            403,
        ),
        (
            POST,
            json!({"channel": "ops", "body": "x", "sessionId": "unknown"}),
            400,
        ),
        (POST, json!({"channel": "ops"}), 400),
        (POST, json!([]), 400),
        (ACTION, json!({"action": "explode"}), 400),
        (
            ACTION,
            json!({"action": "pause-session", "sessionId": "nope"}),
            404,
        ),
        ("GET /api/channels/post", json!({}), 405),
        ("GET /", json!({}), 404),
    ] {
        let (got, reply) = server.call(line, &body);
        assert!(
            got == status && reply["error"].is_string(),
            "{line} {body:.80}: {got} {reply}"
        );
    }
    let (token, body) = (server.authorization(), r#"{"channel":"ops","body":"x"}"#);
    let length = format!("Content-Length: {}", body.len());
    for (headers, status) in [
        (&["Host: localhost", &length][..], 401),
        (
            &["Host: localhost", "Authorization: Bearer wrong", &length],
            401,
        ),
        (&["Host: page.example", &token, &length], 403),
        (
            &[
                "Host: localhost",
                "Origin: http://page.example",
                &token,
                &length,
            ],
            403,
        ),
        (&["Host: localhost", "Origin: null", &token, &length], 403),
        (
            &["Host: localhost", &token, "Content-Length: 99999999999"],
            413,
        ),
    ] {
        assert_eq!(server.raw(POST, headers, body).0, status, "{headers:?}");
    }
    assert_eq!(desk.bodies(&[]).len(), 0);
}
