//! Reads a `SKILL.md`: YAML between `---` lines, then Markdown. Real files bend the format, so this does too.

use serde::Deserialize;
use serde_saphyr::DuplicateKeyPolicy;

const MAX_NAME_CHARS: usize = 200;
const MAX_YAML_BYTES: usize = 256 << 10;
const KEYS: [&str; 3] = ["name", "description", "disable-model-invocation"];

#[derive(Debug, PartialEq)]
pub struct Manifest {
    pub name: Option<String>,
    pub description: String,
    /// Whether the model must not see the skill.
    pub hidden: bool,
    pub body: String,
}

/// Scalars are kept as written, so `name: 007` is not the number seven.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    name: Option<String>,
    description: Option<String>,
    #[serde(rename = "disable-model-invocation")]
    hidden: Option<String>,
}

pub fn parse(bytes: &[u8]) -> Result<Manifest, String> {
    let text = decode(bytes).replace("\r\n", "\n").replace('\r', "\n");
    let (yaml, body) = split(&text)?;
    if yaml.len() > MAX_YAML_BYTES {
        return Err(format!("its frontmatter is over {} KiB", MAX_YAML_BYTES >> 10));
    }
    let yaml = &without_controls(yaml);
    let fields = match from_yaml(yaml) {
        Ok(fields) if fields.description.is_some() => fields,
        strict => match (from_yaml(&repair(yaml)), strict) {
            (Ok(fields), _) if fields.description.is_some() => fields,
            (_, strict) => strict.map_err(|error| format!("its frontmatter is not valid YAML: {error}"))?,
        },
    };
    let present =
        |text: Option<String>| text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
    let description = present(fields.description)
        .ok_or("it has no description; add `description: ...` to its frontmatter")?;
    let name = present(fields.name).map(|name| name.split_whitespace().collect::<Vec<_>>().join(" "));
    if name.as_ref().is_some_and(|name| name.chars().count() > MAX_NAME_CHARS) {
        return Err(format!("its name is over {MAX_NAME_CHARS} characters; shorten it"));
    }
    let is_true = |text: String| ["true", "yes", "on", "1"].contains(&text.to_lowercase().as_str());
    let body = body.trim_start_matches('\n').trim_end().to_owned();
    Ok(Manifest { name, description, hidden: present(fields.hidden).is_some_and(is_true), body })
}

/// UTF-8, or what Windows editors save: UTF-16 with a byte-order mark, or Windows-1252.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => {
            let mut text = String::with_capacity(bytes.len());
            for chunk in bytes.utf8_chunks() {
                text.push_str(chunk.valid());
                text.extend(chunk.invalid().iter().copied().map(windows_1252));
            }
            text
        }
    }
}

/// Latin-1, except for the 32 bytes from 0x80.
fn windows_1252(byte: u8) -> char {
    let special =
        usize::from(byte).checked_sub(0x80).and_then(|at| "€�‚ƒ„…†‡ˆ‰Š‹Œ�Ž��‘’“”•–—˜™š›œ�žŸ".chars().nth(at));
    special.unwrap_or(char::from(byte))
}

/// The YAML keeps its opening line break, so that errors give the file's own line numbers.
fn split(text: &str) -> Result<(&str, &str), String> {
    let text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let is_fence =
        |line: &str| line.trim_end().len() >= 3 && line.trim_end().bytes().all(|byte| byte == b'-');
    let opening = text.lines().next().filter(|line| is_fence(line));
    let opening =
        opening.ok_or("it has no frontmatter; start it with `---`, `description: ...` and `---`")?;
    let rest = &text[opening.len()..];
    let mut end = 0;
    for line in rest.split_inclusive('\n') {
        if is_fence(line) || line.trim_end() == "..." {
            return Ok((&rest[..end], &rest[end + line.len()..]));
        }
        end += line.len();
    }
    Err("its frontmatter never ends; add a `---` line after it".into())
}

/// YAML forbids control characters, which text pasted from a terminal brings along as colour codes.
fn without_controls(text: &str) -> String {
    let mut pieces = text.split("\x1b[");
    let first = pieces.next();
    let rest = pieces.map(|piece| piece.split_once(char::is_alphabetic).map_or(piece, |(_, rest)| rest));
    first
        .into_iter()
        .chain(rest)
        .flat_map(str::chars)
        .filter(|&c| !c.is_control() || "\t\n".contains(c))
        .collect()
}

fn from_yaml(yaml: &str) -> Result<Fields, serde_saphyr::Error> {
    let options =
        serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins, with_snippet: false };
    serde_saphyr::from_str_with_options::<Option<Fields>>(yaml, options).map(Option::unwrap_or_default)
}

/// Keeps only the keys that matter, and quotes values that people wrote as prose, colons and all.
fn repair(yaml: &str) -> String {
    let mut entries: Vec<(String, String)> = Vec::new();
    for line in yaml.lines().filter(|line| !line.starts_with('#')) {
        let key_like = |key: &str| key.trim_end().chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
        match (line.split_once(':').filter(|(key, _)| key_like(key)), entries.last_mut()) {
            (Some((key, value)), _) => entries.push((key.trim_end().to_lowercase(), value.trim().to_owned())),
            (None, Some((_, value))) => *value += &format!("\n{}", line.replace(['\t', '\u{a0}'], "  ")),
            (None, None) => {}
        }
    }
    let mut repaired = String::new();
    for (key, value) in entries.iter().filter(|(key, _)| KEYS.contains(&key.as_str())) {
        let as_written = format!("{key}: {value}\n");
        // An opening bracket or quote that is never closed is broken YAML, not prose.
        let unclosed = [('[', ']'), ('{', '}'), ('"', '"')]
            .iter()
            .any(|&(open, close)| value.strip_prefix(open).is_some_and(|rest| !rest.contains(close)));
        if unclosed || from_yaml(&as_written).is_ok() {
            repaired += &as_written;
        } else {
            let prose = value.split_whitespace().collect::<Vec<_>>().join(" ");
            repaired += &format!("{key}: {}\n", serde_json::Value::from(prose));
        }
    }
    repaired
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PLAIN: &str = "---\nname: café\ndescription: It’s useful.\n---\n\n# Title\n\n---\nMore\n";

    #[test]
    fn every_way_of_saving_reads_alike() {
        let utf16 =
            |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{PLAIN}").encode_utf16().flat_map(unit).collect();
        let files: [Vec<u8>; 8] = [
            PLAIN.into(),
            format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")).into(),
            PLAIN.replace('\n', "\r").into(),
            format!("\n\n{}", PLAIN.replacen("---", "--- \t", 2)).into(),
            PLAIN.replace("description: ", "Description:").into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
            PLAIN.chars().map(|c| if c == '’' { 0x92 } else { c as u8 }).collect(),
        ];
        for file in files {
            let Manifest { name, description, body, .. } = parse(&file).unwrap();
            assert_eq!(
                [&name.unwrap(), &description, &body],
                ["café", "It’s useful.", "# Title\n\n---\nMore"]
            );
        }
    }

    #[test]
    fn descriptions() {
        for (yaml, expected) in [
            ("description: >-\n  One\n  two", "One two"),
            ("description: |\n  One\n  ---\n  two", "One\n---\ntwo"),
            ("description: a < b & c > d", "a < b & c > d"),
            ("description: 'It''s: fine' # note", "It's: fine"),
            ("description: Use when: asked", "Use when: asked"),
            ("description: Use when:\n  asked: twice\nlicense: MIT", "Use when: asked: twice"),
            ("description: \"Quoted\" and more", "\"Quoted\" and more"),
            ("description: [beta] Sorts", "[beta] Sorts"),
            ("description: `sort` wrapper", "`sort` wrapper"),
            ("description: 1.10", "1.10"),
            ("description: \x1b[1;31mRed\x1b[0m\0", "Red"),
            ("description:\u{a0}Pasted", "Pasted"),
            ("description: Old\ndescription: New", "New"),
            ("description: Fine\nargument-hint: [a] [b]\nmetadata:\n\tname: other", "Fine"),
            ("metadata:\n  description: inner\ndescription: Outer", "Outer"),
        ] {
            let manifest = parse(format!("---\n{yaml}\n---\n").as_bytes());
            assert_eq!(manifest.map(|it| (it.name, it.description)), Ok((None, expected.into())), "{yaml}");
        }
    }

    #[test]
    fn names_are_kept_as_written_and_the_hiding_flag_is_read() {
        for (flag, hidden) in
            [("true", true), ("\"True\"", true), ("yes", true), ("false", false), ("", false)]
        {
            let file = format!("---\nname: 007\ndescription: d\ndisable-model-invocation: {flag}\n---");
            let manifest = parse(file.as_bytes()).unwrap();
            assert_eq!((manifest.name.as_deref(), manifest.hidden), (Some("007"), hidden));
        }
    }

    #[test]
    fn hopeless_files_say_why() {
        for (file, reason) in [
            ("", "no frontmatter"),
            ("# Title\n---\ndescription: d\n---", "no frontmatter"),
            ("---\ndescription: d\n", "never ends"),
            ("---\n---\nBody", "no description"),
            ("---\nname: a\ndescription: ' '\n---", "no description"),
            ("---\nname: a\ndescription:\n---", "no description"),
            ("---\n{{{ ]\n---", "not valid YAML"),
            ("---\nname: a\ndescription: [unclosed\n---", "not valid YAML"),
        ] {
            let error = parse(file.as_bytes()).unwrap_err();
            assert!(error.contains(reason), "{file}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_description_survives_any_junk_after_it(junk in "([a-c]{1,2}: [ -~é]{0,12}\n){0,4}") {
            let manifest = parse(format!("---\ndescription: Sorts: files\n{junk}---\nBody").as_bytes()).unwrap();
            prop_assert_eq!((manifest.description.as_str(), manifest.body.as_str()), ("Sorts: files", "Body"));
        }

        #[test]
        fn no_frontmatter_panics(yaml in "(description|name|[-:\n\r\t \"'\\[{&*!|>#é]){0,24}") {
            let manifest = parse(format!("---\n{yaml}\n---\n").as_bytes());
            prop_assert!(manifest.ok().is_none_or(|manifest| !manifest.description.is_empty()));
        }
    }
}
