//! A real model: the starter, from the folder that `DROVER_TEST_MODELS` names.

use std::path::{Path, PathBuf};

use drover_runtime::{Engine, LoadRequest, Loaded, Token};
use drover_worker_safetensors::Safetensors;
use serde::Deserialize;

use crate::{TOLERANCE, distance, reference, request, run};

#[derive(Deserialize)]
struct Recorded {
    text: String,
    tokens: Vec<Token>,
    /// For each position, the tokens whose logits were kept.
    ids: Vec<Vec<usize>>,
    logits: Vec<Vec<f32>>,
}

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn load(model: &str, adapter: Option<PathBuf>) -> Loaded<Safetensors> {
    let models =
        std::env::var_os("DROVER_TEST_MODELS").map_or_else(|| project("target/starter"), PathBuf::from);
    let adapter = adapter.map(|path| path.display().to_string());
    Safetensors::load(&LoadRequest { adapter, ..request(&models.join(model)) })
        .expect("`make test` builds the starter")
}

#[test]
fn the_base_model_matches_transformers() {
    let recorded: Recorded = serde_json::from_slice(&std::fs::read(reference("base.json")).unwrap()).unwrap();
    let Loaded { mut engine, tokenizer, .. } = load("base", None);
    assert_eq!(tokenizer.encode(&recorded.text).unwrap(), recorded.tokens);
    let spelled: Vec<u8> = recorded.tokens.iter().flat_map(|&token| tokenizer.piece(token).bytes).collect();
    assert_eq!(spelled, recorded.text.as_bytes());
    assert_eq!((tokenizer.start_token(), tokenizer.end_tokens()), (None, vec![0, 2]));

    let prompt = recorded.tokens.len() - 4;
    let mut logits = run(&mut engine, 0, 0, &recorded.tokens[..prompt]);
    for position in prompt..recorded.tokens.len() {
        logits.extend(run(&mut engine, 0, position, &recorded.tokens[position..=position]));
    }
    let sample = |(row, ids): (&Vec<f32>, &Vec<usize>)| ids.iter().map(|&id| row[id]).collect();
    let distance =
        distance(&logits.iter().zip(&recorded.ids).map(sample).collect::<Vec<_>>(), &recorded.logits);
    println!("largest difference from transformers: {distance}");
    assert!(distance < TOLERANCE);
}

#[test]
fn the_base_model_with_the_adapter_equals_the_merged_model() {
    let prompt = "<|im_start|>system\nTools: python<|im_end|>\n<|im_start|>user\nWhat is 8 * 7?<|im_end|>\n";
    let answer = |Loaded { mut engine, tokenizer, about, .. }: Loaded<Safetensors>| {
        (run(&mut engine, 0, 0, &tokenizer.encode(prompt).unwrap()), about.chat_templates)
    };
    let merged = answer(load("tools", None));
    let adapted = answer(load("base", Some(project("deploy/starter/tool-adapter"))));
    let base = answer(load("base", None));
    assert!(adapted.1 == merged.1 && adapted.1 != base.1, "the adapter's template must win");
    // Where the two merges sum in a different order, a few weights round the other way.
    let near = distance(&adapted.0, &merged.0);
    println!("largest difference from the merged model: {near}");
    assert!(near < 0.01 && distance(&base.0, &merged.0) > 5.0);
}
