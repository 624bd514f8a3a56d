//! Opening and reading files that may be anything.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use crate::{FileError, Problem};

/// The largest tokenizers and indexes have a few tens of megabytes.
const MAX_TEXT_BYTES: u64 = 128 << 20;

const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// Opens a regular file, and gives its length.
pub(crate) fn open(path: &Path) -> Result<(File, u64), FileError> {
    let failed = |error| FileError::io(path, &error);
    let metadata = fs::metadata(path).map_err(failed)?;
    // Opening a pipe would wait for ever.
    if !metadata.is_file() {
        return Err(Problem::NotAModel("it is not a regular file".into()).at(path));
    }
    if start(path)?.starts_with(LFS_POINTER) {
        return Err(Problem::LfsPointer.at(path));
    }
    Ok((File::open(path).map_err(failed)?, metadata.len()))
}

/// Enough of a regular file to tell what it is.
pub(crate) fn start(path: &Path) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(64).read_to_end(&mut bytes))
        .map_err(|error| FileError::io(path, &error))?;
    Ok(bytes)
}

/// A text file's contents, or `None` if there is no such file.
pub(crate) fn text(path: &Path) -> Result<Option<String>, FileError> {
    let (file, length) = match open(path) {
        Err(error) if error.is_missing() => return Ok(None),
        opened => opened?,
    };
    check_length(path, length)?;
    let mut bytes = Vec::new();
    file.take(length).read_to_end(&mut bytes).map_err(|error| FileError::io(path, &error))?;
    let text = String::from_utf8(bytes).map_err(|_| Problem::BadConfig("it is not UTF-8".into()).at(path))?;
    Ok(Some(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text)))
}

/// For a file that will be read whole.
pub(crate) fn check_length(path: &Path, length: u64) -> Result<(), FileError> {
    if length > MAX_TEXT_BYTES {
        let reason = format!("it has {length} bytes, and the limit is {MAX_TEXT_BYTES}");
        return Err(Problem::BadConfig(reason).at(path));
    }
    Ok(())
}

/// A file's JSON object, or `None` if there is no such file.
pub(crate) fn json(path: &Path) -> Result<Option<Value>, FileError> {
    text(path)?.map(|text| parse_object(&text).map_err(|problem| problem.at(path))).transpose()
}

/// Parses an object as Python writes it, where `Infinity` and `NaN` are numbers. They become null.
pub(crate) fn parse_object(text: &str) -> Result<Value, Problem> {
    let text = text.trim_start_matches('\u{feff}');
    let parsed = serde_json::from_str(text)
        .or_else(|error| serde_json::from_str(&without_infinities(text)).map_err(|_| error));
    match parsed {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err(Problem::BadConfig("it is not a JSON object".into())),
        Err(error) => Err(Problem::BadConfig(error.to_string())),
    }
}

fn without_infinities(mut text: &str) -> String {
    let (mut out, mut quoted, mut escaped) = (String::new(), false, false);
    while let Some(next) = text.chars().next() {
        if !quoted
            && let Some(rest) = ["-Infinity", "Infinity", "NaN"].iter().find_map(|w| text.strip_prefix(w))
        {
            out.push_str("null");
            text = rest;
            continue;
        }
        quoted ^= next == '"' && !escaped;
        escaped = next == '\\' && !escaped;
        out.push(next);
        text = &text[next.len_utf8()..];
    }
    out
}

/// The names in a folder, sorted, without hidden ones such as the `._` files that macOS leaves.
pub(crate) fn names(folder: &Path) -> Result<Vec<String>, FileError> {
    let entries = fs::read_dir(folder).map_err(|error| FileError::io(folder, &error))?;
    let mut names: Vec<String> = entries
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .filter(|name| !name.starts_with('.'))
        .collect();
    names.sort();
    Ok(names)
}
