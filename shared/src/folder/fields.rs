use serde_json::Value;

use crate::Problem;

/// The widest real dimension is a context of ten million tokens.
const MAX_DIMENSION: u64 = 1 << 30;

/// Typed access to a config whose keys have had several spellings. Null counts as absent.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub &'a Value);

impl<'a> Fields<'a> {
    pub fn get(self, key: &str) -> Option<&'a Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    pub fn text(self, key: &str) -> Option<&'a str> {
        self.get(key)?.as_str()
    }

    /// The first of `keys` that is present.
    pub fn size(self, keys: &[&str]) -> Result<Option<u32>, Problem> {
        let expected = format!("a whole number up to {MAX_DIMENSION}");
        self.typed(keys, &expected, |value| {
            let number = value.as_f64().filter(|number| number.fract() == 0.0)?;
            (0.0..=MAX_DIMENSION as f64).contains(&number).then_some(number as u32)
        })
    }

    pub fn positive(self, keys: &[&str]) -> Result<Option<f64>, Problem> {
        self.typed(keys, "a positive number", |value| value.as_f64().filter(|&number| number > 0.0))
    }

    /// Empty if absent.
    pub fn positives(self, key: &str) -> Result<Vec<f64>, Problem> {
        let positive = |value: &Value| value.as_f64().filter(|&number| number > 0.0);
        let list = |value: &Value| value.as_array()?.iter().map(positive).collect();
        Ok(self.typed(&[key], "a list of positive numbers", list)?.unwrap_or_default())
    }

    pub fn flag(self, key: &str) -> Result<Option<bool>, Problem> {
        self.typed(&[key], "true or false", Value::as_bool)
    }

    fn typed<T>(
        self,
        keys: &[&str],
        expected: &str,
        convert: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>, Problem> {
        let Some((key, value)) = keys.iter().find_map(|key| Some((key, self.get(key)?))) else {
            return Ok(None);
        };
        let invalid =
            || Problem::BadConfig(format!("`{key}` must be {expected}, not {:.40}", value.to_string()));
        convert(value).map(Some).ok_or_else(invalid)
    }
}
