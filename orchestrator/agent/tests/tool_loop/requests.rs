//! What a request selects, and what is refused before the model is asked.

use drover_chat::*;
use serde_json::{Value, json};

use crate::rig::*;

#[tokio::test]
async fn a_bad_request_is_one_error_that_names_its_field() {
    let plain = || ask(json!({}));
    let with_tools = |tools| Request { tools, ..plain() };
    let tool = |name: &str| ToolSpec::new(name, "", json!({}));
    let deep = (0..100).fold(json!({}), |inner, _| json!({"items": inner}));
    let nan = Options { top_p: Some(f32::NAN), ..Options::default() };
    let mut cases = vec![
        ("top_p", Request { options: nan, ..plain() }),
        ("messages", Request { messages: vec![], ..plain() }),
        ("messages", Request { messages: vec![Message::default(); limits::MAX_MESSAGES + 1], ..plain() }),
        ("tools", with_tools(vec![tool("a b")])),
        ("tools", with_tools(vec![tool("")])),
        ("tools", with_tools(vec![tool("a"), tool("a")])),
        ("tools", with_tools(vec![tool("echo")])),
        ("tools", with_tools(vec![ToolSpec::new("a", "", deep)])),
        ("tools", with_tools(vec![ToolSpec::new("a", "", json!("object"))])),
        ("tool_choice", Request { tool_choice: ToolChoice::Named("absent".into()), ..plain() }),
        ("tool_choice", Request { tool_choice: ToolChoice::Required, ..ask(json!({"enable_tools": false})) }),
        ("top_logprobs", Request { logprobs: Some(21), ..plain() }),
        ("logit_bias", Request { logit_bias: vec![(1, f32::INFINITY)], ..plain() }),
        ("session_id", Request { session_id: Some("x".repeat(257)), ..plain() }),
        ("workdir", Request { workdir: Some("/tmp/\0".into()), ..plain() }),
        ("prompt", Request { raw_prompt: Some("Once".into()), messages: vec![], ..plain() }),
    ];
    let options = [
        ("temperature", json!(-0.1)),
        ("temperature", json!(2.5)),
        ("min_p", json!(1.1)),
        ("presence_penalty", json!(3)),
        ("frequency_penalty", json!(-3)),
        ("repetition_penalty", json!(0)),
        ("max_tokens", json!(0)),
        ("stop", json!([""])),
        ("stop", json!(vec!["x"; 65])),
        ("reasoning_effort", json!("great")),
        ("tool_call_timeout", json!(0)),
        ("tool_call_timeout", json!(1e300)),
        ("max_tool_calls_per_message", json!(10_001)),
        ("enabled_tools", json!(["absent"])),
    ];
    cases.extend(options.map(|(field, value)| (field, ask(json!({field: value})))));
    for (field, request) in cases {
        let events = Rig::new([]).events(request).await;
        let [Err(error)] = &events[..] else { panic!("{field}: {events:?}") };
        assert_eq!((error.kind, error.field.as_deref()), (ErrorKind::InvalidRequest, Some(field)));
        assert!(error.message.contains(field), "{error}");
    }
}

#[tokio::test]
async fn an_unknown_name_lists_the_known_ones() {
    let rig = Rig::new([]);
    let error =
        rig.agent.count_tokens(Request { model: "other".into(), ..ask(json!({})) }).await.unwrap_err();
    assert_eq!((error.kind, error.field.as_deref()), (ErrorKind::NotFound, Some("model")));
    assert!(error.to_string().contains("scripted"));
    let error = rig.agent.count_tokens(ask(json!({"enabled_tools": ["ecco"]}))).await.unwrap_err();
    assert!(error.message.contains("echo, clock, hang, flood, crash, web_search"), "{error}");
}

#[tokio::test]
async fn which_tools_a_request_enables() {
    let cases: [(Value, usize, usize); 6] = [
        (json!({}), 0, 0),
        (json!({"enable_tools": true}), 5, 0),
        (json!({"enabled_tools": ["echo", "echo", "web_search"]}), 1, 1),
        (json!({"enable_tools": true, "enabled_tools": ["echo"]}), 1, 0),
        (json!({"enable_tools": true, "enabled_tools": []}), 0, 0),
        (json!({"enable_tools": false, "enabled_tools": ["echo", "absent"]}), 0, 0),
    ];
    for (options, server, hosted) in cases {
        let rig = Rig::new([say("Hi.")]);
        rig.finish(Request { options: serde_json::from_value(options.clone()).unwrap(), ..ask(json!({})) })
            .await;
        assert_eq!((rig.turn(0).tools.len(), rig.turn(0).hosted_tools.len()), (server, hosted), "{options}");
    }
}

#[tokio::test]
async fn a_models_defaults_fill_only_what_is_unset() {
    let defaults = Options { temperature: Some(0.7), top_k: Some(5), ..Options::default() };
    let rig = Rig::with([say("Hi.")], defaults, &[]);
    rig.finish(ask(json!({"temperature": 0}))).await;
    assert_eq!((rig.turn(0).options.temperature, rig.turn(0).options.top_k), (Some(0.0), Some(5)));
}

#[tokio::test]
async fn instructions_join_the_system_prompt_once_and_are_counted() {
    let rig = Rig::new([say("Hi.")]);
    let mut request = ask(json!({}));
    assert_eq!(rig.agent.count_tokens(request.clone()).await, Ok(205));
    request.messages.insert(0, Message::new(Role::System, "Be brief."));
    assert_eq!(rig.finish(request).await.messages.len(), 1);
    assert_eq!(rig.turn(0).messages[0].content, "Be brief.\n\nBe patient.");
}

#[tokio::test]
async fn a_conversation_keeps_the_folder_note_that_it_began_with() {
    let rig = Rig::new([turn([echo("a")]), say("Done."), say("Again."), say("Anew.")]);
    let first = Request { workdir: Some("/project".into()), ..ask(json!({})) };
    let mut later = first.clone();
    later.messages.extend(rig.finish(first.clone()).await.messages);
    later.messages.push(Message::new(Role::User, "More."));
    rig.finish(later).await;
    rig.finish(first).await;
    let notes = [0, 1, 2, 3].map(|turn| rig.turn(turn).messages[1].content.clone());
    assert_eq!(notes, ["0 lines\n\nGo.", "0 lines\n\nGo.", "0 lines\n\nGo.", "2 lines\n\nGo."]);
}
