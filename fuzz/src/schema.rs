//! A schema, made into a grammar. Random text is rarely a schema, so the input picks keywords instead.

use std::sync::{Arc, LazyLock};

use arbitrary::{Result, Unstructured};
use drover_chat::{
    Conversation, Detail, Message, Options, ResponseFormat, Role, Template, TemplateSource, ToolChoice,
    ToolFormat, ToolSpec,
};
use llguidance::ParserFactory;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use serde_json::{Map, Value, json};

const TEMPLATE: &str = "{% for message in messages %}{{ message.content }}{% endfor %}";
const MAX_DEPTH: usize = 6;
const TYPES: &[&str] = &["object", "string", "array", "integer", "number", "boolean", "null", "date"];
const NAMES: &[&str] =
    &["a", "b", "ab", "", "a b", "é", "\"", "\\", "\n", "/", ">", "</parameter>", "1", "'"];
const REFERENCES: &[&str] =
    &["#", "#/$defs/a", "#/$defs/b", "#/properties/a", "#/items", "#/$defs", "a.json"];
const PATTERNS: &[&str] = &["^a+$", "[a-c]{2,}", "(", "/", "\\d|\n", "(?=a)", "^$", "\"", "(a*)*b"];
const FORMATS: &[&str] = &["date", "date-time", "time", "uuid", "email", "uri", "other"];
const COUNTS: &[&str] = &[
    "minItems",
    "maxItems",
    "minLength",
    "maxLength",
    "minProperties",
    "maxProperties",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
];

static TEMPLATES: LazyLock<Vec<Template>> = LazyLock::new(|| {
    let template = |format| {
        let templates = [("default".into(), TEMPLATE.into())].into();
        Template::new(TemplateSource { templates, tool_format: Some(format), ..TemplateSource::default() })
    };
    ToolFormat::ALL.map(|format| template(format).expect("a valid template")).into()
});

/// Over a vocabulary of single bytes.
static COMPILER: LazyLock<ParserFactory> = LazyLock::new(|| {
    let end = [&[TokTrie::SPECIAL_TOKEN_MARKER][..], b"<end>"].concat();
    let words: Vec<_> = (0..=255).map(|byte| vec![byte]).chain([end]).collect();
    let trie = TokTrie::from(&TokRxInfo::new(257, 256), &words);
    let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
    let mut factory = ParserFactory::new(&environment, Default::default(), &[]).expect("a valid vocabulary");
    factory.quiet();
    factory
});

/// Any schema gives a grammar or an error. A tool that is not strict always gets one that compiles, once only its
/// name is enforced.
pub fn schema(input: &[u8]) {
    let _ = check(&mut Unstructured::new(input));
}

fn check(input: &mut Unstructured) -> Result<()> {
    let template = input.choose(&TEMPLATES)?;
    let detail = *input.choose(&[Detail::Full, Detail::Full, Detail::Outline, Detail::Names])?;
    let tool_choice = input.choose(&[ToolChoice::Auto, ToolChoice::Required])?;
    let (strict, is_format): (bool, bool) = (input.arbitrary()?, input.ratio(1, 8)?);
    let mut schema =
        Map::from_iter([("type".into(), "object".into()), ("properties".into(), named(input, 1)?)]);
    schema.extend(keywords(input, 0)?);
    let schema = Value::Object(schema);
    let format =
        is_format.then(|| ResponseFormat::JsonSchema { name: "a".into(), schema: schema.clone(), strict });
    let prepared = template.prepare(&Conversation {
        messages: &[Message::new(Role::User, "Go.")],
        tools: &[ToolSpec { strict, ..ToolSpec::new("f", "", schema.clone()) }],
        tool_choice,
        response_format: format.as_ref(),
        options: &Options::default(),
        detail,
        must_answer: false,
    });
    let compiled = prepared.map_err(|error| error.message).and_then(|prepared| {
        let grammar = TopLevelGrammar::from_lark(prepared.grammar.unwrap_or_default());
        COMPILER.create_parser(grammar).map(drop).map_err(|error| error.to_string())
    });
    if !strict && !is_format && detail == Detail::Names {
        assert_eq!(compiled, Ok(()), "{} with {schema}", template.format());
    }
    Ok(())
}

fn keywords(input: &mut Unstructured, depth: usize) -> Result<Map<String, Value>> {
    let count = if depth < MAX_DEPTH { input.int_in_range(0..=4)? } else { 0 };
    (0..count).map(|_| keyword(input, depth + 1).map(|(key, value)| (key.into(), value))).collect()
}

fn keyword(input: &mut Unstructured, depth: usize) -> Result<(&'static str, Value)> {
    let (key, value) = match input.int_in_range(0..=12)? {
        0 | 1 => ("type", pick(input, TYPES)?),
        2 => ("type", several(input, |input| pick(input, TYPES))?),
        3 => (*input.choose(&["properties", "$defs", "patternProperties"])?, named(input, depth)?),
        4 => ("required", several(input, |input| pick(input, NAMES))?),
        5 => (*input.choose(&["items", "additionalProperties", "not", "if"])?, subschema(input, depth)?),
        6 => {
            let key = *input.choose(&["anyOf", "oneOf", "allOf", "prefixItems"])?;
            (key, several(input, |input| subschema(input, depth))?)
        }
        7 => ("$ref", pick(input, REFERENCES)?),
        8 => ("enum", several(input, literal)?),
        9 => (*input.choose(&["const", "default", "nullable", "uniqueItems"])?, literal(input)?),
        10 => ("pattern", pick(input, PATTERNS)?),
        11 => ("format", pick(input, FORMATS)?),
        _ => (*input.choose(COUNTS)?, number(input)?),
    };
    Ok((key, if input.ratio(15, 16)? { value } else { literal(input)? }))
}

fn subschema(input: &mut Unstructured, depth: usize) -> Result<Value> {
    if input.ratio(15, 16)? { keywords(input, depth).map(Value::Object) } else { literal(input) }
}

fn named(input: &mut Unstructured, depth: usize) -> Result<Value> {
    (0..input.int_in_range(0..=3)?).map(|_| Ok((*input.choose(NAMES)?, subschema(input, depth)?))).collect()
}

fn several(input: &mut Unstructured, one: impl Fn(&mut Unstructured) -> Result<Value>) -> Result<Value> {
    (0..input.int_in_range(0..=3)?).map(|_| one(input)).collect()
}

fn literal(input: &mut Unstructured) -> Result<Value> {
    match input.int_in_range(0..=3)? {
        0 => pick(input, NAMES),
        1 => number(input),
        2 => Ok(input.arbitrary::<&str>()?.into()),
        _ => input.choose(&[json!(null), json!(true), json!(false), json!([]), json!({"a": [1]})]).cloned(),
    }
}

fn number(input: &mut Unstructured) -> Result<Value> {
    Ok(match input.int_in_range(0..=3)? {
        0 | 1 => input.int_in_range(-1..=9)?.into(),
        2 => input.arbitrary::<u64>()?.into(),
        _ => input.arbitrary::<f64>()?.into(),
    })
}

fn pick(input: &mut Unstructured, texts: &[&str]) -> Result<Value> {
    input.choose(texts).map(|&text| text.into())
}
