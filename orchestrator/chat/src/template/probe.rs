//! Finds out what a template needs by rendering small conversations and looking for their words.

use serde_json::{Map, Value, json};

use super::context;
use super::jinja::{Failure, Jinja};
use crate::format::kimi;
use crate::{Message, Parsed, Parser, ParserConfig, Role, ToolCall, ToolFormat, ToolSpec};

/// Reasoning efforts that clients send, from least to most.
pub const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
const TOOL: &str = "probe_tool";

/// What a template can take. Each flag is false where it would raise, or lose or move some text.
#[derive(Clone, Debug, Default)]
pub struct Shapes {
    /// Content must be a list of typed parts.
    pub content_parts: bool,
    /// An assistant's message must have reasoning, even if that is empty.
    pub always_reasoning: bool,
    pub system: bool,
    /// It writes the system prompt only if the last message is a user's.
    pub system_needs_last_user: bool,
    pub developer: bool,
    /// A system message in the middle stays there.
    pub late_system: bool,
    pub repeated_roles: bool,
    /// The conversation need not open with a user's message.
    pub any_opening: bool,
    pub empty_assistant: bool,
    pub lists_tools: bool,
    /// It renders past calls and their results.
    pub calls: bool,
    pub string_arguments: bool,
    /// A turn of calls without text must have null content.
    pub null_content: bool,
    /// Calls survive beside text.
    pub text_with_calls: bool,
    /// It writes that text after the results, and so ends the turn where the model should go on.
    pub misplaces_text: bool,
    /// It leaves that text out: always, or only once the assistant has answered.
    pub drops_text: bool,
    pub drops_past_text: bool,
    /// That text can be a message of its own, before the calls.
    pub text_before_calls: bool,
    pub text_and_reasoning_with_calls: bool,
    pub parallel_calls: bool,
    pub user_after_tool: bool,
    /// Those of [`EFFORTS`] that it does not refuse.
    pub efforts: Vec<&'static str>,
    /// The format whose parser reads back the calls that the template writes.
    pub format: Option<ToolFormat>,
}

struct Probe<'t> {
    jinja: &'t Jinja,
    variables: &'t Map<String, Value>,
    shapes: Shapes,
    tools: Vec<ToolSpec>,
    kimi_ids: bool,
}

/// Fails if the template cannot render even one message from a user.
pub fn probe(jinja: &Jinja, source: &str, variables: &Map<String, Value>) -> Result<Shapes, Failure> {
    let kimi_ids = source.contains(kimi::CALL);
    let mut probe = Probe { jinja, variables, shapes: Shapes::default(), tools: Vec::new(), kimi_ids };
    probe.content()?;
    probe.roles(source);
    probe.efforts();
    probe.tools(source);
    Ok(probe.shapes)
}

impl Probe<'_> {
    fn content(&mut self) -> Result<(), Failure> {
        let question = [user("@1")];
        let mut failure = Failure::Fault("it leaves out the user's message".into());
        // The last pair is for a template that has only tool use in mind.
        for (parts, tools) in [(false, Vec::new()), (true, Vec::new()), (false, vec![tool()])] {
            (self.shapes.content_parts, self.tools) = (parts, tools);
            match self.render(&question) {
                Ok(text) if text.contains("@1") => return Ok(()),
                Err(Failure::OverLimit) => return Err(Failure::OverLimit),
                Err(other) if !parts => failure = other,
                _ => {}
            }
        }
        Err(failure)
    }

    fn roles(&mut self, source: &str) {
        let said = |role, text: &str| Message::new(role, text);
        let (system, assistant) = (|text| said(Role::System, text), |text| said(Role::Assistant, text));
        let chat = [user("@1"), assistant("@2"), user("@3")];
        self.shapes.always_reasoning = self.render(&chat).is_err();
        self.shapes.system = self.shows(&[system("@1"), user("@2")], 2);
        // A lax template would print the role's name to a model that has never seen it.
        self.shapes.developer = (source.contains("'developer'") || source.contains("\"developer\""))
            && self.shows(&[said(Role::Developer, "@1"), user("@2")], 2);
        self.shapes.late_system = self.shapes.system
            && self.shows(&[system("@1"), user("@2"), assistant("@3"), system("@4"), user("@5")], 5)
            && self.shows(&[user("@1"), assistant("@2"), system("@3"), user("@4")], 4);
        self.shapes.repeated_roles =
            self.shows(&[user("@1"), user("@2"), assistant("@3"), assistant("@4"), user("@5")], 5);
        self.shapes.any_opening = self.shows(&[assistant("@1"), user("@2")], 2)
            && (!self.shapes.system || self.shows(&[system("@1")], 1));
        self.shapes.empty_assistant = self.shows(&[user("@1"), assistant(""), user("@2")], 2);
    }

    fn efforts(&mut self) {
        let accepts = |effort: &&str| {
            let mut variables = self.variables_for(&[user("@1")]);
            variables.insert("reasoning_effort".into(), (*effort).into());
            self.jinja.render(&variables, 0).is_ok()
        };
        self.shapes.efforts = EFFORTS.into_iter().filter(accepts).collect();
    }

    fn tools(&mut self, source: &str) {
        self.tools = vec![tool()];
        self.shapes.lists_tools = self.render(&[user("@1")]).is_ok_and(|text| text.contains(TOOL));
        self.shapes.any_opening &= !self.shapes.system || self.shows(&[Message::new(Role::System, "@1")], 1);
        let round = self.round("", "", 1);
        for (string_arguments, null_content) in [(false, false), (false, true), (true, false), (true, true)] {
            (self.shapes.string_arguments, self.shapes.null_content) = (string_arguments, null_content);
            // A template that expects a string prints an object as Python would.
            let garbled = self.render(&round).is_ok_and(|text| text.contains("{'probe_key': '@2'}"));
            self.shapes.calls = self.shows(&round, 3) && !garbled;
            if self.shapes.calls {
                break;
            }
        }
        if !self.shapes.calls {
            self.shapes.format = self.shapes.lists_tools.then(|| format_named_in(source)).flatten();
            return;
        }
        self.shapes.text_with_calls = true;
        self.shapes.text_with_calls = self.shows(&self.round("text", "", 1), 3);
        let beside = self.render(&self.round("@text", "", 1)).unwrap_or_default();
        self.shapes.misplaces_text =
            beside.split_once("@3").is_some_and(|(_, after)| after.contains("@text"));
        self.shapes.drops_text = !beside.contains("@text");
        let later = vec![Message::new(Role::Assistant, "@4"), user("@5")];
        let past = self.render(&[self.round("@text", "", 1), later.clone()].concat());
        self.shapes.drops_past_text = past.is_ok_and(|text| !text.contains("@text"));
        let mut apart = [round.clone(), later].concat();
        apart.insert(1, Message::new(Role::Assistant, "@text"));
        self.shapes.text_before_calls =
            self.shows(&apart, 5) && self.render(&apart).is_ok_and(|text| text.contains("@text"));
        self.shapes.text_and_reasoning_with_calls = self.shows(&self.round("text", "reasoning", 1), 3);
        self.shapes.parallel_calls = self.shows_all(&self.round("", "", 2), 5);
        self.shapes.user_after_tool = self.shows(&[round.clone(), vec![user("@4")]].concat(), 4);
        let instructed = self.render(&[vec![Message::new(Role::System, "@0")], round.clone()].concat());
        self.shapes.system_needs_last_user = instructed.is_ok_and(|text| !text.contains("@0"));
        self.shapes.format = self.format_of(&round);
    }

    fn format_of(&self, round: &[Message]) -> Option<ToolFormat> {
        let (prompt, whole) = (self.render(round.get(..1)?).ok()?, self.render(round).ok()?);
        let turn = whole.strip_prefix(&prompt).or_else(|| Some(whole.split_once("@1")?.1))?;
        ToolFormat::ALL.into_iter().find(|&format| {
            let config =
                ParserConfig { format, tools: self.tools.clone(), heal: false, starts_in_reasoning: false };
            let mut parser = Parser::new(config);
            [parser.push(turn), parser.finish(false)].concat().iter().any(|parsed| {
                matches!(parsed, Parsed::Call(call) if call.name == TOOL && call.arguments == arguments(2))
            })
        })
    }

    /// A question, a turn of calls, and their results.
    fn round(&self, text: &str, reasoning: &str, calls: usize) -> Vec<Message> {
        let id = |index| if self.kimi_ids { kimi::id(TOOL, index) } else { format!("probe{index:04}") };
        let call = |index| ToolCall { id: id(index), name: TOOL.into(), arguments: arguments(2 + index) };
        let turn = Message {
            reasoning: reasoning.into(),
            tool_calls: (0..calls).map(call).collect(),
            ..Message::new(Role::Assistant, text)
        };
        let results =
            (0..calls).map(|index| Message::tool_result(id(index), format!("@{}", 2 + calls + index), false));
        [user("@1"), turn].into_iter().chain(results).collect()
    }

    /// Whether the words `@1` to `@count` all appear, in order.
    fn shows(&self, messages: &[Message], count: usize) -> bool {
        let Ok(text) = self.render(messages) else { return false };
        (1..=count)
            .try_fold(text.as_str(), |rest, word| Some(rest.split_once(&format!("@{word}"))?.1))
            .is_some()
    }

    fn shows_all(&self, messages: &[Message], count: usize) -> bool {
        self.render(messages).is_ok_and(|text| (1..=count).all(|word| text.contains(&format!("@{word}"))))
    }

    fn render(&self, messages: &[Message]) -> Result<String, Failure> {
        self.jinja.render(&self.variables_for(messages), 0)
    }

    fn variables_for(&self, messages: &[Message]) -> Map<String, Value> {
        let mut variables = self.variables.clone();
        variables.insert("messages".into(), context::messages(messages, &self.shapes));
        variables.insert("tools".into(), context::tools(&self.tools));
        variables
    }
}

/// For a template that lists tools but never writes a call, its wording is the only evidence.
fn format_named_in(source: &str) -> Option<ToolFormat> {
    let signs = [
        (kimi::CALL, ToolFormat::Kimi),
        ("<arg_key>", ToolFormat::Glm),
        ("<parameter=", ToolFormat::Qwen3Coder),
        ("<tool_call>", ToolFormat::Hermes),
        ("[AVAILABLE_TOOLS]", ToolFormat::Mistral),
        ("List of tools: ", ToolFormat::Pythonic),
    ];
    signs.into_iter().find(|(sign, _)| source.contains(sign)).map(|(_, format)| format)
}

fn user(text: &str) -> Message {
    Message::new(Role::User, text)
}

fn tool() -> ToolSpec {
    let properties = json!({"probe_key": {"type": "string", "description": "A key."}});
    ToolSpec::new(
        TOOL,
        "A tool.",
        json!({"type": "object", "properties": properties, "required": ["probe_key"]}),
    )
}

fn arguments(word: usize) -> Map<String, Value> {
    Map::from_iter([("probe_key".into(), format!("@{word}").into())])
}
