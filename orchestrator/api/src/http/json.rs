//! Typed access to a request's JSON, with errors that give the field's whole path.
//!
//! These APIs are full of unions, and serde's derived errors lose the path inside one. Unknown keys are never
//! looked at, and `null` means the same as an absent key.

use std::fmt::Display;

use drover_chat::{Error, Image, ImageError, Part};
use serde_json::{Map, Value};

const MAX_QUOTED_BYTES: usize = 80;

/// Any value, and where it was found.
#[derive(Clone, Debug)]
pub(super) struct Field<'a> {
    pub value: &'a Value,
    path: String,
}

#[derive(Clone, Debug)]
pub(super) struct Object<'a> {
    pub map: &'a Map<String, Value>,
    path: String,
}

pub(super) trait FromField<'a>: Sized {
    fn from_field(field: Field<'a>) -> Result<Self, Error>;
}

impl<'a> Object<'a> {
    pub fn root(map: &'a Map<String, Value>) -> Self {
        Self { map, path: String::new() }
    }

    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        let value = self.map.get(key).filter(|value| !value.is_null())?;
        Some(Field { value, path: self.path_to(key) })
    }

    pub fn optional<T: FromField<'a>>(&self, key: &str) -> Result<Option<T>, Error> {
        self.get(key).map(T::from_field).transpose()
    }

    pub fn required<T: FromField<'a>>(&self, key: &str) -> Result<T, Error> {
        self.optional(key)?.ok_or_else(|| self.invalid(key, "is required"))
    }

    /// False, zero or empty when absent.
    pub fn or_default<T: FromField<'a> + Default>(&self, key: &str) -> Result<T, Error> {
        Ok(self.optional(key)?.unwrap_or_default())
    }

    pub fn invalid(&self, key: &str, problem: impl Display) -> Error {
        invalid(&self.path_to(key), problem)
    }

    /// For a `type` or `role` that is none of the `known` ones.
    pub fn unsupported(&self, key: &str, known: &str) -> Error {
        let found = quote(self.map.get(key).and_then(Value::as_str).unwrap_or_default());
        self.invalid(key, format_args!("is {found}, which is not supported")).hint(format!("use {known}"))
    }

    /// Refuses options that would change the answer and that Drover lacks, each with its remedy.
    pub fn refuse(&self, options: &[(&str, &str)]) -> Result<(), Error> {
        let asks = |value: &Value| match value {
            Value::Null | Value::Bool(false) => false,
            Value::Number(number) => number.as_f64() != Some(0.0),
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Bool(true) | Value::Object(_) => true,
        };
        match options.iter().find(|(key, _)| self.map.get(*key).is_some_and(asks)) {
            Some((key, remedy)) => Err(self.invalid(key, "is not supported").hint(*remedy)),
            None => Ok(()),
        }
    }

    fn path_to(&self, key: &str) -> String {
        if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) }
    }
}

impl<'a> Field<'a> {
    pub fn parse<T: FromField<'a>>(self) -> Result<T, Error> {
        T::from_field(self)
    }

    pub fn invalid(&self, problem: impl Display) -> Error {
        invalid(&self.path, problem)
    }

    pub fn image(self, read: fn(&str) -> Result<Image, ImageError>) -> Result<Part, Error> {
        let text = self.value.as_str().ok_or_else(|| self.expected("a string"))?;
        read(text).map(|image| Part::Image(image.in_field(&self.path))).map_err(|error| error.at(&self.path))
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = match self.value {
            Value::String(text) => quote(text),
            Value::Array(_) => "an array".into(),
            Value::Object(_) => "an object".into(),
            scalar => scalar.to_string(),
        };
        self.invalid(format_args!("must be {what}, but is {found}"))
    }
}

fn invalid(path: &str, problem: impl Display) -> Error {
    Error::invalid(path, format!("`{path}` {problem}"))
}

/// A client's text, made short and printable for a message.
pub(super) fn quote(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)];
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

/// A string, or the array of objects that these APIs allow in its place.
pub(super) enum Content<'a> {
    Text(&'a str),
    Parts(Vec<Object<'a>>),
}

impl Default for Content<'_> {
    fn default() -> Self {
        Self::Parts(Vec::new())
    }
}

impl<'a> FromField<'a> for Content<'a> {
    fn from_field(field: Field<'a>) -> Result<Self, Error> {
        match field.value {
            Value::String(text) => Ok(Self::Text(text)),
            Value::Array(_) => field.parse().map(Self::Parts),
            _ => Err(field.expected("a string or an array")),
        }
    }
}

impl<'a> FromField<'a> for Field<'a> {
    fn from_field(field: Field<'a>) -> Result<Self, Error> {
        Ok(field)
    }
}

impl<'a> FromField<'a> for Object<'a> {
    fn from_field(field: Field<'a>) -> Result<Self, Error> {
        let map = field.value.as_object().ok_or_else(|| field.expected("an object"))?;
        Ok(Self { map, path: field.path })
    }
}

impl<'a, T: FromField<'a>> FromField<'a> for Vec<T> {
    fn from_field(field: Field<'a>) -> Result<Self, Error> {
        let items = field.value.as_array().ok_or_else(|| field.expected("an array"))?;
        let item = |(index, value)| Field { value, path: format!("{}[{index}]", field.path) }.parse();
        items.iter().enumerate().map(item).collect()
    }
}

macro_rules! from_value {
    ($($type:ty: $what:literal, $read:expr;)*) => {$(
        impl<'a> FromField<'a> for $type {
            fn from_field(field: Field<'a>) -> Result<Self, Error> {
                let read: fn(&'a Value) -> Option<Self> = $read;
                read(field.value).ok_or_else(|| field.expected($what))
            }
        }
    )*};
}

from_value! {
    bool: "true or false", Value::as_bool;
    &'a str: "a string", Value::as_str;
    String: "a string", |value| value.as_str().map(Into::into);
    Map<String, Value>: "an object", |value| value.as_object().cloned();
    f64: "a number", Value::as_f64;
    f32: "a number", |value| value.as_f64().map(|number| number as f32);
    i128: "a whole number", whole_number;
    // Clients say "no limit" with a huge count.
    u32: "a whole number, zero or more", |value| whole_number(value)?.min(u32::MAX.into()).try_into().ok();
}

/// Some languages write every number with a fraction, as in `256.0`.
fn whole_number(value: &Value) -> Option<i128> {
    let number = value.as_number()?;
    number
        .as_i128()
        .or_else(|| number.as_f64().filter(|float| float.fract() == 0.0).map(|float| float as i128))
}
