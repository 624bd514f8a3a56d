//! The fields that every HTTP route spells alike.

use drover_chat::{Arguments, Error, Options, Request, Timings, ToolSpec, Usage};
use serde_json::{Value, json};

use super::json::{Field, FromField, Object, quote};

const MAX_WARNINGS: usize = 16;
const USE_A_SCHEMA: &str = "ask for JSON with this API's own schema option";

/// Other servers' extensions that a client would otherwise believe to be in force.
const REFUSED: &[(&str, &str)] = &[
    ("grammar", USE_A_SCHEMA),
    ("guided_choice", USE_A_SCHEMA),
    ("guided_grammar", USE_A_SCHEMA),
    ("guided_json", USE_A_SCHEMA),
    ("guided_regex", USE_A_SCHEMA),
    ("structured_outputs", USE_A_SCHEMA),
    ("continue_final_message", "leave it out: a last assistant message is always continued"),
    ("min_tokens", "leave it out"),
    ("_messages", "append a response's `_messages` to the conversation itself"),
];

/// A request with the model, sampling and tool loop set. The dialect fills in the rest.
pub(super) fn common(body: &Object) -> Result<Request, Error> {
    body.refuse(REFUSED)?;
    let streams_arguments = body.optional("stream_tool_arguments")?;
    let options = Options {
        temperature: body.optional("temperature")?,
        top_k: top_k(body)?,
        top_p: body.optional("top_p")?,
        min_p: body.optional("min_p")?,
        presence_penalty: body.optional("presence_penalty")?,
        frequency_penalty: body.optional("frequency_penalty")?,
        repetition_penalty: body.optional("repetition_penalty")?,
        seed: seed(body)?,
        stop: stop(body)?,
        max_tokens: body.optional("max_tokens")?,
        reasoning_effort: body.optional("reasoning_effort")?,
        thinking_budget: body.optional("thinking_budget")?,
        chat_template_kwargs: body.optional("chat_template_kwargs")?,
        parallel_tool_calls: body.optional("parallel_tool_calls")?,
        enable_tools: body.optional("enable_tools")?,
        enabled_tools: body.optional("enabled_tools")?,
        nudge_tool_calls: body.optional("nudge_tool_calls")?,
        auto_heal_tool_calls: body.optional("auto_heal_tool_calls")?,
        max_tool_calls_per_message: body.optional("max_tool_calls_per_message")?,
        tool_call_timeout: body.optional("tool_call_timeout")?,
        confirm_tool_calls: body.optional("confirm_tool_calls")?,
        confirm_changes: body.optional("confirm_changes")?,
        read_only: body.optional("read_only")?,
        constrain_tool_calls: body.optional("constrain_tool_calls")?,
        // A whole reply has nobody to stream to, and so keeps its repairs and retries.
        stream_tool_arguments: if body.or_default("stream")? { streams_arguments } else { Some(false) },
        thinking: None,
        system: None,
    };
    Ok(Request {
        model: body.or_default("model")?,
        logit_bias: logit_bias(body)?,
        ignore_eos: body.or_default("ignore_eos")?,
        options,
        session_id: body.optional("session_id")?,
        workdir: body.optional("workdir")?,
        background: body.or_default("background")?,
        ..Request::default()
    })
}

/// Clients of other servers send -1 for "every token".
fn top_k(body: &Object) -> Result<Option<u32>, Error> {
    if body.optional::<i128>("top_k")? == Some(-1) { Ok(Some(0)) } else { body.optional("top_k") }
}

/// OpenAI's seeds are signed, and clients of other servers send -1 for "random".
pub(super) fn seed(body: &Object) -> Result<Option<u64>, Error> {
    Ok(body.optional::<i128>("seed")?.filter(|&seed| seed != -1).map(|seed| seed as u64))
}

pub(super) fn stop(body: &Object) -> Result<Option<Vec<String>>, Error> {
    match body.get("stop") {
        Some(Field { value: Value::String(stop), .. }) => Ok((!stop.is_empty()).then(|| vec![stop.clone()])),
        _ => body.optional("stop"),
    }
}

fn logit_bias(body: &Object) -> Result<Vec<(u32, f32)>, Error> {
    let Some(biases) = body.optional::<Object>("logit_bias")? else { return Ok(Vec::new()) };
    let entry = |key: &String| match key.parse() {
        Ok(token) => Ok((token, biases.required(key)?)),
        Err(_) => {
            Err(body.invalid("logit_bias", format_args!("has the key {}, which is no token id", quote(key))))
        }
    };
    biases.map.keys().map(entry).collect()
}

/// A function tool, whose schema is under `schema_key`.
pub(super) fn function(tool: &Object, schema_key: &str) -> Result<ToolSpec, Error> {
    let schema = tool.optional(schema_key)?.map(Value::Object);
    Ok(ToolSpec {
        name: tool.required("name")?,
        description: tool.or_default("description")?,
        parameters: schema.unwrap_or_else(|| json!({"type": "object", "properties": {}})),
        strict: tool.or_default("strict")?,
        cache_control: tool.optional("cache_control")?.map(Value::Object),
    })
}

/// An earlier call's arguments: an object, or JSON text that holds one.
#[derive(Default)]
pub(super) struct CallArguments(pub Arguments);

impl FromField<'_> for CallArguments {
    fn from_field(field: Field) -> Result<Self, Error> {
        match field.value.as_str() {
            None => field.parse().map(Self),
            Some(text) => Ok(Self(drover_chat::past_arguments(text))),
        }
    }
}

/// Adds Drover's own count to an API's `usage`, if there was a retry.
pub(super) fn with_retries(mut counts: Value, usage: Usage) -> Value {
    if usage.retry_prompt_tokens > 0 {
        counts["_retry_prompt_tokens"] = usage.retry_prompt_tokens.into();
    }
    counts
}

pub(super) fn timings(timings: Timings) -> Value {
    let [queue, load, prompt, generation] = timings.in_ms();
    json!({"queue_ms": queue, "load_ms": load, "prompt_ms": prompt, "generation_ms": generation})
}

/// Clients offer their vendor's own tools unasked, so refusing those would refuse the client.
pub(super) fn warn_of_skipped_tool(warnings: &mut Vec<String>, kind: &str) {
    if warnings.len() < MAX_WARNINGS {
        let remedy = "name a provider's hosted tool in `enabled_tools`";
        warnings.push(format!("skipped a tool of type {}, which Drover lacks; {remedy}", quote(kind)));
    }
}
