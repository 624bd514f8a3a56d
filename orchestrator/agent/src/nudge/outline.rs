//! Reduces a turn to the sentences that the model says in its own voice.

use std::sync::LazyLock;

use regex::Regex;

/// Only this much of a turn's end is read.
const MAX_BYTES: usize = 16 << 10;
/// Stands for a quotation or inline code, whose words are not the model's own.
const MENTION: &str = "§";

#[derive(Debug, PartialEq)]
pub(super) enum Part {
    /// In lower case, with its closing punctuation.
    Sentence(String),
    List(Vec<String>),
    Code,
    /// A table, a block quotation or JSON.
    Material,
}

pub(super) fn outline(turn: &str) -> Vec<Part> {
    static ITEM: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:[-*+•] |[0-9]{1,2}(?:[.)] |[、．]))\s*|^・"));
    let text = spoken(turn);
    let (skipped, text) = text.split_at(text.floor_char_boundary(text.len().saturating_sub(MAX_BYTES)));
    let mut in_code = skipped.lines().filter(|line| is_fence(line)).count() % 2 == 1;
    let mut parts = Vec::new();
    for raw in text.lines() {
        let line = raw.trim();
        if is_fence(line) {
            in_code = !in_code;
            parts.extend(in_code.then_some(Part::Code));
        } else if in_code || !line.contains(|c: char| c.is_alphanumeric()) {
            continue;
        } else if line.starts_with(['>', '|', '{', '[']) {
            parts.push(Part::Material);
        } else if let Some(marker) = ITEM.find(line) {
            let item = plain(&line[marker.end()..]);
            match parts.last_mut() {
                Some(Part::List(items)) => items.push(item),
                _ => parts.push(Part::List(vec![item])),
            }
        } else if !(raw.starts_with("  ") && matches!(parts.last(), Some(Part::List(_)))) {
            parts.extend(sentences(&plain(line)));
        }
    }
    parts
}

/// What follows a think block, or the block itself when nothing does.
fn spoken(turn: &str) -> &str {
    let (thought, said) = turn.rsplit_once("</think>").unwrap_or(("", turn));
    let text = if said.trim().is_empty() { thought } else { said };
    text.trim().trim_start_matches("<think>")
}

fn is_fence(line: &str) -> bool {
    let line = line.trim_start();
    (line.starts_with("```") && line.matches("```").count() == 1) || line.starts_with("~~~")
}

/// Lower case, one form of each punctuation mark, and no markup, quotations or links.
fn plain(line: &str) -> String {
    static MENTIONS: LazyLock<Regex> = LazyLock::new(|| {
        let quoted = r#"`+[^`]*`+|"[^"]*"|“[^”]*”|„[^“”]*[“”]|«[^»]*»|»[^«]*«|「[^」]*」|『[^』]*』"#;
        pattern(&format!(r"{quoted}|\B['‘]\b.*?['’]\B|https?://[!-~]*[0-9A-Za-z/]"))
    });
    let line = MENTIONS.replace_all(line, MENTION).to_lowercase().replace('…', "...").replace('。', ". ");
    let mut plain = String::with_capacity(line.len());
    for c in line.chars() {
        match c {
            '’' | 'ʼ' => plain.push('\''),
            '，' | '、' => plain.push(','),
            '：' => plain.push_str(": "),
            '？' => plain.push_str("? "),
            '！' => plain.push_str("! "),
            '；' => plain.push_str("; "),
            '—' | '–' => plain.push_str(", "),
            '*' | '#' | '¡' => {}
            _ => plain.push(c),
        }
    }
    plain.split_whitespace().collect::<Vec<_>>().join(" ").replace(" ,", ",").replace(" ...", "...")
}

/// A colon ends a sentence too, because what follows it is what was announced.
fn sentences(line: &str) -> impl Iterator<Item = Part> {
    let mut sentences = vec![String::new()];
    let mut depth = 0usize;
    for word in line.split(' ') {
        depth = (depth + word.matches('(').count()).saturating_sub(word.matches(')').count());
        if let Some(sentence) = sentences.last_mut() {
            sentence.extend([word, " "]);
        }
        let abbreviation = ["e.g.", "i.e.", "vs.", "z.b.", "mr.", "ms.", "dr.", "st."].contains(&word);
        if word.ends_with(['.', '!', '?', ':', ';']) && !abbreviation && depth == 0 {
            sentences.push(String::new());
        }
    }
    sentences.into_iter().filter_map(|sentence| {
        if !sentence.contains(char::is_alphanumeric) {
            return sentence.contains(MENTION).then_some(Part::Code);
        }
        let wordless = |c: char| !c.is_alphanumeric() && !MENTION.contains(c) && c != '¿';
        Some(Part::Sentence(sentence.trim_start_matches(wordless).trim_end().into()))
    })
}

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a fixed pattern")
}
