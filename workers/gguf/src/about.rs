//! Reads templates and recommendations from the metadata of a model and its adapter.

use std::collections::HashMap;
use std::path::Path;
use std::str::FromStr;

use drover_runtime::{About, LoadRequest, SamplingDefaults};
use llama_cpp_2::gguf::GgufContext;
use llama_cpp_2::model::LlamaModel;

const TEMPLATE: &str = "tokenizer.chat_template";

pub fn read(model: &LlamaModel, request: &LoadRequest, context: usize) -> About {
    // All or nothing, or the model's `tool_use` template would beat the adapter's default one.
    let of_adapter = request.adapter.as_deref().and_then(adapter_templates).filter(|found| !found.is_empty());
    let vocabulary = model.vocab();
    let special_tokens = [("bos_token", vocabulary.bos()), ("eos_token", vocabulary.eos())]
        .into_iter()
        .filter(|(_, token)| (0..vocabulary.n_tokens()).contains(&token.0))
        .filter_map(|(name, token)| {
            Some((name.to_owned(), vocabulary.text(token)?.to_str().ok()?.to_owned()))
        });
    let trained = model.n_ctx_train() as usize;
    let too_long = (context > trained).then(|| {
        format!("the context of {context} tokens is beyond the {trained} that the model was trained for")
    });
    About {
        nudge_by_default: true,
        chat_templates: of_adapter.unwrap_or_else(|| model_templates(model)),
        special_tokens: special_tokens.collect(),
        sampling: SamplingDefaults {
            temperature: recommended(model, "temp"),
            top_k: recommended(model, "top_k"),
            top_p: recommended(model, "top_p"),
            min_p: recommended(model, "min_p"),
            repetition_penalty: recommended(model, "penalty_repeat"),
        },
        warnings: too_long.into_iter().collect(),
    }
}

fn recommended<T: FromStr>(model: &LlamaModel, name: &str) -> Option<T> {
    model.meta_val_str(&format!("general.sampling.{name}")).ok()?.parse().ok()
}

fn model_templates(model: &LlamaModel) -> HashMap<String, String> {
    let entry = |index| {
        let key = model.meta_key_by_index(index).ok()?;
        Some((template_name(&key)?, model.meta_val_str(&key).ok()?))
    };
    (0..model.meta_count()).filter_map(entry).collect()
}

fn adapter_templates(path: &str) -> Option<HashMap<String, String>> {
    let file = GgufContext::from_file(Path::new(path))?;
    let strings = (0..file.n_kv()).filter(|&index| file.kv_type(index) == llama_cpp_sys_2::GGUF_TYPE_STRING);
    Some(
        strings
            .filter_map(|it| Some((template_name(file.key_at(it)?)?, file.val_str(it)?.to_owned())))
            .collect(),
    )
}

fn template_name(key: &str) -> Option<String> {
    match key.strip_prefix(TEMPLATE)? {
        "" => Some("default".to_owned()),
        suffix => suffix.strip_prefix('.').map(str::to_owned),
    }
}
