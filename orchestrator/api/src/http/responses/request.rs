//! Reads the options of a Responses request.

use drover_chat::{Error, Request};

use super::input;
use super::tools::{Toolset, flat_name};
use crate::http::json::{Content, Object};
use crate::http::{fields, openai};

const REFUSED: &[(&str, &str)] = &[
    ("conversation", "use `previous_response_id`"),
    ("prompt", "Drover stores no prompts: send the text in `instructions`"),
    ("moderation", "leave it out"),
];

/// `history` is the items of the responses that it continues.
pub(super) fn read(body: &Object, history: &[Object]) -> Result<(Request, Toolset), Error> {
    body.refuse(REFUSED)?;
    let mut request = fields::common(body)?;
    let mut toolset = Toolset::default();
    toolset.add(&body.or_default::<Vec<Object>>("tools")?)?;
    request.messages = input::read(body, history, &mut toolset)?;
    request.tools = toolset.specs();
    request.tool_choice = openai::tool_choice(body, &mut request.tools, flat_name)?;

    let options = &mut request.options;
    options.max_tokens = body.optional("max_output_tokens")?.or(options.max_tokens);
    options.max_tool_calls_per_message =
        options.max_tool_calls_per_message.or(body.optional("max_tool_calls")?);
    configure(&mut request, body)?;
    let own = if let Content::Parts(items) = body.or_default("input")? { items } else { Vec::new() };
    for item in history.iter().chain(&own) {
        if item.optional("type")? == Some("configuration_update") {
            configure(&mut request, item)?;
        }
    }
    let top_logprobs = body.or_default("top_logprobs")?;
    let included = body.or_default::<Vec<&str>>("include")?.contains(&"message.output_text.logprobs");
    request.logprobs = (included || top_logprobs > 0).then_some(top_logprobs);
    Ok((request, toolset))
}

/// The settings that the request gives, and that an item in its `input` may change.
fn configure(request: &mut Request, source: &Object) -> Result<(), Error> {
    let nested =
        |outer, inner| Ok::<_, Error>(source.optional::<Object>(outer)?.and_then(|it| it.get(inner)));
    if let Some(effort) = nested("reasoning", "effort")? {
        request.options.reasoning_effort = Some(effort.parse()?);
    }
    if let Some(format) = nested("text", "format")? {
        request.response_format = openai::response_format(Some(format.parse()?))?;
    }
    Ok(())
}
