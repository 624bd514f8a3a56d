//! Calls whose arguments are sent as they are written.

use drover_agent::Delta;
use drover_chat::*;
use serde_json::json;

use crate::rig::*;

fn piece(name: &str, text: &str) -> Delta {
    Delta::Arguments { id: String::new(), name: name.into(), text: text.into() }
}

#[tokio::test]
async fn each_call_is_sent_once_and_nothing_comes_inside_it() {
    let whole = || call("weather", json!({"a": 1}));
    let deltas = [piece("weather", "{\"a\""), text("Hm."), piece("weather", ":1}"), whole(), whole()];
    let rig = Rig::new([turn(deltas.clone()), turn(deltas)]);
    let expected = ["piece {\"a\"", "piece :1}", "call weather", "Hm.", "call weather", "ToolCalls"];
    assert_eq!(rig.run(ask_with_client_tool(json!({}))).await, expected);
    let events = rig.events(ask_with_client_tool(json!({}))).await;
    let (Ok(Event::ToolArguments { tool_call_id, .. }), Some(Ok(Event::Finish(finish)))) =
        (&events[1], events.last())
    else {
        panic!("{events:?}")
    };
    assert_eq!(*tool_call_id, finish.messages[0].tool_calls[0].id);
}

#[tokio::test]
async fn a_clients_call_that_goes_wrong_ends_the_response() {
    let begun = || piece("weather", "{\"a\":");
    let cases = [
        (turn([begun(), broken()]), "error upstream_failed"),
        (turn([begun(), call("weather", json!({"b": 1}))]), "error upstream_failed"),
        (turn([begun(), text("Or not.")]), "error upstream_failed"),
        (ending(FinishReason::Length, [begun()]), "Length"),
        (ending(FinishReason::StopSequence("x".into()), [begun()]), "Length"),
    ];
    for (script, end) in cases {
        assert_eq!(Rig::new([script]).run(ask_with_client_tool(json!({}))).await, ["piece {\"a\":", end]);
    }
}

#[tokio::test]
async fn a_servers_call_that_goes_wrong_is_retried_and_one_too_many_is_not_sent() {
    let pieces = [piece("echo", "{\"text\":\"a\"}"), echo("a"), piece("weather", "{")];
    let rig = Rig::new([turn([piece("echo", "{"), broken()]), turn(pieces), say("Done.")]);
    let events = rig.run(ask_with_client_tool(json!({"parallel_tool_calls": false}))).await;
    assert_eq!(events[3..], ["piece {\"text\":\"a\"}", "start echo", "end a", "Done.", "Stop"]);
}
