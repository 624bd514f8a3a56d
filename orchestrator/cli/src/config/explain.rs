//! Turns the parser's complaint about a line into a cause and a remedy.

use super::Config;

/// Below this, a suggestion misleads more often than it helps.
const MIN_LIKENESS: f64 = 0.8;
const TABLES: [&str; 9] = [
    "",
    "[server]",
    "[models.NAME]",
    "[models.NAME.defaults]",
    "[fleet]",
    "[tools]",
    "[skills]",
    "[mcp.NAME]",
    "[providers.NAME]",
];
/// Keys that other servers have.
const HABITS: [(&str, &str); 3] = [
    ("port", "write `http = \"HOST:PORT\"` under [server]"),
    ("host", "write `http = \"HOST:PORT\"` under [server]"),
    ("log_level", "set DROVER_LOG in the environment"),
];
const PLAIN_TYPES: [(&str, &str); 7] = [
    ("a sequence", "a list in [brackets]"),
    ("path string", "one path in \"quotes\""),
    ("usize", "a whole number"),
    ("u64", "a whole number"),
    ("u32", "a whole number"),
    ("f32", "a number"),
    ("f64", "a number"),
];

pub fn explain(message: &str, line: &str) -> String {
    for (prefix, kind) in [("unknown field `", "key"), ("unknown variant `", "value")] {
        if let Some((given, expected)) =
            message.strip_prefix(prefix).and_then(|it| it.split_once("`, expected"))
        {
            let known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
            let remedy = (kind == "key").then(|| misplaced(given, line)).flatten();
            return format!(
                "unknown {kind} `{given}`\nhint: {}",
                remedy.unwrap_or_else(|| suggest(given, &known))
            );
        }
    }
    if let Some(key) = message.strip_prefix("missing field ") {
        return format!("this table lacks {key}\nhint: add it; docs/config.md has an example");
    }
    let lower = line.to_lowercase();
    let may_be_secret = ["key", "token =", "secret", "password", "env", "header", "bearer"]
        .iter()
        .any(|word| lower.contains(word));
    let message = match message.split_once(", expected ") {
        Some((found, expected)) => {
            let plain = PLAIN_TYPES.iter().find(|(name, _)| *name == expected).map_or(expected, |it| it.1);
            format!("{}, expected {plain}", if may_be_secret { "wrong type of value" } else { found })
        }
        None => message.to_owned(),
    };
    format!("{message}\nhint: {}", remedy(&message, line))
}

fn misplaced(key: &str, line: &str) -> Option<String> {
    if line.trim_start().starts_with('[') {
        let is_in_name = key.starts_with(|first: char| first.is_ascii_digit());
        return is_in_name.then(|| "put a name with a dot in quotes, as in [models.\"qwen2.5\"]".into());
    }
    if let Some((_, remedy)) = HABITS.iter().find(|(habit, _)| *habit == key) {
        return Some((*remedy).into());
    }
    if !key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') {
        return None;
    }
    // Asking the parser keeps this true as keys are added.
    let takes_key = |header: &&str| {
        let error = toml::from_str::<Config>(&format!("{header}\n{key:?} = 0")).err();
        error.is_none_or(|error| !error.message().starts_with("unknown field"))
    };
    let headers: Vec<&str> = TABLES.into_iter().filter(takes_key).collect();
    match headers[..] {
        [] => None,
        ["", ..] => Some("it belongs above the first [table]".into()),
        _ => Some(format!("it belongs under {}", headers.join(" or "))),
    }
}

fn suggest(given: &str, known: &[&str]) -> String {
    let likeness = |name: &str| strsim::jaro_winkler(&given.to_lowercase(), name);
    let nearest = known.iter().max_by(|left, right| likeness(left).total_cmp(&likeness(right)));
    match nearest.filter(|name| likeness(name) >= MIN_LIKENESS) {
        Some(name) => format!("did you mean `{name}`? Here it can be {}", known.join(", ")),
        None => format!("here it can be {}", known.join(", ")),
    }
}

fn remedy(message: &str, line: &str) -> &'static str {
    let value = line.split_once('=').map_or("", |(_, value)| value.trim());
    if line.contains(['“', '”', '‘', '’']) {
        "write straight quotes (\") in place of the curly ones"
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{feff}']) {
        "the line holds an invisible character; type it again"
    } else if line.trim_start().starts_with("```") {
        "remove the ``` lines, which belong to Markdown"
    } else if ["True", "False", "yes", "no", "on", "off"].contains(&value) {
        "write `true` or `false`, in lower case"
    } else if message.ends_with(" number") || message.ends_with("a boolean") {
        "write a number, `true` or `false` without quotes; a count cannot be negative"
    } else if line.contains('\\') {
        "a backslash starts an escape; put such text in 'single quotes'"
    } else {
        "text goes in \"quotes\", and only lists in [brackets]; docs/config.md shows every key"
    }
}
