//! How a reranker's file frames a query and a document.

use std::path::Path;

use drover_runtime::{EngineError, PairFrame, Token};

use crate::model::Model;

/// Adds a warning if the scores will not be the original model's.
pub fn frame(model: &Model, path: &Path, warnings: &mut Vec<String>) -> Result<PairFrame, EngineError> {
    let key = |name: &str| model.llama.meta_val_str(&format!("tokenizer.{name}")).ok();
    if let Some(template) = key("chat_template.rerank") {
        return from_template(model, &template);
    }
    let labels = model.llama.n_cls_out();
    if labels > 1 {
        return Err(EngineError::Invalid(format!(
            "this is a classifier with {labels} labels; use a reranker, which gives one score"
        )));
    }
    if !drover_shared::gguf::has_tensor(path, |name| name == "cls.weight") {
        warnings.push(
            "the file lacks the model's pooler, which llama.cpp's converter drops, so its scores are rough; \
             the safetensors files give the real ones"
                .into(),
        );
    }
    let vocab = model.llama.vocab();
    let empty: Vec<Token> = vocab.tokenize(b"", true, false).iter().map(|token| token.0 as Token).collect();
    let [first, last] = empty[..] else {
        return Err(EngineError::Invalid(
            "the file has neither a `rerank` template nor tokens to frame a pair; convert the model again"
                .into(),
        ));
    };
    // RoBERTa and its kin put two separators between the texts, and BERT one.
    let separators = if key("ggml.model").is_some_and(|kind| kind == "bert") { 1 } else { 2 };
    Ok(PairFrame {
        opening: vec![first],
        middle: vec![last; separators],
        closing: vec![last],
        ..PairFrame::default()
    })
}

/// For a decoder that is asked whether the document answers the query.
fn from_template(model: &Model, template: &str) -> Result<PairFrame, EngineError> {
    let parts = template
        .split_once("{query}")
        .and_then(|(opening, rest)| Some((opening, rest.split_once("{document}")?)));
    let (opening, (middle, closing)) = parts.ok_or_else(|| {
        EngineError::Invalid(
            "the file's `rerank` template lacks {query} and then {document}; convert the model again".into(),
        )
    })?;
    let spaces = |text: &str| text[text.trim_end_matches(' ').len()..].to_owned();
    let breaks = |text: &str| text[..text.len() - text.trim_start_matches('\n').len()].to_owned();
    let encode = |text: &str| {
        model
            .llama
            .vocab()
            .tokenize(text.as_bytes(), false, true)
            .iter()
            .map(|token| token.0 as Token)
            .collect()
    };
    Ok(PairFrame {
        opening: encode(opening.trim_end_matches(' ')),
        middle: encode(middle.trim_start_matches('\n').trim_end_matches(' ')),
        closing: encode(closing.trim_start_matches('\n')),
        query_margins: [spaces(opening), breaks(middle)],
        document_margins: [spaces(middle), breaks(closing)],
    })
}
