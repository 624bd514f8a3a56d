//! Reads a text completion request.

use drover_chat::{Error, Request};
use serde_json::Value;

use crate::http::json::{Field, Object};
use crate::http::{fields, openai};

const REFUSED: &[(&str, &str)] = &[
    ("suffix", "write the model's own fill-in-the-middle markers in `prompt`"),
    ("tools", "use /v1/chat/completions"),
];

pub(super) fn read(body: &Object) -> Result<Request, Error> {
    body.refuse(REFUSED)?;
    openai::one_choice(body, "n")?;
    openai::one_choice(body, "best_of")?;
    let mut request = fields::common(body)?;
    request.raw_prompt = Some(prompt(&body.required("prompt")?)?);
    request.response_format = openai::response_format(body.optional("response_format")?)?;
    request.logprobs = body.optional("logprobs")?;
    if request.logprobs.is_some() && body.or_default("echo")? {
        return Err(body
            .invalid("echo", "cannot be combined with `logprobs`")
            .hint("a prompt is not scored"));
    }
    Ok(request)
}

fn prompt(field: &Field) -> Result<String, Error> {
    let prompts = field.value.as_array().map_or(std::slice::from_ref(field.value), Vec::as_slice);
    match prompts {
        [Value::String(text)] => Ok(text.clone()),
        _ => Err(field
            .expected("one string")
            .hint("send text and not token ids, in a request for each prompt")),
    }
}
