//! Budgets, time-outs, overflow, failure and cancellation.

use std::sync::Arc;
use std::time::Duration;

use drover_agent::Delta;
use drover_chat::*;
use futures::StreamExt;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::rig::*;

#[tokio::test]
async fn the_budget_counts_calls_and_then_one_turn_has_no_tools() {
    let rig = Rig::new([turn([echo("a"), echo("b")]), turn([echo("c"), echo("d")]), say("Done.")]);
    let messages = rig.finish(ask(json!({"max_tool_calls_per_message": 3}))).await.messages;
    assert_eq!((rig.runs(), messages[3].tool_calls.len()), (3, 1));
    assert_eq!([0, 1, 2].map(|turn| rig.turn(turn).max_calls), [Some(3), Some(1), None]);
    assert_eq!(rig.turn(2).tool_choice, ToolChoice::None);
    assert_eq!(rig.turn(2).tools, rig.turn(0).tools, "the prompt stays cached");
}

#[tokio::test]
async fn the_default_budget_is_25_and_zero_means_none() {
    let rig = Rig::new((0..25).map(|n| turn([echo(&n.to_string())])).chain([say("Done."), say("Done.")]));
    rig.finish(ask(json!({}))).await;
    rig.finish(ask(json!({"max_tool_calls_per_message": 0}))).await;
    assert_eq!(
        [24, 25, 26].map(|n| rig.turn(n).tool_choice),
        [ToolChoice::Auto, ToolChoice::None, ToolChoice::None]
    );
}

#[tokio::test]
async fn a_last_turn_with_no_answer_is_asked_again_with_the_tools_out_of_sight() {
    let no_answer = "[The model gave no answer once its tools were withdrawn.]";
    for (last, answer) in [(say("Done."), "Done."), (turn([echo("c")]), no_answer)] {
        let rig = Rig::new([turn([echo("a")]), turn([echo("b")]), last]);
        let events = rig.run(ask(json!({"max_tool_calls_per_message": 1}))).await;
        assert_eq!(events, ["start echo", "end a", answer, "Stop"]);
        assert!(rig.turn(2).tools.is_empty() && rig.turn(2).messages[0].content.contains("final answer now"));
        assert_eq!(rig.told(2), "a");
    }
}

#[tokio::test]
async fn words_that_lead_up_to_a_forbidden_call_are_not_the_answer() {
    let rig = Rig::new([turn([text("One more."), echo("a")]), say("Done.")]);
    assert_eq!(
        rig.run(ask(json!({"max_tool_calls_per_message": 0}))).await,
        ["One more.", "\n\nDone.", "Stop"]
    );
}

#[tokio::test]
async fn hosted_calls_use_up_the_budget_and_their_results_are_bounded() {
    let call = ToolCall::new("web_search", Arguments::new());
    let end =
        Delta::HostedEnd { tool_call_id: call.id.clone(), result: "x".repeat(1 << 20), is_error: false };
    let rig = Rig::new([turn([Delta::HostedStart(call), end, echo("a")]), say("Done.")]);
    let options = json!({"enabled_tools": ["web_search", "echo"], "max_tool_calls_per_message": 2});
    let events = rig.run(ask(options)).await;
    assert!(events[1].len() < 66_000 && events[1].contains("cut to 64 KiB"));
    assert_eq!(rig.turn(1).tool_choice, ToolChoice::None);
}

#[tokio::test]
async fn max_tokens_covers_all_turns() {
    let rig = Rig::new([turn([echo("a")]), turn([echo("b")])]);
    assert_eq!(rig.finish(ask(json!({"max_tokens": 20}))).await.reason, FinishReason::Length);
    assert_eq!([0, 1].map(|turn| rig.turn(turn).options.max_tokens), [Some(20), Some(10)]);
}

#[tokio::test]
async fn a_result_that_overflows_the_context_is_cut_with_a_note() {
    let long = format!("head {} tail", "é".repeat(20_000));
    let rig = Rig::new([turn([echo(&long)]), vec![Err(Error::context_overflow(10_100, 1100))], say("Done.")]);
    assert_eq!(rig.run(ask(json!({}))).await[2..], ["Done.", "Stop"]);
    let told = rig.told(2);
    assert!(told.len() < 4000 && told.starts_with("head") && told.ends_with("tail"));
    assert!(told.contains("cut to fit the model's context"));
}

#[tokio::test]
async fn a_result_that_fits_but_leaves_no_room_to_answer_is_cut_too() {
    let sized = |prompt_tokens, mut script: Script| {
        script[0] = Ok(Delta::Started { prompt_tokens, context: Some(1100), nudge_by_default: false });
        script
    };
    for (prompt_tokens, answer) in [(1080, "Roomy."), (800, "Cramped.")] {
        let first = sized(100, turn([echo(&"x".repeat(4000))]));
        let rig = Rig::new([first, sized(prompt_tokens, say("Cramped.")), sized(600, say("Roomy."))]);
        assert_eq!(rig.run(ask(json!({}))).await[2..], [answer, "Stop"]);
    }
}

#[tokio::test]
async fn an_overflow_is_an_error_at_first_and_a_length_stop_later() {
    let overflow = vec![Err(Error::context_overflow(200, 150))];
    let rig = Rig::new([overflow.clone(), turn([echo("a")]), overflow]);
    assert_eq!(rig.events(ask(json!({}))).await, [Err(Error::context_overflow(200, 150))]);
    assert_eq!(rig.run(ask(json!({}))).await, ["start echo", "end a", "Length"]);
}

#[tokio::test]
async fn a_failure_ends_the_stream_once_and_runs_nothing() {
    let mut dying = turn([text("Hm"), echo("a")]);
    dying.insert(3, Err(Error::new(ErrorKind::WorkerDied, "it died")));
    let rig = Rig::new([dying, turn([echo("a")]), vec![]]);
    assert_eq!(rig.run(ask(json!({}))).await, ["Hm", "error worker_died"]);
    assert_eq!(rig.run(ask(json!({}))).await, ["start echo", "end a", "error internal"]);
}

#[tokio::test(start_paused = true)]
async fn a_time_out_is_a_result_with_the_output_so_far() {
    for (options, seconds) in [(json!({}), 300.0), (json!({"tool_call_timeout": 1.5}), 1.5)] {
        let rig = Rig::new([turn([call("hang", json!({}))]), say("It hung.")]);
        let began = Instant::now();
        let events = rig.run(ask(options)).await;
        let result = format!("fail Error: timed out after {seconds} seconds. Output so far:\nworking");
        assert_eq!(events, ["start hang", "output working", &result, "It hung.", "Stop"]);
        assert_eq!(began.elapsed().as_secs_f64(), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn a_time_out_fires_while_the_client_is_not_reading() {
    let rig = Rig::new([turn([call("hang", json!({}))])]);
    let mut events = rig.agent.run(ask(json!({})));
    while !matches!(events.next().await, Some(Ok(Event::ToolOutput { .. }))) {}
    sleep(Duration::from_secs(301)).await;
    assert_eq!(*rig.log.lock(), ["ran hang", "left hang"]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_is_bounded_and_does_not_wait_for_the_client() {
    let rig = Rig::new([turn([call("flood", json!({}))]), say("Done.")]);
    let mut events = rig.agent.run(ask(json!({})));
    let mut live = String::new();
    while let Some(event) = events.next().await {
        match event.unwrap() {
            Event::ToolOutput { text, .. } => {
                live += &text;
                sleep(Duration::from_secs(1000)).await;
            }
            Event::ToolEnd { result, is_error, .. } => {
                assert!(!is_error && result.len() < 1_050_000 && result.contains("cut to 1 MiB"));
            }
            _ => {}
        }
    }
    assert!(live.len() < 1_050_000 && live.ends_with("[... live output cut at 1 MiB ...]\n"));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_stream_stops_the_model_and_the_tool() {
    let mut endless = say("On and on");
    endless.pop();
    let rig = Rig::new([endless, turn([call("hang", json!({})), echo("never")])]);
    drop(rig.agent.run(ask(json!({}))));
    assert!(rig.model.turns.lock().is_empty(), "an unread stream does nothing");

    let mut events = rig.agent.run(ask(json!({})));
    events.next().await;
    assert_eq!(Arc::strong_count(&rig.model.streams), 2);
    drop(events);
    assert_eq!(Arc::strong_count(&rig.model.streams), 1);

    let mut events = rig.agent.run(ask(json!({})));
    while !matches!(events.next().await, Some(Ok(Event::ToolOutput { .. }))) {}
    assert_eq!(Arc::strong_count(&rig.model.streams), 1, "a running tool holds no turn");
    drop(events);
    sleep(Duration::from_millis(1)).await;
    assert_eq!(*rig.log.lock(), ["ran hang", "left hang"]);
}
