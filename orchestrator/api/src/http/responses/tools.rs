//! Turns Responses' kinds of tool into the plain functions that a model knows, and remembers the way back.

use drover_chat::limits::MAX_TOOLS;
use drover_chat::{Arguments, Error, ToolSpec};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::http::fields;
use crate::http::json::Object;

/// The one parameter of the function that stands for a custom tool, whose input is free text.
pub(super) const INPUT: &str = "input";
/// The function that stands for a tool search that the client runs.
pub(super) const SEARCH: &str = "tool_search";
/// The longest name that providers accept.
const MAX_NAME_BYTES: usize = 64;
/// Declarations and changes, each of which costs a pass over the tools.
const MAX_MENTIONS: usize = 8 * MAX_TOOLS;

/// The tools of `tools`, as the items of `input` have since changed them.
#[derive(Default)]
pub(super) struct Toolset {
    declared: Vec<Declared>,
    mentions: usize,
    /// One for each tool that was skipped.
    pub warnings: Vec<String>,
}

pub(super) struct Declared {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: String,
    /// What the model sees.
    spec: ToolSpec,
    active: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Function,
    Custom,
    Search,
}

impl Toolset {
    pub fn specs(&self) -> Vec<ToolSpec> {
        self.declared.iter().filter(|tool| tool.active).map(|tool| tool.spec.clone()).collect()
    }

    /// By the name that the model sees.
    pub fn find(&self, name: &str) -> Option<&Declared> {
        self.declared.iter().find(|tool| tool.spec.name == name)
    }

    /// Adds tools. One that an earlier list declared is replaced.
    pub fn add(&mut self, tools: &[Object]) -> Result<(), Error> {
        let earlier = self.declared.len();
        for tool in tools {
            if tool.required::<&str>("type")? == "namespace" {
                let namespace = tool.required("name")?;
                for member in tool.required::<Vec<Object>>("tools")? {
                    self.declare(&member, Some(namespace), earlier)?;
                }
            } else {
                self.declare(tool, None, earlier)?;
            }
        }
        Ok(())
    }

    /// Applies the `tools` of a `configuration_update` item.
    pub fn update(&mut self, update: &Object) -> Result<(), Error> {
        let replacements = update.optional::<Vec<Object>>("replace")?;
        if replacements.is_some() {
            self.count_mention()?;
            self.declared.iter_mut().for_each(|tool| tool.active = false);
        }
        for reference in update.or_default::<Vec<Object>>("remove")? {
            self.set_active(&reference, false)?;
        }
        for entry in replacements.unwrap_or_default().into_iter().chain(update.or_default::<Vec<_>>("add")?) {
            match entry.optional("definition")? {
                Some(definition) => self.add(&[definition])?,
                None => self.set_active(&entry.required("reference")?, true)?,
            }
        }
        Ok(())
    }

    fn declare(&mut self, tool: &Object, namespace: Option<&str>, earlier: usize) -> Result<(), Error> {
        self.count_mention()?;
        let (kind, mut spec) = match tool.required("type")? {
            "function" => (Kind::Function, fields::function(tool, "parameters")?),
            "custom" => (Kind::Custom, custom(tool)?),
            "tool_search" if tool.optional("execution")? == Some("client") => {
                let (about, schema) =
                    (tool.or_default::<&str>("description")?, tool.or_default("parameters")?);
                (Kind::Search, ToolSpec::new(SEARCH, about, Value::Object(schema)))
            }
            other => {
                fields::warn_of_skipped_tool(&mut self.warnings, other);
                return Ok(());
            }
        };
        let flat = flatten(namespace, &spec.name);
        let name = std::mem::replace(&mut spec.name, flat);
        let tool = Declared { kind, namespace: namespace.map(Into::into), name, spec, active: true };
        match self.declared.iter_mut().take(earlier).find(|known| known.spec.name == tool.spec.name) {
            Some(known) => *known = tool,
            None => self.declared.push(tool),
        }
        Ok(())
    }

    fn set_active(&mut self, reference: &Object, active: bool) -> Result<(), Error> {
        self.count_mention()?;
        let (namespace, name) = match reference.required("type")? {
            "namespace" => (Some(reference.required::<&str>("name")?), None),
            "function" | "custom" => (None, Some(flat_name(reference)?)),
            hosted => (None, Some(hosted.into())),
        };
        for tool in &mut self.declared {
            if name.as_ref().map_or(tool.namespace.as_deref() == namespace, |name| *name == tool.spec.name) {
                tool.active = active;
            }
        }
        Ok(())
    }

    fn count_mention(&mut self) -> Result<(), Error> {
        self.mentions += 1;
        if self.mentions > MAX_MENTIONS {
            let message =
                format!("`tools` and `input` declare or change tools more than {MAX_MENTIONS} times");
            return Err(Error::invalid("tools", message).hint(format!("send at most {MAX_TOOLS} tools")));
        }
        Ok(())
    }
}

/// The name that the model sees, of the tool that a call or a `tool_choice` refers to.
pub(super) fn flat_name(reference: &Object) -> Result<String, Error> {
    Ok(flatten(reference.optional("namespace")?, reference.required("name")?))
}

pub(super) fn custom_arguments(input: &str) -> Arguments {
    Arguments::from_iter([(INPUT.into(), input.into())])
}

fn flatten(namespace: Option<&str>, name: &str) -> String {
    // A tool without a namespace is in `functions`, and Codex's prompt calls those by their bare names.
    let Some(namespace) = namespace.filter(|&namespace| namespace != "functions") else { return name.into() };
    let flat = format!("{}__{name}", namespace.trim_end_matches('_'));
    if flat.len() <= MAX_NAME_BYTES {
        return flat;
    }
    // The end of a name says the most, and a digest keeps it unique.
    let digest = hex::encode(&Sha256::digest(&flat)[..4]);
    let kept = MAX_NAME_BYTES - digest.len() - 1;
    format!("{}_{digest}", &flat[flat.ceil_char_boundary(flat.len() - kept)..])
}

/// The model is shown a custom tool's grammar. It is not held to it, since its input sits in a JSON string.
fn custom(tool: &Object) -> Result<ToolSpec, Error> {
    let mut about = String::from("The tool's whole input, as raw text.");
    if let Some(format) = tool.optional::<Object>("format")?
        && format.required::<&str>("type")? == "grammar"
    {
        let (syntax, definition): (&str, &str) = (format.required("syntax")?, format.required("definition")?);
        about += &format!(" It must match this {syntax} grammar:\n{definition}");
    }
    let input = json!({"type": "string", "description": about});
    let parameters = json!({"type": "object", "properties": {INPUT: input}, "required": [INPUT]});
    Ok(ToolSpec::new(tool.required::<&str>("name")?, tool.or_default::<&str>("description")?, parameters))
}
