use drover_runtime::{Engine, PieceKind};
use drover_worker_safetensors::Safetensors;
use serde_json::json;

use crate::request;
use crate::tiny::Tiny;

#[test]
fn a_sentencepiece_tokenizer_keeps_its_spaces_bytes_and_special_tokens() {
    let added = |id: u32, content: &str, special: bool| {
        json!({
            "id": id, "content": content, "special": special,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    };
    let text = json!({"Sequence": {"id": "A", "type_id": 0}});
    let vocab = json!({"<s>": 0, "</s>": 1, "▁": 2, "a": 3, "▁a": 4, "<0x0A>": 5, "<think>": 6, "z": 99});
    let tiny = Tiny::new("plain");
    tiny.write("tokenizer_config.json", &json!({"eos_token": "</s>"}));
    tiny.write("generation_config.json", &json!({"eos_token_id": [5, 1000], "top_k": 20}));
    tiny.write(
        "tokenizer.json",
        &json!({
            "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0},
            "added_tokens": [added(0, "<s>", true), added(1, "</s>", true), added(6, "<think>", false)],
            "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
            "post_processor": {
                "type": "TemplateProcessing",
                "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, text],
                "pair": [text, {"Sequence": {"id": "B", "type_id": 0}}],
                "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
            },
            "model": {"type": "BPE", "byte_fallback": true, "vocab": vocab, "merges": [["▁", "a"]]},
        }),
    );
    let loaded = Safetensors::load(&request(tiny.path())).unwrap();
    let tokenizer = loaded.tokenizer;

    let tokens = tokenizer.encode("a a\n<think></s>").unwrap();
    assert_eq!(tokens, [4, 4, 5, 6, 1]);
    assert_eq!(
        tokens.iter().flat_map(|&id| tokenizer.piece(id).bytes).collect::<Vec<_>>(),
        b" a a\n<think></s>"
    );
    assert_eq!(
        [4, 6, 1].map(|id| tokenizer.piece(id).kind),
        [PieceKind::Text, PieceKind::Added, PieceKind::Control]
    );
    assert_eq!((tokenizer.start_token(), tokenizer.end_tokens()), (Some(0), vec![1, 5]));
    assert_eq!(loaded.about.sampling.top_k, Some(20));
    assert!(tokenizer.encode("z").unwrap_err().to_string().contains("no embedding for the token \"z\""));
}
