//! Times and sizes as a config spells them, for `#[serde(deserialize_with)]`.

use std::time::Duration;

use bytesize::ByteSize;
use serde::de::{Deserialize, Deserializer, Error};

/// Longer times are cut to this, so that adding one to an instant cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Seconds, or text such as `"10m"`.
pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse_duration(&scalar(deserializer)?).map_err(D::Error::custom)
}

/// A [`duration`] above zero.
pub fn timeout<'de, D: Deserializer<'de>, T: From<Duration>>(deserializer: D) -> Result<T, D::Error> {
    match duration(deserializer)? {
        Duration::ZERO => Err(D::Error::custom("a time limit must be above zero, such as \"90s\"")),
        limit => Ok(limit.into()),
    }
}

/// Bytes above zero, or text such as `"24GiB"`.
pub fn size<'de, D: Deserializer<'de>, T: From<u64>>(deserializer: D) -> Result<T, D::Error> {
    let text = scalar(deserializer)?;
    let size = text.parse::<ByteSize>().ok().filter(|size| size.0 > 0);
    size.map(|size| size.0.into())
        .ok_or_else(|| D::Error::custom(format!("{text:?} is not a size above zero, such as \"24GiB\"")))
}

/// A [`size`], or `0` for none.
pub fn size_or_zero<'de, D: Deserializer<'de>, T: From<u64>>(deserializer: D) -> Result<T, D::Error> {
    let text = scalar(deserializer)?;
    let size = text.parse::<ByteSize>().map(|size| size.0.into());
    size.map_err(|_| D::Error::custom(format!("{text:?} is not a size such as \"24GiB\", or 0 for none")))
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let parsed = seconds.or_else(|| humantime::parse_duration(text).ok());
    parsed
        .map(|duration| duration.min(MAX_DURATION))
        .ok_or_else(|| format!("{text:?} is not a time such as \"90s\", \"10m\" or \"2h\""))
}

/// A string or a number, as text.
pub fn scalar<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::String(text) => text.trim().to_owned(),
        other => other.to_string(),
    })
}

/// Parameters, such as `8.2B`.
pub fn show_count(count: u64) -> String {
    match count as f64 {
        count @ 1e9.. => format!("{:.1}B", count / 1e9),
        count @ 1e6.. => format!("{:.0}M", count / 1e6),
        count => format!("{:.0}K", count / 1e3),
    }
}

pub fn show_size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string().replace(".0 ", " ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn times_are_seconds_or_text() {
        for (time, seconds) in [(json!(90), 90.0), (json!(0.5), 0.5), (json!("2m"), 120.0), (json!("7"), 7.0)]
        {
            assert_eq!(timeout::<_, Duration>(time).unwrap(), Duration::from_secs_f64(seconds));
        }
        for time in [json!(0), json!(-1), json!("soon"), json!(1e30), json!(true)] {
            let error = timeout::<_, Duration>(time).unwrap_err();
            assert!(error.to_string().contains("such as \"90s\""), "{error}");
        }
    }

    #[test]
    fn sizes_are_bytes_or_text() {
        for (text, bytes) in [(json!(512), 512), (json!("2 KiB"), 2048), (json!("1.5GB"), 1_500_000_000)] {
            assert_eq!(size::<_, u64>(text).unwrap(), bytes);
        }
        for text in [json!(0), json!(-1), json!("lots")] {
            assert!(size::<_, u64>(text).unwrap_err().to_string().contains("\"24GiB\""));
        }
    }
}
