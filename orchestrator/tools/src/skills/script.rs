//! Decides how a skill's script is run. Scripts are never made executable: a skill may be read-only.

use std::io::Read;
use std::path::Path;

use drover_sandbox::Command;
use serde_json::Value;

use super::folder::FolderSkill;
use crate::code::MAX_ARGUMENT_BYTES;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Checks the arguments, then the file. Blocks.
pub fn command(
    skill: &FolderSkill,
    script: &str,
    args: Option<&Value>,
    host_programs: bool,
) -> Result<Command, String> {
    let args = positional(args)
        .map_err(|problem| format!("Script '{script}' of skill '{}' {problem}", skill.name))?;
    let (real, file) = skill.open_script(script)?;
    let mut start = Vec::new();
    let read = file.take(MAX_ARGUMENT_BYTES as u64).read_to_end(&mut start);
    read.map_err(|error| format!("Cannot read '{script}': {error}"))?;
    let text = String::from_utf8_lossy(&start);
    let path = real.to_string_lossy().into_owned();

    let words =
        shebang(&text, host_programs).or_else(|| by_extension(Path::new(script)).or(by_extension(&real)));
    let mut words = match words {
        Some(words) => words,
        // A compiled program.
        None if host_programs && start.contains(&0) => Vec::new(),
        None => return Err(format!("Script '{script}' has no shebang line and no known extension")),
    };
    let is_shell = words.first().is_some_and(|program| SHELLS.contains(&base_name(program)));
    let from_windows =
        text.starts_with(BYTE_ORDER_MARK) || text.split('\n').next().is_some_and(|line| line.ends_with('\r'));
    if is_shell && from_windows && start.len() < MAX_ARGUMENT_BYTES && str::from_utf8(&start).is_ok() {
        // A shell would take each carriage return for part of a word.
        words.extend(["-c".into(), text.trim_start_matches(BYTE_ORDER_MARK).replace("\r\n", "\n")]);
    }
    let mut words = words.into_iter().chain([path]).chain(args);
    let program = words.next().unwrap_or_default();
    Ok(Command { program, args: words.collect(), stdin: Vec::new(), read: vec![skill.folder.clone()] })
}

fn positional(args: Option<&Value>) -> Result<Vec<String>, String> {
    const SHAPE: &str = "requires positional string arguments: pass `args` as an array of strings";
    let word = |value: &Value| match value {
        Value::String(text) if text.contains('\0') => Err("cannot take an argument with a NUL in it".into()),
        Value::String(text) if text.len() > MAX_ARGUMENT_BYTES => {
            Err(format!("cannot take an argument over {} KiB; pass a file", MAX_ARGUMENT_BYTES >> 10))
        }
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(SHAPE.to_owned()),
    };
    match args {
        None | Some(Value::Null) => Ok(Vec::new()),
        Some(Value::Array(values)) => values.iter().map(word).collect(),
        Some(_) => Err(SHAPE.into()),
    }
}

/// The interpreter and its options.
fn shebang(text: &str, host_programs: bool) -> Option<Vec<String>> {
    let line = text.trim_start_matches(BYTE_ORDER_MARK).strip_prefix("#!")?.lines().next()?;
    let mut words: Vec<_> = line.split_whitespace().collect();
    if base_name(words.first()?) == "env" {
        let rest: Vec<_> = words[1..].iter().copied().skip_while(|&word| word == "-S").collect();
        // Options and assignments need `env` itself.
        let plain = !rest.first()?.contains('=') && !rest.first()?.starts_with('-');
        words = if plain { rest } else { ["env"].into_iter().chain(rest).collect() };
    }
    let program = words.first_mut()?;
    // The author's path may not exist here.
    if !(host_programs && program.starts_with('/') && Path::new(program).exists()) {
        *program = base_name(program);
    }
    Some(words.into_iter().map(String::from).collect())
}

fn by_extension(script: &Path) -> Option<Vec<String>> {
    let program = match script.extension()?.to_str()?.to_lowercase().as_str() {
        "py" => "python3",
        "sh" | "bash" => "bash",
        "zsh" => "zsh",
        "js" | "mjs" | "cjs" | "ts" | "mts" => "node",
        "rb" => "ruby",
        "pl" => "perl",
        "php" => "php",
        "lua" => "lua",
        "r" => "Rscript",
        "ps1" => "pwsh",
        _ => return None,
    };
    Some(vec![program.into()])
}

fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}
