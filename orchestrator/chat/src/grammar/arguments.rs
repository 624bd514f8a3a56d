//! One tool's arguments, for the formats that write them one by one and not as a JSON object.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use super::lark::{Lark, either, quote};
use super::{json, order, tagged, text};
use crate::format::tagged::type_of;
use crate::schema;

/// Keywords that constrain nothing.
const NOTES: [&str; 13] = [
    "title",
    "description",
    "default",
    "examples",
    "deprecated",
    "readOnly",
    "writeOnly",
    "$comment",
    "$schema",
    "$id",
    "$defs",
    "definitions",
    "nullable",
];
pub const ANY_KEY: &str = "/[A-Za-z_][A-Za-z0-9_]{0,63}/";
/// References followed for one tool, where a format nests values itself. Each is a level of recursion here.
pub const MOST_REFERENCES: usize = 32;
const DEEPEST_UNION: usize = 8;
const MOST_BRANCHES: usize = 256;

/// What a strict schema asks for and the format cannot enforce.
pub type Unenforceable = String;

pub struct Arguments<'a, 'r> {
    pub lark: &'a mut Lark<'r>,
    pub root: &'a Value,
    /// Whether all of the schema must be enforced.
    pub exact: bool,
    /// Whether to give up once the grammar is full. The last resort must not.
    pub bounded: bool,
    /// The rule for each `$ref` that has been followed.
    pub references: HashMap<String, String>,
}

/// A member's name. None stands for any name.
pub type Key<'k> = Option<&'k str>;

/// The tool's schema, closed to arguments that it does not mention: a weak model would invent them without end.
pub fn parameters(schema: &Value) -> Value {
    let mut root = if schema.is_object() { schema.clone() } else { json!({"properties": {}}) };
    schema::visit(&mut root, &mut json::make_counts_whole);
    root["type"] = "object".into();
    let declared = |key: &Value| key.as_str().is_some_and(|key| root["properties"].get(key).is_some());
    let required_are_declared = root["required"].as_array().is_none_or(|keys| keys.iter().all(declared));
    if root["properties"].is_object()
        && required_are_declared
        && uses_only(&root, &["type", "properties", "required"])
    {
        root["additionalProperties"] = false.into();
    }
    root
}

pub fn uses_only(schema: &Value, keywords: &[&str]) -> bool {
    let known = |key: &String| {
        keywords.contains(&key.as_str()) || NOTES.contains(&key.as_str()) || key.starts_with("x-")
    };
    schema.as_object().is_none_or(|schema| schema.keys().all(known))
}

pub fn is_plain_object(schema: &Value) -> bool {
    uses_only(schema, &["type", "properties", "required", "additionalProperties"])
}

impl<'a> Arguments<'a, '_> {
    pub fn json(&mut self, schema: &Value) -> Result<String, Unenforceable> {
        self.check_room()?;
        Ok(self.lark.rule(json::rule(&json::extract(self.root, schema), self.exact)))
    }

    /// The tool's arguments, each written by `member`.
    pub fn all(
        &mut self,
        separator: &str,
        mut member: impl FnMut(&mut Self, Key, &Value) -> Result<String, Unenforceable>,
    ) -> Result<String, Unenforceable> {
        let mut objects = Vec::new();
        for object in self.branches(self.root)? {
            if self.exact && !is_plain_object(&object) {
                return Err(
                    "keywords beside `properties`, `required` and `additionalProperties` at the top".into()
                );
            }
            objects.push(self.members(&object, false, separator, &mut member)?);
        }
        Ok(self.lark.rule(either(objects)))
    }

    /// An object's members. If `exact`, they come in the schema's order, or else `sorted`. Optional ones may be left out.
    pub fn members(
        &mut self,
        object: &Value,
        sorted: bool,
        separator: &str,
        member: &mut impl FnMut(&mut Self, Key, &Value) -> Result<String, Unenforceable>,
    ) -> Result<String, Unenforceable> {
        let others = object.get("additionalProperties").unwrap_or(&Value::Bool(true));
        let required: Vec<_> =
            object["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let declared = object["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, schema)| (key.as_str(), schema));
        let undeclared =
            required.iter().filter(|key| object["properties"].get(key).is_none()).map(|key| (*key, others));
        let mut named: Vec<_> = declared.chain(undeclared).filter(|(_, schema)| **schema != false).collect();
        if sorted {
            named.sort_by_key(|(key, _)| key.to_lowercase());
        }
        if named.is_empty() && *others != false {
            let any = member(self, None, others)?;
            return Ok(self.lark.rule(format!("({any} ({separator} {any})*)?")));
        }
        let mut members = Vec::new();
        for (key, schema) in named {
            let rule = member(self, Some(key), schema)?;
            members.push((self.lark.rule(rule), required.contains(&key)));
        }
        if self.exact {
            return Ok(order::as_given(self.lark, &members, separator));
        }
        let invites_others = object.get("additionalProperties").is_some_and(|others| *others != false);
        let other = invites_others.then(|| member(self, None, others)).transpose()?;
        Ok(order::any(self.lark, &members, other, separator))
    }

    /// A value and its `closer`, as the formats with tags write it: a string bare, anything else as JSON.
    pub fn tagged(&mut self, schema: &Value, closer: &str, tags: &[&str]) -> Result<String, Unenforceable> {
        let branches = self.branches(schema)?;
        let may_look_like_json = !branches.iter().any(tagged::is_container);
        let mut choices = Vec::new();
        for branch in &branches {
            choices
                .extend(self.bare(branch, closer, tags, may_look_like_json)?.into_iter().map(|(_, it)| it));
        }
        Self::some(choices)
    }

    /// The same for one of a schema's branches, with the type of each choice.
    pub fn bare<'b>(
        &mut self,
        branch: &'b Value,
        closer: &str,
        tags: &[&str],
        may_look_like_json: bool,
    ) -> Result<Vec<(&'b str, String)>, Unenforceable> {
        if let Some(values) = schema::choices(branch) {
            let mut by_type = BTreeMap::<_, Vec<_>>::new();
            for value in values.iter().filter(|value| fits_type(branch, value)) {
                let written = quote(&value.as_str().map_or_else(|| value.to_string(), Into::into));
                by_type.entry(type_of(value)).or_default().push(written);
            }
            Ok(by_type
                .into_iter()
                .map(|(kind, it)| (kind, self.lark.after(Some(&either(it)), closer)))
                .collect())
        } else if branch["type"] == "string" || schema::is_untyped(branch) && uses_only(branch, &[]) {
            if self.exact && !uses_only(branch, &["type", "minLength", "maxLength", "pattern", "format"]) {
                return Err("keywords of a string beside its length, `pattern` and `format`".into());
            }
            let mut string = text::string(branch, tags, self.exact)?;
            if !may_look_like_json {
                string.push_str(r" & ~/\s*[\[{](?s:.*)/");
            }
            Ok(vec![("string", self.lark.after(Some(&string), closer))])
        } else if self.exact && schema::is_untyped(branch) && branch.get("properties").is_none() {
            Err("an argument that has constraints but no `type`".into())
        } else {
            let value = format!("{} {}", self.json(branch)?, self.lark.literal(closer));
            Ok(vec![(branch["type"].as_str().unwrap_or("object"), value)])
        }
    }

    pub fn some(choices: Vec<String>) -> Result<String, Unenforceable> {
        if choices.is_empty() { Err("an argument that no value fits".into()) } else { Ok(either(choices)) }
    }

    /// The schema as a list of alternatives, each with at most one type and no reference or union at its top.
    pub fn branches(&self, schema: &Value) -> Result<Vec<Value>, Unenforceable> {
        self.check_room()?;
        let mut branches = Vec::new();
        self.open(schema.clone(), 0, &mut branches)?;
        Ok(branches)
    }

    fn check_room(&self) -> Result<(), Unenforceable> {
        if self.bounded && self.lark.is_full() { Err("schemas this large".into()) } else { Ok(()) }
    }

    fn open(&self, mut schema: Value, depth: usize, branches: &mut Vec<Value>) -> Result<(), Unenforceable> {
        if depth > DEEPEST_UNION || branches.len() > MOST_BRANCHES {
            return Err("unions or references that are circular or too many".into());
        }
        let target = schema::target(self.root, &schema).cloned();
        let types: Vec<_> = schema::types(&schema).into_iter().map(|name| json!({"type": name})).collect();
        let Value::Object(keywords) = &mut schema else {
            branches.extend((schema != false).then(|| json!({})));
            return Ok(());
        };
        let single = keywords.get("allOf").and_then(Value::as_array).is_some_and(|all| all.len() == 1);
        let union = ["anyOf", "oneOf"]
            .into_iter()
            .chain(single.then_some("allOf"))
            .find(|key| keywords.contains_key(*key));
        let parts = if let Some(target) = target {
            keywords.shift_remove("$ref");
            vec![target]
        } else if let Some(Value::Array(parts)) = union.and_then(|key| keywords.shift_remove(key)) {
            parts
        } else if types.len() > 1 {
            keywords.retain(|key, _| key != "type" && key != "nullable");
            types
        } else {
            branches.push(schema);
            return Ok(());
        };
        if parts.iter().all(|part| *part == false) {
            return Err("a union that no value fits".into());
        }
        for part in parts.into_iter().filter(|part| *part != false) {
            let mut merged = keywords.clone();
            for (key, value) in part.as_object().into_iter().flatten() {
                let before = merged.insert(key.clone(), value.clone());
                if self.exact
                    && before.is_some_and(|before| before != *value)
                    && !NOTES.contains(&key.as_str())
                {
                    return Err(format!("`{key}` both beside and inside a union or reference"));
                }
            }
            self.open(merged.into(), depth + 1, branches)?;
        }
        Ok(())
    }
}

/// Whether a listed value also has the type that its schema names.
pub fn fits_type(schema: &Value, value: &Value) -> bool {
    schema.get("type").is_none_or(|name| schema::names(&json!({"type": name}), value))
}
