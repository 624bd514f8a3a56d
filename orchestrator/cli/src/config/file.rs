//! Reading TOML as editors save it, with errors that point at a line.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use toml::de::DeTable;

use super::explain::explain;

const MAX_BYTES: u64 = 4 << 20;

/// Takes UTF-8 or UTF-16, with or without a byte-order mark, and any line ending.
pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 4 MiB"));
    }
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    let text =
        text.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it is not text in UTF-8 or UTF-16"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The line itself is never quoted, since it may hold a key.
pub fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let offset = error.span().map(|span| span.start);
        let line = offset.and_then(|offset| text.lines().nth(line_of(text, offset) - 1)).unwrap_or_default();
        anyhow!("{}: {}", place(text, path, offset), explain(error.message().trim(), line))
    })
}

/// The file and line of a key, or of as much of its table as is written.
pub fn locate(text: &str, path: &Path, keys: &[&str]) -> String {
    let document = DeTable::parse(text).ok();
    let (mut table, mut offset) = (document.as_ref().map(|document| document.get_ref()), None);
    for key in keys {
        let Some((name, value)) = table.and_then(|table| table.get_key_value(*key)) else { break };
        (table, offset) = (value.get_ref().as_table(), Some(name.span().start));
    }
    place(text, path, offset)
}

fn place(text: &str, path: &Path, offset: Option<usize>) -> String {
    let line = offset.map(|offset| format!(", line {}", line_of(text, offset))).unwrap_or_default();
    format!("{}{line}", path.display())
}

fn line_of(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}
