//! Terminals for text that is written bare, without JSON's quotes and escapes.

use serde_json::Value;

use super::{json, lark};

pub const DATE: &str = concat!(
    "[0-9]{4}-((0[13578]|1[02])-(0[1-9]|[12][0-9]|3[01])|(0[469]|11)-(0[1-9]|[12][0-9]|30)",
    "|02-(0[1-9]|1[0-9]|2[0-8]))|[0-9]{2}(0[48]|[2468][048]|[13579][26])-02-29|2000-02-29",
);
const TIME: &str =
    r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])";
const LABEL: &str = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?";
const OCTET: &str = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])";

/// Any text that contains none of `markers`.
pub fn without(markers: &[&str]) -> String {
    let markers: Vec<_> = markers.iter().map(|marker| regex::escape(marker)).collect();
    format!("/(?s:.*)/ & ~{}", lark::regex(&format!("(?s:.*)({})(?s:.*)", markers.join("|"))))
}

/// A string of this schema that contains none of `markers`. If `exact`, fails with what cannot be enforced.
pub fn string(schema: &Value, markers: &[&str], exact: bool) -> Result<String, String> {
    let mut parts = vec![without(markers)];
    let length = |keyword| schema.get(keyword).and_then(Value::as_u64);
    if let (shortest, longest) = (length("minLength"), length("maxLength"))
        && shortest.or(longest).is_some()
    {
        let longest = longest.map(|longest| longest.to_string()).unwrap_or_default();
        parts.push(format!("/(?s:.{{{},{longest}}})/", shortest.unwrap_or(0)));
    }
    for (keyword, to_regex) in [("pattern", pattern as fn(&str) -> Option<String>), ("format", format)] {
        let Some(value) = schema.get(keyword).and_then(Value::as_str) else { continue };
        match to_regex(value) {
            Some(regex) => parts.push(lark::regex(&regex)),
            None if exact => return Err(format!("the {keyword} {value:?}")),
            None => {}
        }
    }
    Ok(parts.join(" & "))
}

/// A schema's pattern may match anywhere unless anchored, whereas a terminal matches the whole.
fn pattern(pattern: &str) -> Option<String> {
    json::is_regular(pattern).then(|| {
        let branches = branches(pattern).into_iter().map(|branch| {
            let (before, branch) = branch.strip_prefix('^').map_or(("(?s:.*)", branch), |rest| ("", rest));
            let anchored =
                branch.strip_suffix('$').filter(|rest| !rest.ends_with('\\') || rest.ends_with("\\\\"));
            let (branch, after) = anchored.map_or((branch, "(?s:.*)"), |rest| (rest, ""));
            format!("{before}({}){after}", ascii_classes(branch))
        });
        branches.collect::<Vec<_>>().join("|")
    })
}

/// The pattern's outermost alternatives, each of which has its own anchors.
fn branches(pattern: &str) -> Vec<&str> {
    let (mut depth, mut in_class, mut escaped) = (0_usize, false, false);
    let divides = |next: char| {
        match next {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '[' | ']' => in_class = next == '[',
            '(' if !in_class => depth += 1,
            ')' if !in_class => depth = depth.saturating_sub(1),
            '|' => return !in_class && depth == 0,
            _ => {}
        }
        false
    };
    pattern.split(divides).collect()
}

/// In a schema, `\d` and `\w` are ASCII. In llguidance they cover Unicode.
fn ascii_classes(pattern: &str) -> String {
    let narrow = |part: &str| part.replace(r"\d", "[0-9]").replace(r"\w", "[0-9A-Za-z_]");
    pattern.split(r"\\").map(narrow).collect::<Vec<_>>().join(r"\\")
}

fn format(name: &str) -> Option<String> {
    Some(match name {
        "date" => DATE.into(),
        "time" => TIME.into(),
        "date-time" => format!("({DATE})T{TIME}"),
        "duration" => {
            let time = "T([0-9]+H([0-9]+M([0-9]+S)?)?|[0-9]+M([0-9]+S)?|[0-9]+S)";
            format!("P(([0-9]+Y([0-9]+M([0-9]+D)?)?|[0-9]+M([0-9]+D)?|[0-9]+D)({time})?|{time}|[0-9]+W)")
        }
        "uuid" => "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}".into(),
        "hostname" => format!(r"{LABEL}(\.{LABEL})*"),
        "email" => format!(r"[a-zA-Z0-9_%+-]+(\.[a-zA-Z0-9_%+-]+)*@{LABEL}(\.{LABEL})+"),
        "ipv4" => format!(r"{OCTET}(\.{OCTET}){{3}}"),
        "ipv6" => {
            let groups =
                |most: usize| format!("([0-9a-fA-F]{{1,4}}(:[0-9a-fA-F]{{1,4}}){{0,{}}})?", most - 1);
            let shortened = (1..7).map(|before| format!("|{}::{}", groups(before), groups(7 - before)));
            format!("[0-9a-fA-F]{{1,4}}(:[0-9a-fA-F]{{1,4}}){{7}}{}", shortened.collect::<String>())
        }
        "uri" => {
            let part = r"([a-zA-Z0-9._~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2})*";
            format!("[a-zA-Z][a-zA-Z0-9+.-]*:{part}(#{part})?")
        }
        _ => return None,
    })
}
