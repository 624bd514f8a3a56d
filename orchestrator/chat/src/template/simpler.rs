//! Simpler forms of the schemas that a template fails on. The grammar still enforces the whole.

use serde_json::{Map, Value, json};

use super::{Variant, context};
use crate::{Message, Role, ToolSpec, python, schema};

/// None if no tool is at fault.
pub fn tools(tools: &[ToolSpec], variant: &Variant, variables: &Map<String, Value>) -> Option<Vec<ToolSpec>> {
    let mut variables = variables.clone();
    variables.insert("messages".into(), context::messages(&[Message::new(Role::User, "?")], &variant.shapes));
    let mut renders = |tool: &ToolSpec| {
        variables.insert("tools".into(), context::tools(std::slice::from_ref(tool)));
        variant.jinja.render(&variables, tool.description.len() + tool.parameters.to_string().len()).is_ok()
    };
    let forms: [fn(&ToolSpec) -> ToolSpec; 3] = [ToolSpec::clone, flat, in_words];
    let first_that_renders = |tool| forms.iter().map(|form| form(tool)).find(&mut renders);
    tools.iter().map(first_that_renders).collect::<Option<Vec<_>>>().filter(|simpler| simpler != tools)
}

/// Each argument has a plain type, and the rest of its schema in its description.
fn flat(tool: &ToolSpec) -> ToolSpec {
    let mut parameters = schema::outline(&tool.parameters);
    let properties = parameters.get_mut("properties").and_then(Value::as_object_mut);
    for (key, property) in properties.into_iter().flatten() {
        let mut rest = tool.parameters["properties"][key].as_object().cloned().unwrap_or_default();
        let words = rest.shift_remove("description").and_then(|words| words.as_str().map(str::to_owned));
        rest.retain(|keyword, _| property.get(keyword).is_none());
        let rest = (!rest.is_empty()).then(|| python::dumps(&rest.into()));
        property["description"] = words.into_iter().chain(rest).collect::<Vec<_>>().join(" ").into();
    }
    ToolSpec { parameters, ..tool.clone() }
}

fn in_words(tool: &ToolSpec) -> ToolSpec {
    let description =
        format!("{} Its arguments follow this schema: {}", tool.description, python::dumps(&tool.parameters));
    ToolSpec { description, parameters: json!({"type": "object", "properties": {}}), ..tool.clone() }
}
