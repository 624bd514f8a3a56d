//! Server tools: results, recovery and repeats.

use drover_agent::Delta;
use drover_chat::*;
use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn calls_run_in_order_and_a_blank_line_separates_turns() {
    let rig = Rig::new([turn([text("First.\n"), echo("a"), echo("b")]), turn([text("\n"), text("Done.")])]);
    let events = rig.run(ask(json!({}))).await;
    assert_eq!(events, ["First.\n", "start echo", "end a", "start echo", "end b", "\nDone.", "Stop"]);
}

#[tokio::test]
async fn the_finish_has_the_appended_messages_and_the_whole_usage() {
    let rig = Rig::new([turn([Delta::Reasoning("Hm.".into()), echo("a")]), say("Done.")]);
    let Finish { messages, usage, .. } = rig.finish(ask(json!({}))).await;
    let [asked, result, answer] = &messages[..] else { panic!("{messages:?}") };
    assert_eq!(asked.reasoning, "Hm.");
    assert_eq!(*result, Message::tool_result(&asked.tool_calls[0].id, "a", false));
    assert_eq!(*answer, Message::new(Role::Assistant, "Done."));
    assert_eq!((usage.prompt_tokens, usage.completion_tokens), (200, 20));
}

#[tokio::test]
async fn an_unusable_call_is_a_result_that_the_model_recovers_from() {
    let cases = [
        (call("no such", json!({})), "no tool named `no_such`. The tools are: echo, clock"),
        (call("echo", json!({})), r#""text" is a required property"#),
        (call("echo", json!({"text": 7})), r#"`text`: 7 is not of type "string""#),
        (broken(), "it is not JSON. Write it again. You wrote:\n<tool_call>{oops"),
        (call("crash", json!({})), "failed unexpectedly"),
    ];
    for (bad, told) in cases {
        let rig = Rig::new([turn([bad]), turn([echo("a")]), say("Done.")]);
        let events = rig.run(ask(json!({}))).await;
        assert!(events[0].starts_with("start") && events[1].starts_with("fail Error"), "{events:?}");
        assert_eq!(events[2..], ["start echo", "end a", "Done.", "Stop"]);
        assert!(rig.told(1).contains(told), "{}", rig.told(1));
    }
}

#[tokio::test]
async fn a_repeating_model_is_told_then_stopped_and_still_answers() {
    let rig = Rig::new([turn([echo("a")]), turn([echo("a")]), turn([echo("a")]), say("It is a.")]);
    assert_eq!(rig.run(ask(json!({}))).await[6..], ["It is a.", "Stop"]);
    assert_eq!(rig.told(1), "a");
    assert!(rig.told(2).contains("already made this call") && rig.told(3).contains("final answer now"));
    assert_eq!((rig.turn(2).tool_choice, rig.turn(3).tool_choice), (ToolChoice::Auto, ToolChoice::None));
}

#[tokio::test]
async fn a_cycle_of_calls_is_stopped_too() {
    let rig =
        Rig::new(["a", "b", "a", "b", "a", "b"].map(|it| turn([echo(it)])).into_iter().chain([say("Done.")]));
    rig.finish(ask(json!({}))).await;
    assert_eq!(rig.turn(6).tool_choice, ToolChoice::None);
}

#[tokio::test]
async fn a_loop_inside_one_turn_is_not_run_to_its_end() {
    let rig = Rig::new([turn((0..20).map(|_| echo("a"))), say("Done.")]);
    let messages = rig.finish(ask(json!({}))).await.messages;
    assert_eq!(rig.runs(), 3);
    assert_eq!(messages.len(), 22, "every call has a result");
}

#[tokio::test]
async fn a_new_result_or_new_work_in_between_is_not_a_repeat() {
    let polling = (0..5).map(|_| turn([call("clock", json!({}))]));
    let editing = (0..5).map(|edit| turn([echo(&edit.to_string()), echo("test failed")]));
    let rig = Rig::new(polling.chain(editing).chain([say("Done.")]));
    let messages = rig.finish(ask(json!({}))).await.messages;
    assert!(!messages.iter().any(|message| message.content.contains("already")));
    assert_eq!(rig.turn(10).tool_choice, ToolChoice::Auto);
}

#[tokio::test]
async fn a_forced_choice_holds_for_the_first_turn_only() {
    for choice in [ToolChoice::Required, ToolChoice::Named("echo".into())] {
        let rig = Rig::new([turn([echo("a")]), say("Done.")]);
        rig.finish(Request { tool_choice: choice.clone(), ..ask(json!({})) }).await;
        assert_eq!((rig.turn(0).tool_choice, rig.turn(1).tool_choice), (choice, ToolChoice::Auto));
    }
}

#[tokio::test]
async fn with_a_choice_of_none_a_call_does_not_run() {
    let rig = Rig::new([turn([text("Hi."), echo("a")])]);
    assert_eq!(rig.run(Request { tool_choice: ToolChoice::None, ..ask(json!({})) }).await, ["Hi.", "Stop"]);
}

#[tokio::test]
async fn a_formatted_answer_is_the_only_text() {
    let rig = Rig::new([turn([text("Checking."), echo("a")]), say("{}")]);
    let request = Request { response_format: Some(ResponseFormat::JsonObject), ..ask(json!({})) };
    assert_eq!(rig.run(request).await, ["start echo", "end a", "{}", "Stop"]);
}

#[tokio::test]
async fn missing_and_reused_ids_are_replaced() {
    let clock =
        |id: &str| Delta::Call(ToolCall { id: id.into(), name: "clock".into(), arguments: Arguments::new() });
    let rig = Rig::new([turn([clock("call_0"), clock("")]), turn([clock("call_0")]), say("Done.")]);
    let messages = rig.finish(ask(json!({}))).await.messages;
    let ids: Vec<_> = messages.iter().filter_map(|message| message.tool_call_id.as_deref()).collect();
    assert!(ids[0] == "call_0" && ids[1].len() > 8 && ids[2].len() > 8 && ids[1] != ids[2], "{ids:?}");
}

#[tokio::test]
async fn signed_reasoning_is_not_altered_by_the_separator() {
    let thought = |text: &str| Delta::Reasoning(text.into());
    let signed = turn([thought("two"), Delta::ReasoningSignature("s".into()), echo("b")]);
    let rig = Rig::new([turn([thought("one"), echo("a")]), signed, turn([thought("three"), text("Done.")])]);
    let mut events = rig.run(ask(json!({}))).await;
    events.retain(|event| event.starts_with("thought"));
    assert_eq!(events, ["thought one", "thought \n\ntwo", "thought three"]);
}
