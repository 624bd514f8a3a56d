//! The starter model is nudged into a call, and answers.

use drover_proto::v1::ChatRequest;
use drover_tests::chat::{ask, ask_with};
use drover_tests::service::{Home, run};
use drover_tests::worker::starter;
use serde_json::json;

use crate::json_lines;

const QUESTION: &str = "What is 812 * 77? Tell me your plan first.";
const PLAN: &str = "I'll use the python tool to find out.";

#[test]
fn a_run_on_either_format_prints_the_nudge_the_call_and_the_answer() {
    for file in ["tools-q8_0.gguf", "tools"] {
        let path = starter(file);
        let args = [
            "run",
            "-m",
            path.to_str().unwrap(),
            "--tools",
            "python",
            "--temperature",
            "0",
            "--json",
            QUESTION,
        ];
        let home = Home::default();
        let ran = run(home.drover(&args));
        assert!(ran.code == Some(0) && ran.stderr.contains("private"), "{ran:?}");

        let events = json_lines(&ran.stdout);
        let (texts, others): (Vec<_>, Vec<_>) = events.iter().partition(|event| event["type"] == "text");
        let others: Vec<_> = others.into_iter().filter(|event| event["type"] != "tool_output").collect();
        assert_eq!(
            Vec::from_iter(others.iter().map(|e| &e["type"])),
            ["nudge", "tool_start", "tool_end", "finish"]
        );
        assert_eq!(others[1]["arguments"], json!({"code": "print(812 * 77)"}));
        let text: String = texts.iter().map(|event| event["text"].as_str().unwrap()).collect();
        assert_eq!(text, format!("{PLAN}\n\nThe result is 62524."));
    }
}

#[tokio::test]
async fn the_nudge_has_three_states_on_each_backend() {
    let service =
        Home::default().starter("gguf", "tools-q8_0.gguf", "").starter("candle", "tools", "").serve().await;
    for (model, state, nudged) in [
        ("gguf", None, true),
        ("gguf", Some(true), true),
        ("gguf", Some(false), false),
        ("candle", None, false),
        ("candle", Some(true), true),
        ("candle", Some(false), false),
    ] {
        let reply = service
            .chat(ChatRequest { nudge_tool_calls: state, ..ask_with(model, QUESTION, &["python"]) })
            .await;
        let (outline, text) = match nudged {
            true => (
                &["nudge", "tool_start", "tool_end", "finish"][..],
                format!("{PLAN}\n\nThe result is 62524."),
            ),
            false => (&["finish"][..], PLAN.to_owned()),
        };
        assert_eq!((&*reply.outline(), reply.text()), (outline, text), "{model}, {state:?}");
    }
}

#[tokio::test]
async fn a_tool_round_computes_only_what_is_new() {
    let service =
        Home::default().starter("gguf", "tools-q8_0.gguf", "").starter("candle", "tools", "").serve().await;
    for model in ["gguf", "candle"] {
        let request = ask_with(model, "What is 12 * 12?", &["python"]);
        let first =
            service.inference().count_tokens(request.clone()).await.unwrap().into_inner().prompt_tokens;
        let reply = service.chat(request).await;
        assert_eq!(reply.text(), "The result is 144.");
        // The second turn finds the first one's prompt and its call in the cache.
        assert!(
            reply.finish().usage.unwrap().cached_tokens > first + 20,
            "{model}: {:?}",
            reply.finish().usage
        );
    }
}

#[tokio::test]
async fn a_models_defaults_and_template_come_from_the_config() {
    let script = json!({"rules": [{"contains": "<tool_response>", "reply": "Done."}, {"reply": "I'll run the tests now."}], "record": "prompts"});
    let home = Home::default();
    home.write(
        "own.jinja",
        "\u{feff}{% for m in messages %}\r\n[{{ m.content }}]{% endfor %}<|im_start|>assistant\r\n\r\n",
    );
    let service = home
        .scripted("eager", &script, "[models.eager.defaults]\nnudge_tool_calls = true")
        .scripted(
            "own",
            &script,
            "chat_template = 'own.jinja'\naliases = ['claude-*']\ndefaults.max_tokens = 3",
        )
        .serve()
        .await;
    let request = ask_with("eager", "Go.", &["python"]);
    assert!(service.chat(request.clone()).await.count("nudge") > 0);
    assert_eq!(
        service.chat(ChatRequest { nudge_tool_calls: Some(false), ..request }).await.count("nudge"),
        0
    );

    let reply = service.chat(ask("claude-sonnet", "Hi")).await;
    assert_eq!((&*reply.finish().reason, reply.finish().usage.unwrap().completion_tokens), ("length", 3));
    assert_eq!(service.home.records("prompts").last().unwrap()["prompt"], "[Hi]<|im_start|>assistant\n");
}

#[tokio::test]
async fn a_model_that_loops_inside_one_turn_is_cut_off_at_its_calls() {
    let script = json!({"rules": [{"then_repeat": crate::call("lookup", json!({}))}]});
    let service = Home::default().scripted("m", &script, "").serve().await;
    let tools = vec![drover_proto::v1::Tool { name: "lookup".into(), ..Default::default() }];
    let reply =
        service.chat(ChatRequest { tools, parallel_tool_calls: Some(false), ..ask("m", "Go.") }).await;
    assert_eq!((reply.outline(), &*reply.finish().reason), (vec!["tool_call", "finish"], "tool_calls"));
}
