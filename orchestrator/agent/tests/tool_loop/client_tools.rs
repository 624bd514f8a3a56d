//! Calls to the client's own tools.

use drover_chat::*;
use serde_json::json;

use crate::rig::*;

fn only_client_tools() -> Request {
    ask_with_client_tool(json!({"enable_tools": false}))
}

#[tokio::test]
async fn a_client_call_ends_the_response_after_the_server_calls_have_run() {
    let rig = Rig::new([turn([call("weather", json!({})), echo("a")])]);
    let events = rig.run(ask_with_client_tool(json!({}))).await;
    assert_eq!(events, ["start echo", "end a", "call weather", "ToolCalls"]);
}

#[tokio::test]
async fn without_parallel_calls_only_the_first_is_taken() {
    let rig = Rig::new([turn((0..9).map(|_| call("weather", json!({}))))]);
    let events = rig.run(ask_with_client_tool(json!({"parallel_tool_calls": false}))).await;
    assert_eq!(events, ["call weather", "ToolCalls"]);
    assert_eq!(rig.turn(0).max_calls, Some(1));
}

#[tokio::test]
async fn length_wins_and_nothing_runs_but_complete_client_calls_are_sent() {
    let script = ending(FinishReason::Length, [echo("a"), call("weather", json!({})), broken()]);
    let rig = Rig::new([script.clone(), script]);
    assert_eq!(rig.run(ask_with_client_tool(json!({}))).await, ["call weather", "Length"]);
    let messages = rig.finish(ask_with_client_tool(json!({}))).await.messages;
    assert_eq!((messages.len(), messages[0].tool_calls.len(), rig.runs()), (1, 1, 0));
}

#[tokio::test]
async fn an_unusable_call_is_retried_without_events_and_still_forced() {
    let rig =
        Rig::new([turn([broken()]), turn([call("wether", json!({}))]), turn([call("weather", json!({}))])]);
    let request = Request { tool_choice: ToolChoice::Required, ..only_client_tools() };
    assert_eq!(rig.run(request).await, ["call weather", "ToolCalls"]);
    assert!(rig.told(2).contains("The tools are: weather"));
    assert_eq!(rig.turn(2).tool_choice, ToolChoice::Required);
}

#[tokio::test]
async fn after_two_retries_the_client_gets_what_the_model_wrote() {
    let rig = Rig::new(vec![turn([broken()]); 3]);
    assert_eq!(rig.run(only_client_tools()).await, ["<tool_call>{oops", "Stop"]);
    let rig = Rig::new(vec![turn([call("wether", json!({}))]); 3]);
    assert_eq!(rig.run(only_client_tools()).await, ["call wether", "ToolCalls"]);
}

#[tokio::test]
async fn without_healing_there_is_no_retry() {
    let rig = Rig::new([turn([broken()])]);
    let request = ask_with_client_tool(json!({"enable_tools": false, "auto_heal_tool_calls": false}));
    assert_eq!(rig.run(request).await, ["<tool_call>{oops", "Stop"]);
}

#[tokio::test]
async fn a_turn_that_claims_calls_but_has_none_is_a_stop() {
    let rig = Rig::new([ending(FinishReason::ToolCalls, [text("Hi.")])]);
    assert_eq!(rig.run(only_client_tools()).await, ["Hi.", "Stop"]);
}

#[tokio::test]
async fn a_retry_does_not_add_to_the_size_of_the_prompt() {
    let rig = Rig::new([turn([broken()]), turn([broken()]), turn([call("weather", json!({}))])]);
    let usage = rig.finish(only_client_tools()).await.usage;
    assert_eq!((usage.prompt_tokens, usage.retry_prompt_tokens, usage.completion_tokens), (100, 200, 30));
}
