//! When the loop nudges, and when it stops.

use drover_agent::Delta;
use drover_chat::*;
use serde_json::json;

use crate::rig::*;

const STALL: &str = "I'll check that now.";

fn stall(number: usize) -> Script {
    say(&format!("I'll check file {number} now."))
}

async fn nudges(scripts: impl IntoIterator<Item = Script>, request: Request) -> usize {
    Rig::new(scripts).run(request).await.iter().filter(|event| event.starts_with("nudge")).count()
}

#[tokio::test]
async fn a_stall_is_nudged_into_a_call_and_its_text_stays() {
    let rig = Rig::new([say(STALL), turn([echo("a")]), say("Done.")]);
    assert_eq!(rig.run(ask(json!({}))).await, [STALL, "nudge 1", "start echo", "end a", "\n\nDone.", "Stop"]);
    assert!(rig.told(1).ends_with("Call a tool now, or give your final answer."));
    assert_eq!(rig.turn(1).tool_choice, ToolChoice::Auto);
}

#[tokio::test]
async fn the_three_states() {
    // The columns: a server loop on a backend that nudges, one on a backend that does not, only client tools.
    for (state, expected) in [(None, [1, 0, 0]), (Some(true), [1, 1, 1]), (Some(false), [0, 0, 0])] {
        for ((by_default, server), expected) in
            [(true, true), (false, true), (true, false)].into_iter().zip(expected)
        {
            let mut first = say(STALL);
            first[0] = Ok(Delta::Started { prompt_tokens: 1, context: None, nudge_by_default: by_default });
            let request = ask_with_client_tool(json!({"nudge_tool_calls": state, "enable_tools": server}));
            assert_eq!(
                nudges([first, say("Done.")], request).await,
                expected,
                "{state:?} {by_default} {server}"
            );
        }
    }
}

#[tokio::test]
async fn it_never_fires_where_a_call_is_unwanted_or_impossible() {
    let on = || ask(json!({"nudge_tool_calls": true}));
    let cases = [
        (say("The answer is 4."), on()),
        (turn([]), on()),
        (say(STALL), ask(json!({"nudge_tool_calls": true, "enable_tools": false}))),
        (say(STALL), ask(json!({"nudge_tool_calls": true, "max_tokens": 10}))),
        (say(STALL), Request { tool_choice: ToolChoice::None, ..on() }),
        (say(STALL), Request { response_format: Some(ResponseFormat::JsonObject), ..on() }),
        (ending(FinishReason::Length, [text(STALL)]), on()),
        (ending(FinishReason::StopSequence("END".into()), [text(STALL)]), on()),
        (ending(FinishReason::Refusal, [text(STALL)]), on()),
        (turn([Delta::Reasoning(STALL.into()), text("It is 4.")]), on()),
    ];
    for (script, request) in cases {
        assert_eq!(nudges([script], request).await, 0);
    }
    assert_eq!(
        nudges([turn([echo("a")]), say(STALL)], ask(json!({"max_tool_calls_per_message": 1}))).await,
        0
    );
}

#[tokio::test]
async fn a_turn_that_only_reasons_about_acting_is_nudged() {
    assert_eq!(nudges([turn([Delta::Reasoning(STALL.into())]), say("Done.")], ask(json!({}))).await, 1);
}

#[tokio::test]
async fn an_intent_that_a_hosted_call_carried_out_is_no_stall() {
    let call = ToolCall::new("web_search", Arguments::new());
    let end = Delta::HostedEnd { tool_call_id: call.id.clone(), result: String::new(), is_error: false };
    let script = turn([text(STALL), Delta::HostedStart(call), end]);
    assert_eq!(nudges([script], ask(json!({"enabled_tools": ["web_search"]}))).await, 0);
}

#[tokio::test]
async fn at_most_three_in_a_row_and_six_in_a_response() {
    assert_eq!(nudges((0..4).map(stall), ask(json!({}))).await, 3);
    let alternating = (0..7).flat_map(|n| [stall(n), turn([echo(&n.to_string())])]);
    assert_eq!(nudges(alternating, ask(json!({}))).await, 6);
}

#[tokio::test]
async fn repeating_the_stalled_text_stops_them() {
    assert_eq!(nudges([say(STALL), say(" I’ll check that  now!")], ask(json!({}))).await, 1);
    assert_eq!(nudges([say(STALL), turn([echo("a")]), say(STALL)], ask(json!({}))).await, 1);
}
