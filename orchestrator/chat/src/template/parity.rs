//! Rendering against `transformers`, on every template that the installed `trl` package ships.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::jinja::Jinja;
use super::probe::Shapes;
use super::{Conversation, Template, TemplateSource, context};
use crate::{Message, Options, Role, ToolCall, ToolChoice, ToolSpec};

/// Corners of Jinja and Python that the real templates touch only on rare inputs.
const IDIOMS: [&str; 6] = [
    "{{ sample.a }}|{{ [sample.text] }}|{{ sample.list }}|{{ sample.list | string }}|{{ sample.tiny }}|{{ sample.huge | string }}",
    "{{ sample | tojson }}{{ sample | tojson(indent=2, sort_keys=true) }}{{ sample | tojson(indent='\t') }}",
    "{{ sample | tojson(ensure_ascii=true, separators=(',', ':')) }}{{ sample | tojson(true, 0) }}",
    "{% for x in [none, 'a', {}, [], 1, true, missing] %}{{ x is iterable }} {{ x is sequence }} {{ x is number }} \
     {{ x is mapping }} {{ x is string }}\n{% endfor %}{{ missing | length }}{{ strftime_now('%Y') | length }}",
    "\u{20}{% if true %}\r\n a\r\n  {% endif %}\n{% set x = 1 %}{% generation %}{% set x = 2 %}{% endgeneration %}{{ x }}\n",
    "{{ ' a b '.strip().split(' ')[-1].upper() }}{{ sample.get('absent', 'x') }}{{ sample.keys() | list }}\
     {{ 'a,b,c'.rsplit(',', 1) }}{{ 'a=b=c'.partition('=') }}{{ 'ab'.removeprefix('a') }}{{ 'ab'.index('b') }}",
];

#[derive(Deserialize)]
struct Reference {
    name: String,
    source: String,
    /// For each scenario, in each of [`shapes`].
    prompts: Vec<Option<String>>,
}

struct Scenario {
    name: &'static str,
    messages: Vec<Message>,
    tools: Vec<ToolSpec>,
    variables: Value,
}

static REFERENCES: LazyLock<Vec<Reference>> = LazyLock::new(|| {
    let default = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/venv/bin/python");
    let python = std::env::var("DROVER_TEST_PYTHON").unwrap_or(default.into());
    let mut child = Command::new(&python)
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reference/render.py"))
        .env("TRANSFORMERS_VERBOSITY", "error")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap_or_else(|error| {
            panic!("{python}: {error}; `make test` installs it, or set DROVER_TEST_PYTHON")
        });
    let request = json!({"variables": common(), "sources": IDIOMS, "conversations": conversations()});
    child.stdin.take().unwrap().write_all(request.to_string().as_bytes()).unwrap();
    serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap()
});

#[test]
fn the_engine_renders_what_transformers_renders() {
    assert!(REFERENCES.len() > 100);
    let (mut wrong, conversations) = (Vec::new(), conversations());
    for reference in REFERENCES.iter() {
        let jinja = Jinja::compile(&reference.source).unwrap();
        assert!(reference.prompts.iter().any(Option::is_some), "{} renders nothing", reference.name);
        for (conversation, expected) in conversations.iter().zip(&reference.prompts) {
            let Some(expected) = expected else { continue };
            let variables = common().into_iter().chain(conversation.clone()).collect();
            let rendered = jinja.render(&variables, 0).unwrap_or_else(|failure| failure.to_string());
            wrong.extend(difference(&reference.name, &rendered, expected));
        }
    }
    wrong.dedup();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Where a template would lose part of a conversation, or raise, the prompt differs on purpose.
#[test]
fn prompts_equal_those_of_transformers_wherever_it_keeps_the_whole_conversation() {
    let (mut wrong, mut compared) = (Vec::new(), 0);
    for reference in REFERENCES.iter().filter(|reference| !IDIOMS.contains(&&*reference.name)) {
        let load = |tool_format| {
            let templates = [("default".into(), reference.source.clone())].into();
            let special_tokens =
                [("bos_token".into(), "<s>".into()), ("eos_token".into(), "</s>".into())].into();
            Template::new(TemplateSource { templates, special_tokens, reserved: Vec::new(), tool_format })
                .unwrap()
        };
        // A format that is not one of the ten is refused unless the user names one.
        let template = load(Some(load(None).format()));
        for (scenario, prompts) in scenarios().iter().zip(reference.prompts.chunks(shapes().len())) {
            let whole = |prompt: &&String| scenario.words().all(|word| prompt.contains(word));
            let expected: Vec<_> = prompts.iter().flatten().filter(whole).collect();
            let options = Options {
                chat_template_kwargs: scenario.variables.as_object().cloned(),
                ..Options::default()
            };
            let Scenario { messages, tools, .. } = scenario;
            let conversation = Conversation {
                detail: Default::default(),
                must_answer: false,
                messages,
                tools,
                tool_choice: &ToolChoice::Auto,
                response_format: None,
                options: &options,
            };
            let prompt =
                template.prepare(&conversation).map_or_else(|error| error.message, |prepared| prepared.text);
            let name = format!("{} ({})", reference.name, scenario.name);
            // Where the content must be in parts, a string's text is dropped, or only its first letter is read.
            if let Some(first) = expected.first() {
                compared += 1;
                wrong.extend(difference(&name, &prompt, first).filter(|_| !expected.contains(&&prompt)));
            } else if !whole(&&prompt) {
                wrong.push(format!("{name} loses words: {prompt:.300}"));
            }
        }
    }
    println!("{compared} prompts compared, of {} templates", REFERENCES.len() - IDIOMS.len());
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn difference(name: &str, ours: &str, theirs: &str) -> Option<String> {
    let same = ours.chars().zip(theirs.chars()).take_while(|(a, b)| a == b).count();
    let near = |text: &str| text.chars().skip(same.saturating_sub(30)).take(150).collect::<String>();
    (ours != theirs).then(|| format!("{name}:\n   ours {:?}\n theirs {:?}", near(ours), near(theirs)))
}

fn common() -> Map<String, Value> {
    let sample = json!({
        "text": "it's \"é\" <&> 🌧\n\u{1}\u{7f}", "list": [1, 2.0, true, null, "a", "it's", {}, []],
        "tiny": 1e-7, "huge": 1e16, "a": {"b": 0.1},
    });
    let common = json!({"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": true, "documents": null, "sample": sample});
    common.as_object().unwrap().clone()
}

/// The forms in which clients of `transformers` pass messages.
fn shapes() -> [Shapes; 5] {
    let plain = Shapes::default;
    [
        plain(),
        Shapes { null_content: true, ..plain() },
        Shapes { string_arguments: true, ..plain() },
        Shapes { string_arguments: true, null_content: true, ..plain() },
        Shapes { content_parts: true, ..plain() },
    ]
}

fn conversations() -> Vec<Map<String, Value>> {
    let in_shape = |scenario: &Scenario, shapes: &Shapes| {
        let mut variables = scenario.variables.as_object().unwrap().clone();
        variables.insert("messages".into(), context::messages(&scenario.messages, shapes));
        variables.insert("tools".into(), context::tools(&scenario.tools));
        variables
    };
    scenarios().iter().flat_map(|scenario| shapes().map(|shapes| in_shape(scenario, &shapes))).collect()
}

fn scenarios() -> Vec<Scenario> {
    let (user, assistant) =
        (|text| Message::new(Role::User, text), |text| Message::new(Role::Assistant, text));
    let thinking = |message: Message| Message { reasoning: "Let me think.\nSo.".into(), ..message };
    let parameters = json!({
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "What to <find> & \"why\", in café.", "default": "it's"},
            "unit": {"type": "string", "enum": ["km", "mi"]},
            "within": {"type": ["number", "null"], "description": "Radius.", "minimum": 0.5},
            "tags": {"type": "array", "items": {"type": "string"}},
            "Area": {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]},
            "exact": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        },
        "required": ["query"],
        "additionalProperties": false,
    });
    let no_parameters = json!({"type": "object", "properties": {}});
    let tools = vec![
        ToolSpec::new("search", "Finds places.", parameters),
        ToolSpec::new("clock", "Tells time.", no_parameters),
    ];
    let arguments = json!({"query": "Tromsø's \"best\"\n", "within": 2.5, "tags": ["a", "b"], "Area": {"x": 1}, "exact": true, "unit": null});
    let call = ToolCall {
        id: "a1b2c3d4e".into(),
        name: "search".into(),
        arguments: arguments.as_object().unwrap().clone(),
    };
    let calling = Message { tool_calls: vec![call], ..assistant("") };
    let result = Message::tool_result("a1b2c3d4e", "Three places.", false);
    let chat = vec![
        Message::new(Role::System, "Be brief."),
        user(" Hello é 🌧\n"),
        assistant("Hi there."),
        user("Go on."),
    ];
    let reasoned = vec![user("A riddle?"), thinking(assistant("An egg.")), user("Another?")];
    let scenario = |name, messages, tools: &[ToolSpec], variables| Scenario {
        name,
        messages,
        tools: tools.into(),
        variables,
    };
    vec![
        scenario("plain chat", chat, &[], json!({})),
        scenario("tool round", vec![user("Find it."), calling.clone(), result.clone()], &tools, json!({})),
        scenario("reasoning", reasoned.clone(), &[], json!({"enable_thinking": true})),
        scenario("no reasoning", reasoned, &[], json!({"enable_thinking": false})),
        scenario("reasoned tool round", vec![user("Find it."), thinking(calling), result], &tools, json!({})),
    ]
}

impl Scenario {
    /// What any faithful prompt contains.
    fn words(&self) -> impl Iterator<Item = &str> {
        let texts = self.messages.iter().map(|message| message.content.trim());
        let arguments = self.tools.first().map(|_| "best");
        texts.chain(self.tools.iter().map(|tool| tool.name.as_str())).chain(arguments)
    }
}
