//! Grammars that hold a turn to a response format or to its tools, in llguidance's Lark syntax.
//!
//! llguidance's lexer is greedy and never backs up. So free text and the plain marker that ends it are
//! always one terminal, and the text may not contain that marker.

mod arguments;
mod calls;
mod frame;
mod gemma;
mod json;
mod lark;
mod order;
mod prose;
mod tagged;
mod text;
mod tool;

use self::calls::Form;
use self::frame::Frame;
use self::lark::{Lark, either};
use self::prose::Prose;
use crate::format::{Sign, Think};
use crate::parser::Start;
use crate::reserved::Reserved;
use crate::{Conversation, Detail, Error, ResponseFormat, ToolChoice, ToolFormat, ToolSpec, schema};

/// The little whitespace that models put between the parts of a turn.
const GAP: &str = r"/[ \n]{0,2}/";

/// What the template knows about the turn to come.
pub struct TurnShape<'a> {
    pub format: ToolFormat,
    /// None for a model that does not reason.
    pub think: Option<Think>,
    pub start: Start,
    pub reserved: &'a Reserved,
    /// The template's source.
    pub source: &'a str,
    pub stop: &'a [&'a str],
    pub detail: Detail,
    pub must_answer: bool,
}

/// Whether the request asks for a grammar, which then leaves no other way to write a call.
pub fn is_demanded(conversation: &Conversation) -> bool {
    conversation.response_format.is_some()
        || match conversation.tool_choice {
            ToolChoice::Required | ToolChoice::Named(_) => true,
            ToolChoice::Auto => conversation.tools.iter().any(|tool| tool.strict),
            ToolChoice::None => false,
        }
}

/// None if the request leaves the output free.
pub fn build(conversation: &Conversation, turn: &TurnShape) -> Result<Option<String>, Error> {
    let tools = callable(conversation)?;
    let forced = matches!(conversation.tool_choice, ToolChoice::Required | ToolChoice::Named(_));
    let format = conversation.response_format.filter(|_| !forced);
    let demanded = is_demanded(conversation);
    let wanted = conversation.options.constrain_tool_calls != Some(false) && turn.detail != Detail::Nothing;
    if !(demanded || wanted && conversation.knows_tools()) {
        return Ok(None);
    }
    if turn.start == Start::InAnswer && (forced || format.is_some()) {
        let field = if forced { "tool_choice" } else { "response_format" };
        return Err(Error::invalid(
            field,
            format!("`{field}` cannot be enforced on an answer that is already begun"),
        )
        .hint("remove the last assistant message"));
    }
    let mut lark = Lark::new(turn.reserved);
    let many = conversation.options.parallel_tool_calls != Some(false)
        && !matches!(conversation.tool_choice, ToolChoice::Named(_));
    let calls =
        if tools.is_empty() { Vec::new() } else { calls::forms(&mut lark, turn, &tools, many, !demanded)? };
    let prose = (!demanded).then(|| Prose::new(&mut lark, turn, &calls));
    let text = match &prose {
        Some(prose) => Some(prose.text.clone()),
        None => (!forced && format.is_none()).then(|| free_text(&mut lark, turn, &calls)),
    };
    let earlier = prose.as_ref().map_or("", |prose| &prose.earlier);

    let mut endings = Vec::new();
    let frame = Frame::of(&lark, turn);
    let in_messages = !turn.format.markup().think.is_block;
    let in_final_message = in_messages && turn.start == Start::InAnswer;
    for form in calls.iter().filter(|_| !in_final_message) {
        let (earlier, lead) = match &text {
            _ if in_messages => ("", None),
            Some(text) if !form.bare => (earlier, Some(text.as_str())),
            _ => ("", Some(GAP)),
        };
        endings.push(format!("{earlier} {} {}", lark.after(lead, &form.opener), form.rest));
    }
    let json = format.map(|format| response(&mut lark, format)).transpose()?;
    let answers = json.iter().chain(&text).chain(prose.iter().flat_map(|prose| &prose.quotation));
    endings.extend(answers.map(|answer| format!("{} {earlier} {answer}", frame.before_answer)));
    if let Some(closer) = frame.after_answer {
        endings.extend(json.iter().map(|json| format!("{json} {}", lark.literal(closer))));
        endings.extend(text.iter().map(|text| format!("{earlier} {}", lark.after(Some(text), closer))));
    }
    let ending = lark.rule(either(endings));

    let mut starts = Vec::new();
    if turn.start != Start::InReasoning {
        starts.push(ending.clone());
    }
    if let Some(reasoning) = reasoning(&mut lark, turn) {
        // Free text and calls bring their own leading whitespace.
        let json = json.filter(|_| frame.after_reasoning.is_empty());
        let json = json.map(|json| format!(r"/[ \n]{{1,2}}/ {json}"));
        starts.push(format!(
            "{reasoning} {} {}",
            frame.after_reasoning,
            either([ending].into_iter().chain(json))
        ));
    }
    let stops: Vec<_> = turn.stop.iter().map(|stop| lark.literal(stop)).collect();
    let stop = if stops.is_empty() { String::new() } else { format!("{}?", either(stops)) };
    Ok(Some(lark.finish(&format!("{} {stop}", either(starts)))))
}

/// The tools that the turn may call, each with its place in the request.
fn callable<'c>(conversation: &Conversation<'c>) -> Result<Vec<(usize, &'c ToolSpec)>, Error> {
    let mut tools: Vec<_> = conversation.tools.iter().enumerate().collect();
    let missing = match conversation.tool_choice {
        ToolChoice::Auto => return Ok(tools),
        ToolChoice::None => return Ok(Vec::new()),
        ToolChoice::Required => "`tool_choice` requires a call, but there are no tools".into(),
        ToolChoice::Named(name) => {
            tools.retain(|(_, tool)| tool.name == *name);
            format!("`tool_choice` names {name:?}, which is not among the tools")
        }
    };
    if tools.is_empty() { Err(Error::invalid("tool_choice", missing)) } else { Ok(tools) }
}

fn response(lark: &mut Lark, format: &ResponseFormat) -> Result<String, Error> {
    let schema = match format {
        ResponseFormat::JsonObject => &serde_json::json!({"type": "object"}),
        ResponseFormat::JsonSchema { schema, .. } => schema,
    };
    if !schema.is_object() && *schema != true {
        return Err(Error::invalid(
            "response_format",
            "the schema in `response_format` must be a JSON object",
        ));
    }
    schema::check_size(schema).map_err(|why| {
        Error::invalid("response_format", format!("the schema in `response_format` has {why}"))
            .hint("simplify it")
    })?;
    Ok(lark.rule(json::rule(schema, true)))
}

/// An answer in words beside strict tools, which must not contain anything that the parser would take for markup.
fn free_text(lark: &mut Lark, turn: &TurnShape, calls: &[Form]) -> String {
    let markup = turn.format.markup();
    let marked = markup.openers.iter().filter(|opener| opener.sign != Sign::Bare).map(|opener| opener.marker);
    let markers: Vec<_> = marked.chain(markup.closers.iter().copied()).collect();
    let bare = calls.iter().filter(|form| form.bare).map(|form| form.opener.as_str());
    let starts = bare.chain([markup.think.open, Think::TAGS.open]);
    let starts: Vec<_> = starts.map(regex::escape).collect();
    lark.terminal(format!(
        "{} & ~{}",
        text::without(&markers),
        lark::regex(&format!(r"\s*({})(?s:.*)", starts.join("|")))
    ))
}

/// Free reasoning up to its end, where the model may reason.
fn reasoning(lark: &mut Lark, turn: &TurnShape) -> Option<String> {
    let think = turn.think?;
    let open = match turn.start {
        Start::Fresh => lark.after(think.is_block.then_some(GAP), think.open),
        Start::InReasoning => String::new(),
        Start::AfterReasoning | Start::InAnswer => return None,
    };
    let structure = turn.format.markup().openers.iter().filter(|_| !think.is_block);
    let markers = structure.filter(|opener| opener.sign == Sign::Structure).map(|opener| opener.marker);
    let body = text::without(&markers.chain([think.close, Think::TAGS.close]).collect::<Vec<_>>());
    let thought = lark.after(Some(&body), think.close);
    // This model closes the block without opening it, when it has nothing to think about.
    let skipped = (turn.format == ToolFormat::MiniMaxM3).then(|| lark.literal(think.close));
    Some(either([format!("{open} {thought}")].into_iter().chain(skipped)))
}
