//! `python` and `terminal`.

use std::sync::Arc;

use async_trait::async_trait;
use drover_agent::{LiveOutput, Tool, ToolResult};
use drover_chat::{Arguments, ToolSpec};
use drover_sandbox::{Command, Exit, Sandbox};
use serde_json::json;

use crate::{arguments, output};

/// Under the 128 KiB that Linux allows one argument.
pub const MAX_ARGUMENT_BYTES: usize = 120 << 10;
/// Given only a file, these wait for keys until the call times out.
const EDITORS: [&str; 5] = ["vi", "vim", "nvim", "nano", "emacs"];

/// `packages` names those that are installed, if that is known.
pub fn python(sandbox: Arc<dyn Sandbox>, packages: Option<&str>, limit: usize) -> Arc<dyn Tool> {
    let packages = match packages {
        None => String::new(),
        Some("") => " Use only the standard library.".into(),
        Some(names) => format!(" Installed: {names}."),
    };
    let description = format!(
        "Run a Python 3 program in the work folder. Returns what it prints, and the value of a last expression. \
         Files last between calls; variables do not.{packages}"
    );
    let spec = spec("python", &description, "code", "The whole program.");
    Arc::new(Interpreter { spec, argument: "code", command: python_command, sandbox, limit })
}

pub fn terminal(sandbox: Arc<dyn Sandbox>, limit: usize) -> Arc<dyn Tool> {
    let description = "Run a bash command in the work folder and return its output. Each call starts a new \
                       shell with no input, and background processes end with the call.";
    let spec = spec("terminal", description, "command", "The command line.");
    Arc::new(Interpreter { spec, argument: "command", command: shell_command, sandbox, limit })
}

fn python_command(code: &str) -> Result<Command, String> {
    let args = vec!["-c".into(), include_str!("runner.py").into()];
    Ok(Command { program: "python3".into(), args, stdin: code.into(), read: Vec::new() })
}

fn shell_command(line: &str) -> Result<Command, String> {
    if let [editor, file] = line.split_whitespace().take(3).collect::<Vec<_>>()[..]
        && EDITORS.contains(&editor)
        && !file.starts_with('-')
    {
        return Err(format!("{editor} needs a keyboard. Use read_file or edit_file instead."));
    }
    let fits = line.len() <= MAX_ARGUMENT_BYTES && !line.contains('\0');
    let (script, stdin) = if fits { (line, "") } else { (r#"eval "$(cat)""#, line) };
    let args = ["-c", "--", script, "bash"].map(String::from).into();
    Ok(Command { program: "bash".into(), args, stdin: stdin.into(), read: Vec::new() })
}

fn spec(name: &str, description: &str, argument: &str, about: &str) -> ToolSpec {
    let properties = json!({argument: {"type": "string", "description": about}});
    ToolSpec::new(
        name,
        description,
        json!({"type": "object", "properties": properties, "required": [argument]}),
    )
}

struct Interpreter {
    spec: ToolSpec,
    argument: &'static str,
    command: fn(&str) -> Result<Command, String>,
    sandbox: Arc<dyn Sandbox>,
    limit: usize,
}

#[async_trait]
impl Tool for Interpreter {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: Arguments, live: LiveOutput) -> ToolResult {
        let outcome = async {
            let command = (self.command)(arguments::text(&arguments, self.argument)?)?;
            match output::run(&*self.sandbox, command, &live, self.limit).await? {
                (text, Exit::Code(0)) if text.is_empty() => Ok("(no output)".into()),
                (text, Exit::Code(0)) => Ok(text),
                (text, exit) => Err(output::with_status(&text, exit)),
            }
        };
        arguments::result(outcome.await)
    }
}
