//! `<invoke name="f"><k>v</k><list><item>v</item></list></invoke>` inside a section, with a control token before every
//! tag: MiniMax M3. Only the tool's schema gives a value its type.

use serde_json::Value;

use super::{Markup, Think, bare_text, call, join, tagged};
use crate::reading::{Cursor, DEEPEST, Draft, Reading, Step, Stop, typing};
use crate::{Arguments, ToolCall, schema};

pub const PREFIX: &str = "]<]minimax[>[";
pub const SECTION: &str = "]<]minimax[>[<tool_call>";
pub const SECTION_END: &str = "]<]minimax[>[</tool_call>";
pub const CALL: &str = "]<]minimax[>[<invoke name=\"";
const CALL_END: &str = "]<]minimax[>[</invoke>";
pub const ITEM: &str = "item";

pub static MARKUP: Markup = Markup {
    name: "minimax_m3",
    openers: &[call(SECTION, section), call(CALL, name)],
    closers: &[CALL_END, SECTION_END],
    think: Think { open: "<mm:think>", close: "</mm:think>", leave: "</mm:think>", is_block: true },
    stops: &[],
    write,
};

/// What lies between two tags of one name.
#[derive(Default)]
struct Element<'t> {
    name: &'t str,
    text: &'t str,
    children: Vec<Self>,
}

fn section(cursor: &mut Cursor, _: &mut Draft) -> Reading {
    cursor.space()?;
    let next = cursor.sees_any(&[CALL, SECTION_END])?;
    next.map(|_| Step::Skip).ok_or_else(|| Stop::broken(format!("expected {CALL}NAME\">")))
}

fn name(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    let (name, _) = tagged::label(cursor, ">")?.ok_or_else(|| Stop::broken("the call names no tool"))?;
    draft.set_name(&name);
    draft.value_from = cursor.at;
    Ok(Step::Then(arguments))
}

/// An argument may be called `invoke` too, so what follows the tag decides whether the call ends.
fn arguments(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    let tag = cursor.until(&[CALL_END, SECTION_END])?;
    let end = cursor.at;
    if tag == Some(CALL_END) {
        cursor.at += CALL_END.len();
        cursor.space()?;
        if cursor.sees_any(&[CALL, SECTION_END, PREFIX])? == Some(PREFIX) {
            return Ok(Step::Then(arguments));
        }
        cursor.at = end + CALL_END.len();
    } else {
        draft.repair("the call's closing tag is missing");
    }
    let children = elements(cursor.slice(draft.value_from..end))?;
    let root = draft.tool().map_or(&Value::Null, |tool| &tool.parameters);
    draft.arguments = members(root, &schema::alternatives(root, root), &children);
    Ok(Step::Call(None))
}

fn elements(text: &str) -> Result<Vec<Element<'_>>, Stop> {
    let unpaired = || Stop::broken("each value must lie between <NAME> and </NAME>");
    let (mut current, mut parents) = (Element::default(), Vec::new());
    let mut pieces = text.split(PREFIX);
    if pieces.next().is_some_and(|before| !before.trim().is_empty()) {
        return Err(unpaired());
    }
    for piece in pieces {
        let (name, text) =
            piece.strip_prefix('<').and_then(|tag| tag.split_once('>')).ok_or_else(unpaired)?;
        if let Some(name) = name.strip_prefix('/') {
            let parent = parents.pop().filter(|_| name == current.name && text.trim().is_empty());
            let closed = std::mem::replace(&mut current, parent.ok_or_else(unpaired)?);
            current.children.push(closed);
        } else if parents.len() == DEEPEST {
            return Err(Stop::broken(format!("the arguments are nested more than {DEEPEST} deep")));
        } else if current.text.trim().is_empty() {
            parents.push(std::mem::replace(&mut current, Element { name, text, children: Vec::new() }));
        } else {
            return Err(unpaired());
        }
    }
    if parents.is_empty() { Ok(current.children) } else { Err(unpaired()) }
}

fn members(root: &Value, objects: &[&Value], children: &[Element]) -> Arguments {
    children
        .iter()
        .map(|it| (it.name.into(), typed(root, &schema::member(root, objects, it.name), it)))
        .collect()
}

fn typed(root: &Value, schemas: &[&Value], element: &Element) -> Value {
    let takes = |kind| schemas.iter().any(|schema| schema::types(schema).contains(&kind));
    let Element { text, children, .. } = element;
    if children.is_empty()
        && (!text.trim().is_empty() || takes("string") || !takes("array") && !takes("object"))
    {
        typing::read(schemas, text)
    } else if children.iter().all(|it| it.name == ITEM) && (takes("array") || !takes("object")) {
        let item = |(index, it)| typed(root, &schema::item(root, schemas, index), it);
        children.iter().enumerate().map(item).collect()
    } else {
        members(root, schemas, children).into()
    }
}

fn write(calls: &[ToolCall]) -> String {
    let calls = join(calls, "", |call| {
        let arguments: String = call.arguments.iter().map(|(key, value)| element(key, value)).collect();
        format!("{CALL}{}\">{arguments}{CALL_END}\n", call.name)
    });
    format!("{SECTION}\n{calls}{SECTION_END}")
}

fn element(name: &str, value: &Value) -> String {
    let content = match value {
        Value::Object(members) => members.iter().map(|(key, value)| element(key, value)).collect(),
        Value::Array(items) => items.iter().map(|item| element(ITEM, item)).collect(),
        scalar => bare_text(scalar),
    };
    format!("{PREFIX}<{name}>{content}{PREFIX}</{name}>")
}
