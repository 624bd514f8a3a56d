//! How long an idle worker stays.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::units;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeepAlive {
    For(Duration),
    Forever,
}

/// Takes what Ollama's users know too: bare seconds, and a negative number for "forever".
impl<'de> Deserialize<'de> for KeepAlive {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = units::scalar(deserializer)?;
        if text.eq_ignore_ascii_case("forever")
            || text.strip_prefix('-').is_some_and(|rest| units::parse_duration(rest).is_ok())
        {
            return Ok(Self::Forever);
        }
        units::parse_duration(&text)
            .map(Self::For)
            .map_err(|problem| de::Error::custom(format!("{problem}, or \"forever\"")))
    }
}

impl Serialize for KeepAlive {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(if let Self::For(time) = self { time.as_secs_f64() } else { -1.0 })
    }
}
