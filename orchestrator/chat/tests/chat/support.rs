use drover_chat::{
    Conversation, Detail, Error, Message, Options, Parsed, Parser, ParserConfig, Prepared, ResponseFormat,
    Role, Template, TemplateSource, ToolCall, ToolChoice, ToolFormat, ToolSpec,
};
use serde_json::{Value, json};

/// Everything that a parser gave for one turn.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<(String, Value)>,
    pub broken: Vec<(Option<String>, String, String)>,
}

/// A request's parts, owned.
#[derive(Clone, Default)]
pub struct Ask {
    pub messages: Vec<Message>,
    pub tools: Vec<ToolSpec>,
    pub choice: ToolChoice,
    pub format: Option<ResponseFormat>,
    pub options: Options,
    pub detail: Detail,
    pub must_answer: bool,
}

impl Ask {
    pub fn new(messages: impl Into<Vec<Message>>) -> Self {
        Self { messages: messages.into(), ..Self::default() }
    }

    pub fn with_tools(messages: impl Into<Vec<Message>>) -> Self {
        Self { tools: tools(), ..Self::new(messages) }
    }

    pub fn of(&self, template: &Template) -> Result<Prepared, Error> {
        template.prepare(&Conversation {
            messages: &self.messages,
            tools: &self.tools,
            tool_choice: &self.choice,
            response_format: self.format.as_ref(),
            options: &self.options,
            detail: self.detail,
            must_answer: self.must_answer,
        })
    }
}

pub fn template(source: &str, reserved: &[&str], tool_format: Option<ToolFormat>) -> Result<Template, Error> {
    Template::new(TemplateSource {
        templates: [("default".into(), source.into())].into(),
        special_tokens: [("bos_token".into(), "<s>".into()), ("eos_token".into(), "</s>".into())].into(),
        // Ids up to 256 are the bytes and the end token.
        reserved: reserved.iter().map(|text| (*text).to_owned()).zip(257..).collect(),
        tool_format,
    })
}

pub fn tools() -> Vec<ToolSpec> {
    let listed: Vec<Value> = serde_json::from_str(include_str!("../cases/tools.json")).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let tool =
        |it: &Value| ToolSpec::new(text(&it["name"]), text(&it["description"]), it["parameters"].clone());
    listed.iter().map(|entry| tool(&entry["function"])).collect()
}

pub fn parser(format: ToolFormat) -> Parser {
    Parser::new(ParserConfig { format, tools: tools(), heal: true, starts_in_reasoning: false })
}

pub fn read<'t>(parser: &mut Parser, chunks: impl IntoIterator<Item = &'t str>, cut_off: bool) -> Outcome {
    let mut parsed: Vec<_> = chunks.into_iter().flat_map(|chunk| parser.push(chunk)).collect();
    parsed.extend(parser.finish(cut_off));
    let mut turn = Outcome::default();
    for part in parsed {
        match part {
            Parsed::Text(text) => turn.text += &text,
            Parsed::Reasoning(text) => turn.reasoning += &text,
            Parsed::Arguments { .. } => {}
            Parsed::Call(call) => turn.calls.push((call.name, call.arguments.into())),
            Parsed::Broken { name, raw, problem } => turn.broken.push((name, raw, problem)),
        }
    }
    turn
}

/// Parses `output` whole and a character at a time, which must agree.
pub fn parse_with(parser: impl Fn() -> Parser, output: &str, cut_off: bool) -> Outcome {
    let whole = read(&mut parser(), [output], cut_off);
    assert_eq!(read(&mut parser(), output.split_inclusive(|_| true), cut_off), whole, "streaming {output:?}");
    whole
}

pub fn parse(format: ToolFormat, output: &str) -> Outcome {
    parse_with(|| parser(format), output, false)
}

pub fn call(name: &str, arguments: Value) -> ToolCall {
    ToolCall::new(name, arguments.as_object().unwrap().clone())
}

pub fn weather(city: &str) -> ToolCall {
    call("get_weather", json!({"city": city, "days": 2}))
}

pub fn pairs(calls: &[ToolCall]) -> Vec<(String, Value)> {
    calls.iter().map(|call| (call.name.clone(), call.arguments.clone().into())).collect()
}

pub fn system(text: &str) -> Message {
    Message::new(Role::System, text)
}

pub fn user(text: &str) -> Message {
    Message::new(Role::User, text)
}

pub fn assistant(text: &str) -> Message {
    Message::new(Role::Assistant, text)
}

/// A turn of calls, then their results: `result 0` and so on.
pub fn round(text: &str, calls: &[ToolCall]) -> Vec<Message> {
    let result =
        |(index, call): (usize, &ToolCall)| Message::tool_result(&call.id, format!("result {index}"), false);
    let turn = Message { tool_calls: calls.into(), ..assistant(text) };
    [turn].into_iter().chain(calls.iter().enumerate().map(result)).collect()
}

/// Whether a turn is a series of messages, each with a header.
pub fn has_messages(format: ToolFormat) -> bool {
    matches!(format, ToolFormat::Harmony | ToolFormat::Muse)
}

/// Renders seeded conversations of every order, and looks for each of their words.
pub fn assert_nothing_is_lost(name: &str, template: &Template) {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..40 {
        let (mut messages, mut words) = (Vec::new(), Vec::new());
        let mut word = || {
            words.push(format!("word{}.", words.len()));
            words[words.len() - 1].clone()
        };
        for at in 0..random.usize(2..7) {
            messages.extend(match if at == 0 { random.usize(..2) } else { random.usize(..5) } {
                0 => vec![system(&word())],
                1 => vec![user(&word())],
                2 => vec![assistant(&word())],
                3 => round(&word(), &[weather(&word())]),
                _ => round("", &[weather(&word()), weather(&word())]),
            });
        }
        let roles: Vec<_> = messages.iter().map(|message| message.role).collect();
        let text = Ask::with_tools(messages)
            .of(template)
            .unwrap_or_else(|error| panic!("{name}: {roles:?}: {error}"))
            .text;
        let lost: Vec<_> = words.iter().filter(|word| !text.contains(*word)).collect();
        assert!(lost.is_empty(), "{name} loses {lost:?} of {roles:?}");
    }
}
