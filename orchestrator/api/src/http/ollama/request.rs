//! Reads a request to `/api/chat` or `/api/generate`. One without messages or a raw prompt only loads its model.

use drover_chat::{Error, Message, Request, Role, ToolSpec};

use super::{messages, options};
use crate::http::json::Object;
use crate::http::{fields, openai};

const NOT_WITH_RAW: &str = "write it into the `prompt`, or leave `raw` out";

const REFUSED_IN_GENERATE: &[(&str, &str)] = &[
    ("suffix", "set `raw`, and write the model's own fill-in-the-middle markers in `prompt`"),
    ("template", "set `raw` and send the whole prompt, or set the model's `chat_template` in the config"),
    ("context", "send the conversation to /api/chat; its prefix is cached"),
];

pub(super) fn chat(body: &Object) -> Result<Request, Error> {
    let mut request = common(body)?;
    request.messages = messages::read(&body.or_default::<Vec<Object>>("messages")?)?;
    request.tools = body.or_default::<Vec<Object>>("tools")?.iter().map(tool).collect::<Result<_, _>>()?;
    request.tool_choice = openai::tool_choice(body, &mut request.tools, |tool| tool.required("name"))?;
    Ok(request)
}

pub(super) fn generate(body: &Object) -> Result<Request, Error> {
    body.refuse(REFUSED_IN_GENERATE)?;
    let (mut request, prompt): (_, &str) = (common(body)?, body.or_default("prompt")?);
    if body.or_default("raw")? {
        body.refuse(&[("system", NOT_WITH_RAW), ("images", "leave `raw` out")])?;
        request.raw_prompt = (!prompt.is_empty()).then(|| prompt.into());
        return Ok(request);
    }
    let asked = messages::with_images(Role::User, prompt, body)?;
    if !prompt.is_empty() || !asked.images.is_empty() {
        let system = body.optional::<&str>("system")?.filter(|text| !text.is_empty());
        request.messages =
            system.map(|text| Message::new(Role::System, text)).into_iter().chain([asked]).collect();
    }
    Ok(request)
}

fn common(body: &Object) -> Result<Request, Error> {
    body.refuse(&[("_debug_render_only", "leave it out")])?;
    let mut request = fields::common(body)?;
    request.options = options::read(body, request.options)?;
    // A client's call is sent whole here, so a model's default would only cost it its repairs and retries.
    request.options.stream_tool_arguments.get_or_insert(false);
    request.response_format = options::format(body)?;
    request.keep_alive = options::keep_alive(body)?;
    request.logprobs = body.or_default::<bool>("logprobs")?.then_some(body.or_default("top_logprobs")?);
    request.sees_approvals = body.or_default("stream")?;
    Ok(request)
}

fn tool(tool: &Object) -> Result<ToolSpec, Error> {
    fields::function(&tool.required("function")?, "parameters")
}
