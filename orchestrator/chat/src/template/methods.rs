//! The Python methods that templates call and minijinja's compatibility layer lacks.

use minijinja::value::{Tuple, Value, ValueKind, from_args};
use minijinja::{Error, ErrorKind, State};

pub fn call(state: &mut State, value: &Value, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    let missing = || Error::new(ErrorKind::InvalidOperation, "index() did not find the value");
    Ok(match (value.as_str(), method) {
        (Some(text), "removeprefix" | "removesuffix" | "partition" | "rpartition" | "index") => {
            let (part,): (&str,) = from_args(arguments)?;
            let three = |parts: [&str; 3]| Value::from(Tuple::from(parts.map(Value::from)));
            match method {
                "removeprefix" => text.strip_prefix(part).unwrap_or(text).into(),
                "removesuffix" => text.strip_suffix(part).unwrap_or(text).into(),
                "partition" => three(text.split_once(part).map_or([text, "", ""], |(a, b)| [a, part, b])),
                "rpartition" => three(text.rsplit_once(part).map_or(["", "", text], |(a, b)| [a, part, b])),
                _ => text.split_once(part).ok_or_else(missing)?.0.chars().count().into(),
            }
        }
        (Some(text), "rsplit") => {
            let (separator, most): (&str, Option<i64>) = from_args(arguments)?;
            state.consume_fuel(text.matches(separator).count() as u64)?;
            let count =
                most.and_then(|most| usize::try_from(most).ok()?.checked_add(1)).unwrap_or(usize::MAX);
            text.rsplitn(count, separator).collect::<Vec<_>>().into_iter().rev().collect()
        }
        (None, "index") if value.kind() == ValueKind::Seq => {
            let (wanted,): (&Value,) = from_args(arguments)?;
            state.consume_fuel(value.len().unwrap_or(0) as u64)?;
            value.try_iter()?.position(|item| item == *wanted).ok_or_else(missing)?.into()
        }
        // Templates cannot change these, so the copy may be the original.
        (None, "copy") if matches!(value.kind(), ValueKind::Seq | ValueKind::Map) => value.clone(),
        _ => return minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments),
    })
}
