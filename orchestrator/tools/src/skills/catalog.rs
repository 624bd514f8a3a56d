//! The texts about skills that the model reads.

use std::path::PathBuf;

use drover_agent::SkillCard;
use serde_json::json;

use crate::output::{NOTE_BYTES, head};

const OPENING: &str = "<available_skills>\n";
const CLOSING: &str = "</available_skills>";
/// Descriptions are shortened through these lengths until the catalog fits. The first is the format's limit.
const DESCRIPTION_CHARS: [usize; 5] = [1024, 400, 160, 60, 0];
const MAX_LISTED_RESOURCES: usize = 50;

/// The system prompt's list of skills, in at most `budget` bytes.
pub fn catalog(cards: &[SkillCard], budget: usize) -> String {
    let room = budget.saturating_sub(OPENING.len() + CLOSING.len());
    for chars in DESCRIPTION_CHARS {
        let note =
            if chars < DESCRIPTION_CHARS[0] { "list_skills gives the full descriptions.\n" } else { "" };
        let (lines, count) =
            fill(cards.iter().map(|card| entry(card, chars)), room.saturating_sub(note.len()));
        if count == cards.len() {
            return format!("{OPENING}{lines}{note}{CLOSING}");
        }
    }
    let (lines, count) = fill(cards.iter().map(|card| entry(card, 0)), room.saturating_sub(NOTE_BYTES));
    let more = cards.len() - count;
    format!("{OPENING}{lines}{more} more skills are not shown. Search them all with list_skills.\n{CLOSING}")
}

fn entry(card: &SkillCard, chars: usize) -> String {
    let name = escape(&card.name);
    match chars {
        0 => format!("<skill><name>{name}</name></skill>\n"),
        _ => {
            let description = card.description.split_whitespace().collect::<Vec<_>>().join(" ");
            let description = escape(&shorten(&description, chars));
            format!("<skill><name>{name}</name><description>{description}</description></skill>\n")
        }
    }
}

/// The result of `list_skills`: a JSON list, then a note if some skills did not fit.
pub fn listing(cards: &[SkillCard], query: &str, offset: usize, limit: usize) -> String {
    let query = query.to_lowercase();
    let matches = |card: &&SkillCard| {
        let text = format!("{} {}", card.name, card.description).to_lowercase();
        query.split_whitespace().all(|word| text.contains(word))
    };
    let cards: Vec<_> = cards.iter().filter(matches).skip(offset).collect();
    let row = |card: &&SkillCard| {
        // Even the longest description leaves room for its row, so paging always moves on.
        let description = shorten(&card.description, limit / 16);
        format!("{},\n", json!({"name": card.name, "description": description, "location": card.location}))
    };
    let (rows, count) = fill(cards.iter().map(row), limit.saturating_sub(NOTE_BYTES));
    let list = format!("[{}]", rows.trim_end_matches(",\n"));
    match cards.len() - count {
        0 => list,
        more => {
            format!("{list}\n[{more} more: give a query, or go on with offset {}]", offset + count.max(1))
        }
    }
}

/// What `load_skill` shows.
pub struct Content {
    pub body: String,
    pub directory: Option<PathBuf>,
    pub resources: Vec<String>,
}

impl Content {
    pub fn render(&self, name: &str, limit: usize) -> String {
        let opening = format!("<skill_content name=\"{}\">\n", escape(name).replace('"', "&quot;"));
        let mut closing = String::from("\n");
        if let Some(directory) = &self.directory {
            closing += &format!("\nSkill directory: {}\n", directory.display());
        }
        if !self.resources.is_empty() {
            let files = self.resources.iter().map(|path| format!("<file>{}</file>\n", escape(path)));
            let (mut files, count) = fill(files.take(MAX_LISTED_RESOURCES), limit / 4);
            if let more @ 1.. = self.resources.len() - count {
                files += &format!("<!-- {more} more files are not listed, but can be read -->\n");
            }
            closing += &format!("<skill_resources>\n{files}</skill_resources>\n");
        }
        closing += "</skill_content>";

        let room = limit.saturating_sub(opening.len() + closing.len());
        if self.body.len() <= room {
            return format!("{opening}{}{closing}", self.body);
        }
        let (body, size) = (head(&self.body, room.saturating_sub(NOTE_BYTES)), self.body.len());
        let shown = body.len();
        format!(
            "{opening}{body}\n[truncated: {shown} of {size} bytes shown; the rest is in SKILL.md]{closing}"
        )
    }
}

/// One page of a resource. `bytes` start at `offset`, and run to the end or past `limit`.
pub fn page(bytes: &[u8], offset: usize, size: usize, limit: usize) -> Result<String, String> {
    if bytes.contains(&0) {
        return Err(format!("The file is binary ({size} bytes), so it cannot be shown as text"));
    }
    let whole = String::from_utf8_lossy(bytes);
    if whole.len() <= limit && offset + bytes.len() >= size {
        return Ok(whole.into_owned());
    }
    // Count the file's bytes, which differ from the text's where it is not valid UTF-8.
    let (mut text, mut end) = (String::new(), offset);
    let room = limit.saturating_sub(NOTE_BYTES);
    for chunk in bytes.utf8_chunks() {
        let valid = head(chunk.valid(), room.saturating_sub(text.len()));
        text += valid;
        end += valid.len();
        if valid.len() < chunk.valid().len() || text.len() >= room {
            break;
        }
        text.push(char::REPLACEMENT_CHARACTER);
        end += chunk.invalid().len();
    }
    Ok(format!("{text}\n[truncated: the file has {size} bytes; go on with offset {end}]"))
}

/// Joins as many lines as fit in `room` bytes, and counts them.
fn fill(lines: impl Iterator<Item = String>, room: usize) -> (String, usize) {
    let (mut text, mut count) = (String::new(), 0);
    for line in lines {
        if text.len() + line.len() > room {
            break;
        }
        text += &line;
        count += 1;
    }
    (text, count)
}

fn shorten(text: &str, chars: usize) -> String {
    text.char_indices().nth(chars).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
