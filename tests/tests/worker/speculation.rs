//! Drafted and forced tokens save steps. `equivalence` shows that they change no output.

use drover_proto::worker::finished::Reason;
use drover_proto::worker::{GenerateRequest, Sampling};
use drover_tests::worker::Worker;
use serde_json::{Value, json};

use crate::{ask, reason, seeded, steps, tokens_computed};

/// A byte is a token, and no pair of letters comes up often.
fn passage() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    (0..400).map(|_| random.uppercase()).collect()
}

fn script(rule: Value) -> Value {
    json!({"rules": [rule], "draft_tokens": 31, "record_steps": "steps", "step_ms": 1})
}

#[tokio::test]
async fn copied_text_takes_few_steps_unless_speculation_is_off() {
    let edited = format!("{}-changed-{}", &passage()[..200], &passage()[210..]);
    for (speculation, expected) in [(None, 0..120), (Some(false), 399..500)] {
        let script = script(json!({"reply": edited}));
        let worker = Worker::scripted_with(script, |load| load.speculation = speculation).await;
        assert_eq!(worker.generate(ask(&passage(), 999)).await.text, edited);
        assert!(expected.contains(&steps(&worker).len()), "{:?}", steps(&worker));
    }
}

#[tokio::test]
async fn text_that_only_seems_to_repeat_soon_wastes_nothing() {
    let worker = Worker::scripted(script(json!({"random": {}}))).await;
    let request = GenerateRequest { sampling: Some(seeded(1)), ..ask("Hi", 3000) };
    let answer = worker.generate(request).await;
    // Nearly every pair of letters has come up before, so there is always a draft token to be had.
    assert!(tokens_computed(&worker) < u64::from(answer.prompt_tokens) + 3000 + 600, "{:?}", steps(&worker));
}

#[tokio::test]
async fn a_draft_model_saves_steps_while_it_is_right_and_backs_off_when_it_is_not() {
    for (seed, rewind) in [(1, None), (1, Some(0)), (2, None)] {
        let main =
            json!({"rules": [{"random": {"seed": 1}}], "draft_tokens": 31, "step_ms": 8, "rewind": rewind});
        let (worker, mut load) = Worker::spawn_scripted(&main).await;
        let draft = json!({"rules": [{"random": {"seed": seed}}], "record_steps": "steps", "rewind": rewind, "step_ms": 1});
        std::fs::write(worker.file("draft.json"), draft.to_string()).unwrap();
        load.draft = Some(worker.file("draft.json").display().to_string());
        worker.load(load).await.unwrap();
        worker.generate(ask("Hi", 400)).await;
        let status = worker.status().await;
        match seed {
            1 => assert!(status.steps < 300, "{status:?}"),
            _ => assert!(status.draft_tokens < 200 && steps(&worker).len() < 300, "{status:?}"),
        }
    }
}

#[tokio::test]
async fn nothing_is_sent_past_a_stop_string_or_the_limit() {
    let (text, worker) = (passage(), Worker::scripted(script(json!({"reply": passage()}))).await);
    for end in 100..110 {
        let stop = vec![text[end..end + 6].to_owned()];
        let stopped = worker.generate(GenerateRequest { stop, ..ask(&text, 999) }).await;
        assert_eq!((stopped.text.as_str(), stopped.tokens.len()), (&text[..end], end + 6));
        let cut = worker.generate(ask(&text, end as u32)).await;
        assert_eq!((cut.text.as_str(), reason(&cut)), (&text[..end], Reason::Length));
    }
}

#[tokio::test]
async fn a_restart_delivers_the_rest_after_a_crash_among_drafts() {
    let mut crashing = script(json!({"reply": passage()}));
    crashing["faults"] = json!([{"action": "crash", "after_bytes": 200}]);
    let worker = Worker::scripted(crashing).await;
    let mut first = worker.begin(ask(&passage(), 999)).await.unwrap();
    while first.advance().await.is_ok_and(|more| more) {}
    let (generated, delivered_bytes) = (first.answer.tokens, first.answer.text.len() as u64);
    // The step that reads the 200th byte dies, and the one before it may have produced that byte.
    assert!(delivered_bytes <= 200);

    let worker = Worker::scripted(script(json!({"reply": passage()}))).await;
    let rest = worker.generate(GenerateRequest { generated, delivered_bytes, ..ask(&passage(), 999) }).await;
    assert_eq!(first.answer.text + &rest.text, passage());
}

#[tokio::test]
async fn forced_tokens_skip_sampling_even_on_an_engine_that_cannot_cut() {
    let request = GenerateRequest { grammar: format!("start: \"{}\"", passage()), ..ask("Hi", 999) };
    for (logprobs, expected) in [(None, 0..30), (Some(0), 400..410)] {
        let worker = Worker::scripted(json!({"rewind": 0, "record_steps": "steps"})).await;
        let answer = worker.generate(GenerateRequest { logprobs, ..request.clone() }).await;
        assert_eq!((answer.text, answer.logprobs.len()), (passage(), logprobs.map_or(0, |_| 400)));
        assert!(expected.contains(&steps(&worker).len()), "{:?}", steps(&worker));
    }
}

#[tokio::test]
async fn forced_text_is_drafted_but_the_model_divides_it() {
    // Each pair of letters is a token too, so every second token is a choice.
    let text = &passage()[..200];
    let mut script = script(json!({"reply": text}));
    script["pieces"] = (0..200).step_by(2).map(|at| &text[at..at + 2]).collect();
    let worker = Worker::scripted(script).await;
    let request = GenerateRequest { grammar: format!("start: \"{text}\""), ..ask("Hi", 999) };
    let answer = worker.generate(request.clone()).await;
    assert_eq!((answer.text.as_str(), answer.tokens.len()), (text, 100));
    assert!(steps(&worker).len() < 40, "{:?}", steps(&worker));

    let logit_bias = (256..356).map(|pair| (pair, -200.0)).collect();
    let sampling = Some(Sampling { logit_bias, ..seeded(1) });
    let answer = worker.generate(GenerateRequest { sampling, ..request }).await;
    assert_eq!((answer.text.as_str(), answer.tokens.len()), (text, 200));
}
