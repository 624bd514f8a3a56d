//! A model's chat template: a conversation in; the prompt, its constraints and a parser for the reply out.

mod context;
mod jinja;
mod lists;
mod methods;
#[cfg(test)]
mod parity;
mod probe;
mod reasoning;
mod reshape;
mod shield;
mod simpler;
mod stand_in;
mod tools;
mod weight;

use std::collections::HashMap;
use std::ops::Range;

use serde_json::{Map, Value};

use self::jinja::{Failure, Jinja};
use self::probe::Shapes;
use self::shield::Shield;
use crate::format::Think;
use crate::grammar::{self, TurnShape};
use crate::parser::{Calls, Rules, Start};
use crate::reserved::Reserved;
use crate::{Conversation, Error, ErrorKind, Message, Parser, Role, ToolChoice, ToolFormat, ToolSpec};

const OTHER_TEMPLATE: &str = "set the model's `chat_template` in the config to a working Jinja file";

pub struct Template {
    default: Variant,
    tool_use: Option<Variant>,
    reserved: Reserved,
    /// What every rendering starts from.
    variables: Map<String, Value>,
    format: ToolFormat,
    warnings: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct TemplateSource {
    /// Jinja sources by name: `default`, and sometimes `tool_use`.
    pub templates: HashMap<String, String>,
    /// Variables such as `bos_token`.
    pub special_tokens: HashMap<String, String>,
    /// Every spelling that the tokenizer reads as a control token, with its id.
    pub reserved: Vec<(String, u32)>,
    /// Overrides detection.
    pub tool_format: Option<ToolFormat>,
}

/// All that one turn needs.
#[derive(Debug)]
pub struct Prepared {
    pub text: String,
    /// Where `text` spells a reserved token that must be read as plain text. Sorted and disjoint.
    pub literals: Vec<Range<usize>>,
    /// Each with the offset in `text` that it comes before.
    pub images: Vec<(usize, crate::Image)>,
    /// In llguidance's Lark syntax.
    pub grammar: Option<String>,
    pub thinking_budget: Option<ThinkingBudget>,
    /// Stop strings that the format needs. Matching one is a natural end of the turn.
    pub stop: Vec<String>,
    pub parser: Parser,
}

/// Bounds the tokens between two markers of the output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThinkingBudget {
    /// Empty when the prompt has already opened the think block.
    pub open: String,
    pub close: String,
    pub tokens: u32,
    /// Emitted when the budget is spent. It contains `close`.
    pub force: String,
}

/// One of a model's templates, with what probing found.
struct Variant {
    source: String,
    jinja: Jinja,
    shapes: Shapes,
    /// Whether its switch for reasoning is called `thinking`.
    reads_thinking: bool,
}

impl Template {
    /// Compiles the templates, probes them for the shapes that they need, and detects the tool format.
    pub fn new(source: TemplateSource) -> Result<Self, Error> {
        let TemplateSource { mut templates, special_tokens, reserved, tool_format } = source;
        let mut variables =
            Map::from_iter(["bos_token", "eos_token"].map(|name| (name.to_owned(), "".into())));
        variables.extend(special_tokens.into_iter().map(|(name, text)| (name, text.into())));
        variables.extend([("documents".into(), Value::Null), ("add_generation_prompt".into(), true.into())]);

        templates.retain(|_, source| !source.trim().is_empty());
        let default =
            templates.remove("default").or_else(|| templates.remove("tool_use")).ok_or_else(|| {
                Error::new(ErrorKind::LoadFailed, "the model has no chat template").hint(OTHER_TEMPLATE)
            })?;
        let mut default = Variant::new(default, &variables)?;
        let mut warnings = Vec::new();
        let mut tool_use = templates.remove("tool_use").and_then(|source| {
            let unused = |error: &Error| warnings.push(format!("`tool_use` is ignored: {}", error.message));
            Variant::new(source, &variables).inspect_err(unused).ok()
        });
        let shapes = &tool_use.as_ref().unwrap_or(&default).shapes;
        let format = tool_format.or(shapes.format);
        if format.is_none() || !shapes.lists_tools {
            let lack = if shapes.lists_tools {
                "has tools in no format that Drover reads"
            } else {
                "does not list tools"
            };
            warnings.push(format!("the chat template {lack}, so they are described in the system prompt"));
        }
        if format.is_none() {
            tool_use = None;
            (default.shapes.lists_tools, default.shapes.calls) = (false, false);
        }
        let format = format.unwrap_or(ToolFormat::JsonList);
        Ok(Self { default, tool_use, reserved: Reserved::new(reserved)?, variables, format, warnings })
    }

    /// What a user of tools should know about this template.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn format(&self) -> ToolFormat {
        self.format
    }

    pub fn reasons(&self) -> bool {
        reasoning::markers(&self.default.source, self.format).is_some()
    }

    pub fn prepare(&self, conversation: &Conversation) -> Result<Prepared, Error> {
        let Conversation { tool_choice, options, detail, must_answer, .. } = *conversation;
        // A stand-in is there to teach calls, so a plain chat is better off without it.
        let is_plain = self.format == ToolFormat::JsonList
            && *tool_choice == ToolChoice::None
            && !conversation.has_rounds();
        let tools = if is_plain { &[] } else { conversation.tools };
        let conversation = &Conversation { tools, ..*conversation };
        let variant = self.tool_use.as_ref().filter(|_| !tools.is_empty()).unwrap_or(&self.default);
        let format = self.format;
        let think = reasoning::markers(&variant.source, format);

        let mut shield = Shield::new(&self.reserved);
        let (text, start) = self.prompt(variant, conversation, think, &mut shield).or_else(|error| {
            let tools = &simpler::tools(tools, variant, &self.variables).ok_or(error)?;
            self.prompt(variant, &Conversation { tools, ..*conversation }, think, &mut shield)
        })?;
        let (text, literals, images) = shield.restore(text);

        let known = |marker: &&str| self.reserved.find(marker).next().is_some_and(|(at, _)| at.start == 0);
        let stop: Vec<_> = format.markup().stops.iter().copied().filter(known).collect();
        let turn = TurnShape {
            format,
            think,
            start,
            reserved: &self.reserved,
            source: &variant.source,
            stop: &stop,
            detail,
            must_answer,
        };
        let grammar = grammar::build(conversation, &turn)?;
        let callable = !conversation.tools.is_empty() && *tool_choice != ToolChoice::None;
        let calls = match (callable, grammar::is_demanded(conversation)) {
            (true, true) => Calls::Enforced,
            (true, false) => Calls::Read,
            (false, false) if conversation.knows_tools() => Calls::Dropped,
            (false, _) => Calls::AreText,
        };
        let heal = options.auto_heal_tool_calls.unwrap_or(true);
        Ok(Prepared {
            text,
            literals,
            images,
            grammar,
            thinking_budget: reasoning::limit(options, think.unwrap_or(Think::TAGS), start),
            stop: stop.into_iter().map(Into::into).collect(),
            parser: Parser::starting(start, Rules { format, tools: conversation.tools.into(), heal, calls })
                .streaming_arguments(options.stream_tool_arguments == Some(true)),
        })
    }

    /// The prompt, still shielded, and where it leaves the model.
    fn prompt(
        &self,
        variant: &Variant,
        conversation: &Conversation,
        think: Option<Think>,
        shield: &mut Shield,
    ) -> Result<(String, Start), Error> {
        let (shapes, options) = (&variant.shapes, conversation.options);
        let offered: Vec<_> = conversation.tools.iter().map(|tool| shield.tool(tool)).collect();
        let mut messages = self.messages(shapes, conversation, &offered, shield)?;
        let mut variables = self.variables.clone();
        variables.extend(shield.fields(&reasoning::variables(options, variant, self.format)));
        for (name, value) in options.chat_template_kwargs.iter().flatten() {
            if ["messages", "tools", "add_generation_prompt"].contains(&name.as_str()) {
                let field = format!("chat_template_kwargs.{name}");
                return Err(Error::invalid(
                    &field,
                    format!("`{field}` cannot be set: it comes from the request itself"),
                ));
            }
            variables.insert(name.clone(), shield.value(value));
        }
        variables.insert("tools".into(), context::tools(if shapes.lists_tools { &offered } else { &[] }));
        let mut render = |messages: &[Message], add_generation_prompt: bool| {
            variables.insert("messages".into(), context::messages(messages, shapes));
            variables.insert("add_generation_prompt".into(), add_generation_prompt.into());
            variant.jinja.render(&variables, shield.bytes).map_err(|failure| refusal(&failure, shield))
        };

        let prefill = messages.pop_if(|last| last.role == Role::Assistant && last.tool_calls.is_empty());
        if let Some(prefill) = &prefill {
            // A stand-in shows where the text goes, and keeps the template from trimming it.
            let place = uuid::Uuid::new_v4().simple().to_string();
            let stand_in = Message { content: place.clone(), ..prefill.clone() };
            let whole = render(&[messages.as_slice(), &[stand_in]].concat(), false).unwrap_or_default();
            if let Some((before, _)) = whole.split_once(&place) {
                return Ok((leave_reasoning(before.into(), think) + &prefill.content, Start::InAnswer));
            }
        }
        let mut text = render(&messages, true)?;
        if prefill.is_some() || reasoning::is_off(options) {
            text = leave_reasoning(text, think);
        }
        let start = think.map_or(Start::Fresh, |think| reasoning::start(&text, think));
        Ok(match prefill {
            Some(prefill) => (text + &prefill.content, Start::InAnswer),
            None => (text, start),
        })
    }

    fn messages(
        &self,
        shapes: &Shapes,
        conversation: &Conversation,
        offered: &[ToolSpec],
        shield: &mut Shield,
    ) -> Result<Vec<Message>, Error> {
        let mut messages: Vec<_> =
            conversation.messages.iter().map(|message| shield.message(message)).collect();
        messages.pop_if(|last| reshape::is_empty_turn(last));
        if messages.is_empty() {
            return Err(Error::invalid("messages", "`messages` is empty").hint("send at least one message"));
        }
        messages = tools::pair(messages, self.format, shield);
        if !offered.is_empty() && !shapes.lists_tools {
            stand_in::describe(&mut messages, offered, self.format, shapes);
        }
        if !shapes.calls {
            messages = stand_in::inline(messages, self.format, conversation.must_answer, shield);
        }
        Ok(reshape::reshape(messages, shapes))
    }
}

impl Variant {
    fn new(source: String, variables: &Map<String, Value>) -> Result<Self, Error> {
        let failed = |what: String| Error::new(ErrorKind::LoadFailed, what).hint(OTHER_TEMPLATE);
        let jinja =
            Jinja::compile(&source).map_err(|why| failed(format!("the chat template is invalid: {why}")))?;
        let shapes = probe::probe(&jinja, &source, variables)
            .map_err(|why| failed(format!("the chat template cannot render a simple chat: {why}")))?;
        Ok(Self { reads_thinking: jinja.reads("thinking"), source, jinja, shapes })
    }
}

impl std::fmt::Debug for Template {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Template").field("format", &self.format).finish_non_exhaustive()
    }
}

/// Closes a think block that the template has opened regardless.
fn leave_reasoning(prompt: String, think: Option<Think>) -> String {
    match think {
        Some(think) if reasoning::start(&prompt, think) == Start::InReasoning => prompt + think.leave,
        _ => prompt,
    }
}

fn refusal(failure: &Failure, shield: &Shield) -> Error {
    let (why, ..) = shield.restore(failure.to_string());
    let verb = if matches!(failure, Failure::Raised(_)) { "refused" } else { "failed on" };
    Error::invalid("messages", format!("the model's chat template {verb} these `messages`: {why}"))
        .hint("change the request, or set the model's `chat_template` in the config")
}
