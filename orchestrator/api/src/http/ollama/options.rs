//! `options`, `think`, `format` and `keep_alive`.

use drover_chat::{Error, KeepAlive, Options, ResponseFormat};
use serde::Deserialize;
use serde_json::Value;

use crate::http::fields;
use crate::http::json::Object;

/// Samplers that Drover lacks, each with the values that switch it off.
const LACKING: [(&str, &[f64]); 3] =
    [("mirostat", &[0.0]), ("typical_p", &[0.0, 1.0]), ("tfs_z", &[0.0, 1.0])];

/// What is set wins over the fields at the top of the body. Options that only tune speed or memory are ignored.
pub(super) fn read(body: &Object, common: Options) -> Result<Options, Error> {
    let mut own = Options { reasoning_effort: think(body)?, ..Options::default() };
    if let Some(options) = body.optional::<Object>("options")? {
        for (key, off) in LACKING {
            if options.optional::<f64>(key)?.is_some_and(|value| !off.contains(&value)) {
                return Err(options.invalid(key, "is not supported").hint("use `top_k`, `top_p` or `min_p`"));
            }
        }
        own = Options {
            temperature: options.optional("temperature")?,
            top_k: count(&options, "top_k")?,
            top_p: options.optional("top_p")?,
            min_p: options.optional("min_p")?,
            presence_penalty: options.optional("presence_penalty")?,
            frequency_penalty: options.optional("frequency_penalty")?,
            repetition_penalty: repeat_penalty(&options)?,
            seed: fields::seed(&options)?,
            stop: fields::stop(&options)?,
            max_tokens: count(&options, "num_predict")?.filter(|tokens| *tokens > 0),
            ..own
        };
    }
    Ok(own.or(&common))
}

/// Where a request's own field is in this API.
pub(super) fn spelling(field: &str) -> Option<&'static str> {
    Some(match field {
        "temperature" => "options.temperature",
        "top_p" => "options.top_p",
        "min_p" => "options.min_p",
        "presence_penalty" => "options.presence_penalty",
        "frequency_penalty" => "options.frequency_penalty",
        "repetition_penalty" => "options.repeat_penalty",
        "stop" => "options.stop",
        "max_tokens" => "options.num_predict",
        "response_format" => "format",
        _ => return None,
    })
}

pub(super) fn num_ctx(body: &Object) -> Result<Option<u32>, Error> {
    body.optional::<Object>("options")?.map_or(Ok(None), |options| count(&options, "num_ctx"))
}

fn count(options: &Object, key: &str) -> Result<Option<u32>, Error> {
    Ok(options.optional::<i128>(key)?.map(|it| it.clamp(0, u32::MAX.into()) as u32))
}

pub(super) fn keep_alive(body: &Object) -> Result<Option<KeepAlive>, Error> {
    let Some(field) = body.get("keep_alive") else { return Ok(None) };
    let bad = |_| field.expected("seconds, or a time such as \"10m\"").hint("a negative one means forever");
    KeepAlive::deserialize(field.value).map(Some).map_err(bad)
}

pub(super) fn format(body: &Object) -> Result<Option<ResponseFormat>, Error> {
    let Some(field) = body.get("format") else { return Ok(None) };
    match field.value {
        Value::String(text) if text.is_empty() => Ok(None),
        Value::String(text) if text == "json" => Ok(Some(ResponseFormat::JsonObject)),
        Value::Object(_) => Ok(Some(ResponseFormat::JsonSchema {
            name: "response".into(),
            schema: field.value.clone(),
            strict: false,
        })),
        _ => Err(field.expected("\"json\" or a JSON Schema object")),
    }
}

fn think(body: &Object) -> Result<Option<String>, Error> {
    let Some(field) = body.get("think") else { return Ok(None) };
    match field.value {
        Value::Bool(on) => Ok(Some(if *on { "medium" } else { "none" }.into())),
        Value::String(level) if ["low", "medium", "high", "max"].contains(&level.as_str()) => {
            Ok(Some(level.clone()))
        }
        _ => Err(field.expected("true, false, \"low\", \"medium\", \"high\" or \"max\"")),
    }
}

/// Drover's penalty looks back over the whole context, which Ollama spells as a window of -1.
fn repeat_penalty(options: &Object) -> Result<Option<f32>, Error> {
    let penalty: Option<f32> = options.optional("repeat_penalty")?;
    match options.optional::<i128>("repeat_last_n")? {
        Some(0) => Ok(Some(1.0)),
        Some(1..) if penalty.is_some_and(|penalty| penalty != 1.0) => Err(options
            .invalid("repeat_last_n", "is not supported: `repeat_penalty` covers the whole context")
            .hint("leave it out, or set it to -1")),
        _ => Ok(penalty),
    }
}
