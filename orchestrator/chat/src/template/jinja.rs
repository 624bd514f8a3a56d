//! Jinja as `transformers` sets it up, within bounds that make a stranger's template safe to run.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Rest, Serde, Value, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, machinery};
use regex::Regex;
use serde_json::Map;

use super::weight::{self, Scale};
use crate::python::{self, Dumps};

const LARGEST_SOURCE: usize = 1 << 20;
const LARGEST_OUTPUT: usize = 64 << 20;
/// One unit of fuel pays for an instruction, or for this many bytes created.
const BYTES_PER_FUEL: u64 = 64;
const NAME: &str = "template";

/// `transformers` marks the assistant's text for training with this tag. It renders its body in a new scope.
static GENERATION_TAG: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})").ok());

pub struct Jinja {
    environment: Environment<'static>,
}

/// Why a template gave no text.
#[derive(Debug)]
pub enum Failure {
    /// It called `raise_exception` with these words.
    Raised(String),
    OverLimit,
    Fault(String),
}

#[derive(Debug, thiserror::Error)]
#[error("raised by the template")]
struct Raised;

impl Jinja {
    pub fn compile(source: &str) -> Result<Self, String> {
        if source.len() > LARGEST_SOURCE {
            return Err(format!("it has {} bytes, and the limit is {LARGEST_SOURCE}", source.len()));
        }
        let mut source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        if let Some(tag) = GENERATION_TAG.as_ref() {
            source = tag.replace_all(&source, "${1}with${2}").into_owned();
        }
        let compile = || -> Result<_, Error> {
            let mut environment = environment()?;
            environment.add_template_owned(NAME, source)?;
            Ok(Self { environment })
        };
        compile().map_err(|error| error.to_string())
    }

    /// Whether the template takes this variable from its caller.
    pub fn reads(&self, variable: &str) -> bool {
        self.environment
            .get_template(NAME)
            .is_ok_and(|template| template.undeclared_variables(false).contains(variable))
    }

    /// `bytes` is the size of the text in `variables`. The bounds grow with it, and with the count of messages.
    pub fn render(
        &self,
        variables: &Map<String, serde_json::Value>,
        bytes: usize,
    ) -> Result<String, Failure> {
        let messages = variables.get("messages").and_then(serde_json::Value::as_array).map_or(0, Vec::len);
        // Several real templates look through all later messages at each message.
        let quadratic = messages.saturating_mul(messages).saturating_mul(12).min(100_000_000);
        let fuel = 2_000_000 + bytes.saturating_mul(4).min(32_000_000) + quadratic;
        let limit = bytes.saturating_mul(16).saturating_add((1 << 20) + messages * 1024).min(LARGEST_OUTPUT);
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(fuel as u64));
        weight::install(&mut environment, limit);

        let scale = Scale { limit: usize::MAX, state: None };
        let weighed =
            variables.iter().map(|(name, value)| Ok((name.as_str(), scale.weigh(Serde(value).into())?)));
        let root = Value::from_pairs(weighed.collect::<Result<Vec<_>, Error>>()?);
        let template = environment.get_template(NAME)?;
        let program = weight::meter(&machinery::get_compiled_template(&template).instructions);
        let (mut text, blocks) = (String::new(), BTreeMap::new());
        let mut output = machinery::make_string_output(&mut text);
        machinery::eval(&environment, &program, root, &blocks, &mut output, AutoEscape::None)?;
        drop(output);
        if text.len() > limit { Err(Failure::OverLimit) } else { Ok(text) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let raised = std::error::Error::source(&error).is_some_and(|source| source.is::<Raised>());
        match error.kind() {
            _ if raised => Self::Raised(error.detail().unwrap_or_default().chars().take(1000).collect()),
            ErrorKind::OutOfFuel => Self::OverLimit,
            _ => Self::Fault(error.to_string().chars().take(1000).collect()),
        }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Raised(words) | Self::Fault(words) => words,
            Self::OverLimit => "it went past its limit of work or output",
        })
    }
}

fn environment() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_debug(false);
    // Deep enough for macros that walk a nested schema, and shallow enough for a 2 MiB stack.
    environment.set_recursion_limit(300);
    environment.set_unknown_method_callback(super::methods::call);
    environment.set_formatter(|out, state, value| match python::as_float(value) {
        Some(number) => Ok(out.write_str(&python::float(number))?),
        None => minijinja::escape_formatter(out, state, value),
    });
    environment.add_filter("tojson", tojson);
    environment.add_filter("string", string);
    environment.add_filter("length", length);
    environment.add_filter("count", length);
    environment.add_test("iterable", is_collection);
    environment.add_test("sequence", is_collection);
    environment
        .add_test("number", |value: &Value| matches!(value.kind(), ValueKind::Number | ValueKind::Bool));
    environment.add_function("raise_exception", |words: &Value| -> Result<Value, Error> {
        Err(Error::new(ErrorKind::InvalidOperation, words.to_string()).with_source(Raised))
    });
    environment.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::Zoned::now())
            .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
    });
    Ok(environment)
}

fn tojson(state: &State, value: &Value, positional: Rest<Value>, named: Kwargs) -> Result<String, Error> {
    let argument = |index: usize, name: &str| -> Result<Option<Value>, Error> {
        Ok(named
            .get::<Option<Value>>(name)?
            .or(positional.get(index).cloned())
            .filter(|value| !value.is_none()))
    };
    let fuel = state.fuel_levels().map_or(u64::MAX, |(_, left)| left);
    let limit =
        usize::try_from(fuel.saturating_mul(BYTES_PER_FUEL)).unwrap_or(usize::MAX).min(LARGEST_OUTPUT);
    let indent = argument(1, "indent")?.map(|indent| match indent.as_str() {
        Some(text) => text.into(),
        None => " ".repeat(indent.as_usize().unwrap_or(0).min(1024)),
    });
    let separators = match argument(2, "separators")? {
        Some(pair) => Some((pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string())),
        None => None,
    };
    let dumps = Dumps {
        ensure_ascii: argument(0, "ensure_ascii")?.is_some_and(|flag| flag.is_true()),
        sort_keys: argument(3, "sort_keys")?.is_some_and(|flag| flag.is_true()),
        indent,
        separators,
        limit,
    };
    named.assert_all_used()?;
    let text = dumps.write(value)?;
    // Writing is slower than the copying that the engine charges for.
    state.consume_fuel(text.len() as u64 / 8)?;
    Ok(text)
}

fn string(state: &mut State, value: &Value) -> Result<Value, Error> {
    match python::as_float(value) {
        Some(number) => Ok(python::float(number).into()),
        None => minijinja::filters::string(state, value),
    }
}

fn length(value: &Value) -> Result<usize, Error> {
    if value.is_undefined() { Ok(0) } else { minijinja::filters::length(value) }
}

/// In Jinja, strings, mappings and undefined values are both iterable and sequences, and `none` is neither.
fn is_collection(value: &Value) -> bool {
    use ValueKind::{Iterable, Map, Seq, String, Undefined};
    matches!(value.kind(), Iterable | Map | Seq | String | Undefined)
}
