//! Calls that wait for the client.

use std::time::Duration;

use drover_agent::{APPROVAL_TIMEOUT, EventStream};
use drover_chat::*;
use futures::StreamExt;
use serde_json::json;

use crate::rig::*;

fn rig(last: &str) -> Rig {
    Rig::with([turn([echo("a")]), say(last)], Options::default(), &["ec*"])
}

fn owner() -> Caller {
    Caller("owner".into())
}

async fn until_asked(rig: &Rig, request: Request) -> (EventStream, String) {
    let mut events = rig.agent.run(Request { caller: owner(), ..request });
    events.next().await;
    match events.next().await {
        Some(Ok(Event::ApprovalRequired { approval_id, tool_name, arguments, .. })) => {
            assert_eq!((tool_name.as_str(), &arguments["text"], rig.runs()), ("echo", &json!("a"), 0));
            (events, approval_id)
        }
        other => panic!("{other:?}"),
    }
}

async fn rest(events: EventStream) -> Vec<String> {
    events.map(|event| summary(&event)).collect().await
}

#[tokio::test]
async fn only_the_caller_approves_and_only_once() {
    let rig = rig("Done.");
    let (events, id) = until_asked(&rig, ask(json!({"confirm_tool_calls": false}))).await;
    assert_eq!(
        rig.agent.approve(&Caller("other".into()), &id, true).unwrap_err(),
        rig.agent.approve(&owner(), "none", true).unwrap_err()
    );
    rig.agent.approve(&owner(), &id, true).unwrap();
    assert_eq!(rig.agent.approve(&owner(), &id, false).unwrap_err().kind, ErrorKind::NotFound);
    assert_eq!(rest(events).await, ["start echo", "end a", "Done.", "Stop"]);
}

#[tokio::test]
async fn a_denial_is_a_result_and_ends_nudging() {
    let stall = "I'll try again.";
    let rig = Rig::new([turn([echo("a")]), say(stall)]);
    let (events, id) = until_asked(&rig, ask(json!({"confirm_tool_calls": true}))).await;
    rig.agent.approve(&owner(), &id, false).unwrap();
    assert_eq!(rest(events).await, ["start echo", "fail The user denied this call.", stall, "Stop"]);
    assert_eq!(rig.runs(), 0);
}

#[tokio::test(start_paused = true)]
async fn ten_minutes_of_silence_deny_even_while_the_client_is_not_reading() {
    let rig = rig("Done.");
    let (events, id) = until_asked(&rig, ask(json!({}))).await;
    tokio::time::sleep(APPROVAL_TIMEOUT).await;
    assert!(rig.agent.approve(&owner(), &id, true).is_err());
    assert!(rest(events).await[1].contains("denied"));
    assert_eq!(rig.runs(), 0);
}

#[tokio::test(start_paused = true)]
async fn waiting_does_not_count_against_the_time_out() {
    let rig = rig("Done.");
    let (events, id) = until_asked(&rig, ask(json!({"tool_call_timeout": 1}))).await;
    let rest = tokio::spawn(rest(events));
    tokio::time::sleep(APPROVAL_TIMEOUT - Duration::from_secs(1)).await;
    rig.agent.approve(&owner(), &id, true).unwrap();
    assert_eq!(rest.await.unwrap()[1], "end a");
}

#[tokio::test]
async fn a_client_that_left_cannot_approve() {
    let rig = rig("Done.");
    let (events, id) = until_asked(&rig, ask(json!({}))).await;
    drop(events);
    assert!(rig.agent.approve(&owner(), &id, true).is_err());
}

#[tokio::test]
async fn a_request_that_could_not_be_asked_is_refused() {
    let blind = |options| Request { sees_approvals: false, ..ask(options) };
    let hosted = ask(json!({"enabled_tools": ["web_search"], "confirm_tool_calls": true}));
    for request in [blind(json!({})), hosted] {
        let events = rig("Done.").events(request).await;
        assert!(
            matches!(&events[..], [Err(error)] if error.message.contains("needs approval")),
            "{events:?}"
        );
    }
    let rig = Rig::with([say("Hi.")], Options::default(), &["echo"]);
    assert_eq!(rig.run(blind(json!({"enabled_tools": ["clock"]}))).await, ["Hi.", "Stop"]);
}
