//! Batching, sharing, eviction, restoring, growth, preemption, speculation, forced tokens, candidates, images and restart never change a
//! seeded output.
//!
//! The scripted engine's logits depend on every token of a sequence, so one that saw another's tokens, or lost its
//! own, would give different text. The engine also panics if the runtime breaks one of its limits.

use std::time::Duration;

use drover_proto::worker::{GenerateRequest, PromptImage, Sampling, TokenLogprobs};
use drover_tests::worker::{Worker, request};
use futures::future::join_all;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::seeded;

const CONTEXT: u32 = 500;

/// Forced tokens, forced text that can be split in several ways, and free choices.
const GRAMMAR: &str = r#"start: (/[a-c]{1,3}/ "=xyz" /[ab]/ " the singer, and " /[a-c]/)+"#;

#[derive(Clone, Debug)]
struct Setup {
    script: Value,
    parallel: u32,
    cache_tokens: u32,
    first_cache_tokens: u32,
    prompt_cache_memory: u64,
    has_draft: bool,
}

/// A conversation of several turns.
#[derive(Clone, Debug)]
struct Client {
    opening: String,
    /// Its offset and its file.
    image: Option<(u32, &'static str)>,
    seed: u64,
    delay_ms: u64,
    turns: Vec<Turn>,
}

#[derive(Clone, Debug)]
struct Turn {
    max_tokens: u32,
    /// Cancel after this many messages, and restart.
    interrupt: Option<usize>,
    /// Whether the next prompt has this answer in it.
    remember: bool,
    /// Narrows the text to two letters, one of them favoured this much, so that draft tokens are accepted and rejected by turns.
    repetitive: Option<u8>,
    grammar: bool,
    logprobs: bool,
}

fn setups() -> impl Strategy<Value = Setup> {
    let forks = prop::sample::select(&["share", "pages", "pages", "copy", "never"][..]);
    let rewind = prop::sample::select(&[None, Some(0), Some(20)][..]);
    let sizes = (1..6u32, 0..5u32, 6..80u32, CONTEXT..CONTEXT * 2, any::<bool>());
    let draft_tokens = prop::sample::select(&[0, 1, 4, 31][..]);
    let candidates = prop::sample::select(&[None, Some(3), Some(40)][..]);
    let memory = prop::sample::select(&[0, 6000, 1 << 20, 1 << 20][..]);
    let extras = (prop::sample::select(&[0, 100][..]), memory, any::<bool>(), any::<bool>());
    (forks, rewind, draft_tokens, candidates, sizes, extras).prop_map(
        |(
            forks,
            rewind,
            draft_tokens,
            candidates,
            (parallel, spare, batch_tokens, cache_tokens, overstated),
            (first_cache_tokens, prompt_cache_memory, has_draft, scans_whole_cache),
        )| {
            let script = json!({
                "rules": [{"random": {}}],
                "context": CONTEXT,
                "vision": true,
                "forks": forks,
                "rewind": rewind,
                "sequences": parallel + spare,
                "batch_tokens": batch_tokens,
                "draft_tokens": draft_tokens,
                "candidates": candidates,
                "scans_whole_cache": scans_whole_cache,
                "real_cache_tokens": overstated.then_some(CONTEXT),
            });
            Setup { script, parallel, cache_tokens, first_cache_tokens, prompt_cache_memory, has_draft }
        },
    )
}

fn clients() -> impl Strategy<Value = Client> {
    let kind = (prop::option::of(0..4u8), prop::bool::weighted(0.25), prop::bool::weighted(0.25));
    let turn = (1..60u32, prop::option::of(0..4usize), any::<bool>(), kind).prop_map(
        |(max_tokens, interrupt, remember, (repetitive, grammar, logprobs))| Turn {
            max_tokens,
            interrupt,
            remember,
            repetitive,
            grammar,
            logprobs,
        },
    );
    // Few and long blocks, so that openings often share prefixes.
    let images =
        [None, None, None, Some((0, "fitting.png")), Some((25, "fitting.png")), Some((25, "scaled.png"))];
    ("[AB]{1,4}", prop::sample::select(images.to_vec()), 0..3u64, 0..10u64, prop::collection::vec(turn, 1..4))
        .prop_map(|(blocks, image, seed, delay_ms, turns)| Client {
            opening: blocks.chars().map(|block| block.to_string().repeat(25)).collect(),
            image,
            seed,
            delay_ms,
            turns,
        })
}

async fn converse(
    worker: &Worker,
    client: &Client,
    disturbed: bool,
) -> Vec<(String, Vec<u32>, Vec<TokenLogprobs>)> {
    tokio::time::sleep(Duration::from_millis(client.delay_ms * u64::from(disturbed))).await;
    let (mut history, mut answers) = (client.opening.clone(), Vec::new());
    for turn in &client.turns {
        let bias = turn.repetitive.map(|favour| [(97, 30.0), (98, 30.0 + f32::from(favour))].into());
        let sampling = Sampling {
            top_k: 20,
            top_p: 0.95,
            frequency_penalty: 0.05,
            logit_bias: bias.unwrap_or_default(),
            ..seeded(client.seed)
        };
        let mut request = GenerateRequest {
            sampling: Some(sampling),
            grammar: if turn.grammar { GRAMMAR.into() } else { String::new() },
            // With log probabilities every token is drawn, so the reference skips none.
            logprobs: (turn.logprobs || !disturbed).then_some(2),
            ..request(&history, turn.max_tokens)
        };
        request.prompt.get_or_insert_default().images.extend(client.image.map(|(offset, name)| {
            let file = std::fs::read(crate::conformance::committed(name)).expect("a picture");
            PromptImage { offset, file, place: name.into() }
        }));
        let (mut text, mut tokens, mut logprobs) = (String::new(), Vec::new(), Vec::new());
        if let Some(messages) = turn.interrupt.filter(|_| disturbed) {
            let mut first = worker.begin(request.clone()).await.expect("the first try starts");
            for _ in 0..messages {
                first.advance().await.unwrap_or_else(|status| panic!("{status}\n{}", worker.log()));
            }
            (text, tokens, logprobs) = (first.answer.text, first.answer.tokens, first.answer.logprobs);
        }
        let (generated, delivered_bytes) = (tokens.clone(), text.len() as u64);
        let rest = worker.generate(GenerateRequest { generated, delivered_bytes, ..request }).await;
        text += &rest.text;
        tokens.extend(rest.tokens);
        logprobs.extend(rest.logprobs);
        logprobs.retain(|_| turn.logprobs);
        history += if turn.remember { &text } else { "(forgotten)" };
        answers.push((text, tokens, logprobs));
    }
    answers
}

async fn check(setup: Setup, clients: Vec<Client>) {
    let worker = Worker::scripted_with(setup.script, |load| {
        (load.parallel, load.cache_tokens) = (setup.parallel, setup.cache_tokens);
        (load.first_cache_tokens, load.prompt_cache_memory) =
            (setup.first_cache_tokens, setup.prompt_cache_memory);
        load.draft = setup.has_draft.then(|| load.path.clone());
    })
    .await;
    let together = join_all(clients.iter().map(|client| converse(&worker, client, true))).await;

    let plain = json!({"rules": [{"random": {}}], "context": CONTEXT, "vision": true, "forks": "never", "rewind": 0, "sequences": 1});
    let reference = Worker::scripted(plain).await;
    for (client, answers) in clients.iter().zip(together) {
        assert_eq!(answers, converse(&reference, client, false).await);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: std::env::var("PROPTEST_CASES").map_or(60, |cases| cases.parse().unwrap()),
        max_shrink_iters: 50,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_schedule_on_any_engine_gives_the_text_of_one_request_at_a_time(
        setup in setups(),
        clients in prop::collection::vec(clients(), 2..9),
    ) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(check(setup, clients));
    }
}
