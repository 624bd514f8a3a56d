//! `read_file`: some lines of a file in the work folder, or a folder's entries.

use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use drover_agent::{LiveOutput, Tool, ToolResult};
use drover_chat::{Arguments, ToolSpec};
use serde_json::{Value, json};

use super::listing;
use crate::arguments::{self, blocking};
use crate::folders::Workspace;
use crate::{beneath, output};

/// Of one file, which bounds the time of a call.
const MOST_SCANNED: u64 = 256 << 20;

/// `hidden` is what code may not read either. A result has at most `limit` bytes.
pub fn read_file(workspace: Arc<Workspace>, hidden: Vec<PathBuf>, limit: usize) -> Arc<dyn Tool> {
    let description = "Read a text file in the work folder, or list a folder.";
    let parameters = json!({
        "type": "object",
        "properties": {
            "path": {"type": "string", "description": "Relative to the work folder."},
            "start_line": {"type": "integer", "description": "Only for part of a long file. The first line is 1."},
            "end_line": {"type": "integer"},
        },
        "required": ["path"],
    });
    Arc::new(ReadFile { spec: ToolSpec::new("read_file", description, parameters), workspace, hidden, limit })
}

struct ReadFile {
    spec: ToolSpec,
    workspace: Arc<Workspace>,
    hidden: Vec<PathBuf>,
    limit: usize,
}

#[derive(Clone, Copy)]
struct Part {
    first: u64,
    last: u64,
    bytes: usize,
}

#[async_trait]
impl Tool for ReadFile {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn only_reads(&self) -> bool {
        true
    }

    fn yields_to_client(&self) -> bool {
        true
    }

    async fn call(&self, arguments: Arguments, _: LiveOutput) -> ToolResult {
        let outcome = async {
            let (work, hidden) = (self.workspace.paths().await?.work, self.hidden.clone());
            let line = |key| arguments.get(key).and_then(Value::as_u64).filter(|&line| line > 0);
            let (first, last) = (line("start_line").unwrap_or(1), line("end_line").unwrap_or(u64::MAX));
            if last < first {
                return Err("`end_line` comes before `start_line`; leave it out to read to the end".into());
            }
            let part = Part { first, last, bytes: self.limit.saturating_sub(output::NOTE_BYTES) };
            blocking(move || {
                let path = arguments::path(&arguments)?;
                read(&work, &hidden, path, part).map_err(|error| format!("Cannot read {path}: {error}"))
            })
            .await
        };
        arguments::result(outcome.await)
    }
}

fn read(work: &Path, hidden: &[PathBuf], path: &str, part: Part) -> io::Result<String> {
    let real = super::in_work_folder(work, path)?;
    // A scratch folder lies in the state folder, which is hidden.
    let hides = |hidden: PathBuf| real.starts_with(&hidden) && !work.starts_with(&hidden);
    if hidden.iter().filter_map(|path| path.canonicalize().ok()).any(hides) {
        return Err(io::Error::other("it is private to the server"));
    }
    if real.is_dir() {
        let names = listing::names(&real)?.join("\n");
        return if names.is_empty() { Ok("(empty folder)".into()) } else { lines(names.as_bytes(), part) };
    }
    let file = beneath::open_file(&real).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => missing(work, &real),
        _ => error,
    })?;
    let size = file.metadata()?.len();
    let mut text = BufReader::new(file.take(MOST_SCANNED));
    if text.fill_buf()?.contains(&0) {
        return Err(io::Error::other(format!(
            "it is not UTF-8 text; examine its {size} bytes with a program"
        )));
    }
    if text.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
        text.consume(3);
    }
    let huge = if size > MOST_SCANNED {
        format!("\n[only the start of its {size} bytes can be read here]")
    } else {
        String::new()
    };
    Ok(lines(text, part)? + &huge)
}

fn missing(work: &Path, real: &Path) -> io::Error {
    let folder = real.ancestors().find(|it| it.is_dir()).unwrap_or(work);
    let place = folder.strip_prefix(work).ok().filter(|it| !it.as_os_str().is_empty());
    let place = place.map_or("The work folder".into(), |it| format!("{}/", it.display()));
    let names = listing::names(folder).unwrap_or_default();
    let names = if names.is_empty() { "nothing".into() } else { listing::in_brief(&names) };
    io::Error::other(format!("it does not exist. {place} holds {names}"))
}

fn lines(mut source: impl BufRead, part: Part) -> io::Result<String> {
    let (mut text, mut line, mut number, mut last) = (String::new(), Vec::new(), 0, part.last);
    while !source.fill_buf()?.is_empty() {
        number += 1;
        if !(part.first..=last).contains(&number) {
            source.skip_until(b'\n')?;
            continue;
        }
        line.clear();
        source.by_ref().take(part.bytes as u64 + 1).read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            source.skip_until(b'\n')?;
        }
        let line = String::from_utf8_lossy(&line);
        if text.len() + line.len() <= part.bytes {
            text += &line;
        } else if text.is_empty() {
            (text, last) = (format!("{}\n[this line is cut]\n", output::head(&line, part.bytes)), number);
        } else {
            last = number - 1;
        }
    }
    let (first, last, gap) = (part.first, last.min(number), if text.ends_with('\n') { "" } else { "\n" });
    match number {
        0 => Ok("(empty file)".into()),
        _ if first > number => Err(io::Error::other(format!("it has only {number} lines"))),
        _ if last < number => Ok(format!(
            "{text}{gap}[lines {first} to {last} of {number}; go on with start_line {}]",
            last + 1
        )),
        _ => Ok(text),
    }
}
