//! What must hold in every dialect: a reply can be sent back, and no request panics.

use drover_chat::{Event, Finish, FinishReason, Message, Opaque, Request, Role, ToolCall, Usage};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::exchange::Dialect;
use super::frames::Frames;
use super::json::Object;
use super::{anthropic, chat, completions, responses};

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

fn call(id: &str) -> ToolCall {
    let arguments = json!({"z": 9_007_199_254_740_993u64, "a": "é\n"}).as_object().unwrap().clone();
    ToolCall { id: id.into(), name: "python".into(), arguments }
}

fn assistant(reasoning: &str, content: &str, tool_calls: Vec<ToolCall>) -> Message {
    Message { reasoning: reasoning.into(), tool_calls, ..Message::new(Role::Assistant, content) }
}

/// The whole reply to a plain request.
fn reply<D: Dialect>(events: Vec<Event>, messages: &[Message]) -> Value {
    let body = json!({"messages": [user("Hi")], "input": "Hi"});
    let mut dialect = D::read(&Object::root(body.as_object().unwrap())).unwrap().1;
    let finish = Finish {
        reason: FinishReason::Stop,
        usage: Usage::default(),
        timings: Default::default(),
        messages: messages.into(),
    };
    for event in events.into_iter().chain([Event::Finish(finish)]) {
        dialect.event(event, &mut Frames::discarded());
    }
    dialect.whole()
}

/// What a request makes of `entries` between two user messages.
fn echo<D: Dialect>(entries: &Value) -> Vec<Message> {
    let conversation = [&[user("Hi")], entries.as_array().unwrap().as_slice(), &[user("More")]].concat();
    let body = json!({"messages": conversation, "input": conversation});
    let messages = read::<D>(&body).messages;
    messages[1..messages.len() - 1].into()
}

fn echo_blocks(events: Vec<Event>) -> Vec<Message> {
    let content = &reply::<anthropic::Reply>(events, &[])["content"];
    echo::<anthropic::Reply>(&json!([{"role": "assistant", "content": content}]))
}

fn echo_items(events: Vec<Event>) -> Vec<Message> {
    echo::<responses::Reply>(&reply::<responses::Reply>(events, &[])["output"])
}

#[test]
fn appended_messages_come_back_unchanged() {
    let opaque = Opaque { kind: "anthropic".into(), blocks: vec![json!({"type": "server_tool_use"})] };
    let messages = [
        assistant("", "I will check.", Vec::new()),
        Message::new(Role::User, "Go on."),
        Message { opaque: Some(opaque), ..assistant("Two calls.", "Now.", vec![call("a"), call("b")]) },
        Message::tool_result("a", "1\n", false),
        Message::tool_result("b", "Error: no", true),
        assistant("", "", vec![call("c")]),
        Message::tool_result("c", "", false),
        assistant("", "Done.", Vec::new()),
    ];
    fn check<D: Dialect>(messages: &[Message]) {
        assert_eq!(echo::<D>(&reply::<D>(Vec::new(), messages)["_messages"]), messages);
    }
    check::<chat::Reply>(&messages);
    check::<anthropic::Reply>(&messages);
    check::<responses::Reply>(&messages);
}

#[test]
fn an_echoed_reply_splits_into_the_turns_of_the_loop() {
    let events = vec![
        Event::Reasoning("Think.".into()),
        Event::Text("First.".into()),
        Event::ToolStart(call("a")),
        Event::ToolEnd {
            tool_call_id: "a".into(),
            result: "Error: no".into(),
            is_error: true,
            files: Vec::new(),
        },
        Event::Reasoning("\n\nAgain.".into()),
        Event::Text("\n\n".into()),
        Event::Text("Second.".into()),
        Event::ToolCall(call("b")),
        Event::Text("\n".into()),
        Event::ToolCall(call("c")),
    ];
    let turns = [
        assistant("Think.", "First.", vec![call("a")]),
        Message::tool_result("a", "Error: no", true),
        assistant("Again.", "Second.", vec![call("b"), call("c")]),
    ];
    assert_eq!(echo_blocks(events.clone()), turns);
    assert_eq!(echo_items(events), turns);
}

#[test]
fn signed_thinking_returns_to_its_provider() {
    let events = vec![
        Event::Reasoning("\nThink. ".into()),
        Event::ReasoningSignature("c2ln".into()),
        Event::Text("Now.".into()),
        Event::ToolCall(call("a")),
    ];
    let blocks = vec![
        json!({"type": "thinking", "thinking": "\nThink. ", "signature": "c2ln"}),
        json!({"type": "text", "text": "Now."}),
        json!({"type": "tool_use", "id": "a", "name": "python", "input": call("a").arguments}),
    ];
    let opaque = Some(Opaque { kind: "anthropic".into(), blocks });
    let turn = [Message { opaque, ..assistant("\nThink. ", "Now.", vec![call("a")]) }];
    assert_eq!(echo_blocks(events.clone()), turn);
    assert_eq!(echo_items(events.clone()), turn);
    let message = &reply::<chat::Reply>(events, &turn)["choices"][0]["message"];
    assert_eq!(echo::<chat::Reply>(&json!([message])), turn);
}

fn read<D: Dialect>(body: &Value) -> Request {
    D::read(&Object::root(body.as_object().unwrap())).unwrap().0
}

fn tool_names(request: &Request) -> Vec<&str> {
    request.tools.iter().map(|tool| tool.name.as_str()).collect()
}

#[test]
fn system_messages_and_references_change_a_messages_request() {
    let deferred = |name| json!({"name": name, "defer_loading": true});
    let change = |kind, name| json!({"type": kind, "tool": {"type": "tool_reference", "name": name}});
    let defined = json!({"type": "tool_definition", "definition": {"name": "defined"}});
    let reference = json!({"type": "tool_reference", "tool_name": "found"});
    let request = read::<anthropic::Reply>(&json!({
        "tools": [{"name": "plain"}, {"name": "gone"}, deferred("hidden"), deferred("found"), deferred("added")],
        "messages": [
            user("Hi"),
            {"role": "system", "content": "Old.", "clear_at": "next_user_message"},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [reference]}]},
            {"role": "system", "content": [change("tool_addition", "added"), change("tool_removal", "gone")]},
            {"role": "system", "content": [{"type": "tool_addition", "tool": defined}]},
            {"role": "system", "output_config": {"effort": "low"}},
            {"role": "system", "content": "New.", "clear_at": "next_user_message"},
        ],
    }));
    assert_eq!(tool_names(&request), ["plain", "found", "added", "defined"]);
    assert_eq!(request.options.reasoning_effort.as_deref(), Some("low"));
    let said: Vec<_> = request.messages.iter().map(|message| message.content.as_str()).collect();
    assert_eq!(said, ["Hi", "found can now be called.", "New."]);
}

#[test]
fn items_change_a_responses_request() {
    let function = |name: &str| json!({"type": "function", "name": name});
    let namespace = |name, tool| json!({"type": "namespace", "name": name, "tools": [function(tool)]});
    let long = "long".repeat(20);
    let request = read::<responses::Reply>(&json!({
        "tools": [function("gone"), {"type": "tool_search", "execution": "client"}, namespace("old", "f")],
        "input": [
            {"type": "additional_tools", "tools": [namespace("functions", "exec"), namespace("n", &long)]},
            {"type": "tool_search_call", "call_id": "a", "arguments": {"query": "notes"}},
            {"type": "tool_search_output", "call_id": "a", "tools": [namespace("mcp__notes__", "find")]},
            {"type": "configuration_update", "reasoning": {"effort": "low"}, "tools": {
                "remove": [function("gone"), {"type": "namespace", "name": "old"}],
                "add": [{"definition": namespace("functions", "exec")}],
            }},
        ],
    }));
    let names = tool_names(&request);
    assert_eq!([names[0], names[1], names[3]], ["tool_search", "exec", "mcp__notes__find"]);
    assert_eq!((names.len(), names[2].len()), (4, 64));
    assert_eq!(request.options.reasoning_effort.as_deref(), Some("low"));
    assert!(request.messages[1].content.ends_with(r#"["mcp__notes__find"]"#));
}

/// A valid request for each dialect, with most kinds of field.
fn samples() -> [Value; 4] {
    let schema = json!({"type": "object"});
    let parts = json!([{"type": "text", "text": "Hi", "cache_control": {}}]);
    [
        json!({
            "messages": [
                {"role": "user", "content": parts},
                {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}]},
                {"role": "tool", "tool_call_id": "a", "content": "1"},
            ],
            "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
            "tool_choice": {"type": "function", "function": {"name": "f"}},
            "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
            "logit_bias": {"1": 1}, "stop": ["x"], "seed": 1, "top_k": 1, "stream_options": {},
        }),
        json!({"prompt": ["Hi"], "logprobs": 1, "max_tokens": 1, "n": 1}),
        json!({
            "system": parts,
            "messages": [
                {"role": "assistant", "content": [
                    {"type": "thinking", "thinking": "Hm", "signature": "s"},
                    {"type": "tool_use", "id": "a", "name": "f", "input": {}},
                ]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": parts}]},
            ],
            "tools": [{"name": "f", "input_schema": schema}], "tool_choice": {"type": "any"},
            "thinking": {"type": "enabled", "budget_tokens": 1},
        }),
        json!({
            "input": [
                {"role": "user", "content": parts},
                {"type": "reasoning", "summary": [], "encrypted_content": "x"},
                {"type": "custom_tool_call", "call_id": "a", "namespace": "n", "name": "f", "input": ""},
                {"type": "mcp_call", "id": "b", "name": "g", "arguments": "{}", "error": {"content": "no"}},
            ],
            "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "f"}]}],
            "text": {"format": {"type": "json_object"}}, "reasoning": {"effort": "low"},
        }),
    ]
}

/// JSON pointers to everything inside `value`.
fn pointers(value: &Value) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(map) => map.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(at, child)| (at.to_string(), child)).collect(),
        _ => Vec::new(),
    };
    let under = |(key, child)| {
        pointers(child).into_iter().chain([String::new()]).map(move |rest| format!("/{key}{rest}"))
    };
    children.into_iter().flat_map(under).collect()
}

fn oddities() -> Vec<Value> {
    let odd =
        json!([null, true, -1, 0.5, 1e300, u64::MAX, "", "é".repeat(200), [], [null], [[]], {}, {"type": 1}]);
    odd.as_array().unwrap().clone()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_request_is_read_or_names_the_field(dialect in 0..4usize, at: Index, odd in select(oddities())) {
        let read = |body: &Value| {
            let body = Object::root(body.as_object().unwrap());
            match dialect {
                0 => chat::Reply::read(&body).err(),
                1 => completions::Reply::read(&body).err(),
                2 => anthropic::Reply::read(&body).err(),
                _ => responses::Reply::read(&body).err(),
            }
        };
        let mut body = samples()[dialect].clone();
        prop_assert_eq!(read(&body), None);
        let pointer = at.get(&pointers(&body)).clone();
        *body.pointer_mut(&pointer).unwrap() = odd;
        if let Some(error) = read(&body) {
            let field = error.field.unwrap();
            let opening = format!("`{field}` ");
            prop_assert!(error.message.starts_with(&opening) && error.message.len() < 300);
            prop_assert!(field.starts_with(pointer.split('/').nth(1).unwrap()), "{pointer} blamed {field}");
        }
    }
}
