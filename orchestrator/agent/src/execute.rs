//! Runs one call of a server tool, within its time and output limits.

use std::sync::Arc;
use std::time::Duration;

use drover_chat::{Arguments, Event, ToolCall};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::output::Output;
use crate::{LiveOutput, Tool, ToolResult, text};

/// Of live output, and of a result. Tools have tighter limits of their own.
const MAX_OUTPUT_BYTES: usize = 1 << 20;
const LIVE_OUTPUT_CUT: &str = "\n[... live output cut at 1 MiB ...]\n";
/// How much of its output the model sees when a call runs out of time.
const TIMED_OUT_BYTES: usize = 4096;

/// The tool runs in a task of its own, so a client that stops reading delays neither it nor its time-out.
pub(crate) async fn execute(
    tool: Arc<dyn Tool>,
    call: &ToolCall,
    limit: Duration,
    output: &mut Output,
) -> ToolResult {
    let (log, mut written) = watch::channel(String::new());
    let task = AbortOnDropHandle::new(tokio::spawn(supervise(tool, call.arguments.clone(), limit, log)));
    let mut sent = 0;
    while written.changed().await.is_ok() {
        let text = written.borrow_and_update()[sent..].to_owned();
        sent += text.len();
        if !text.is_empty() {
            output.send(Event::ToolOutput { tool_call_id: call.id.clone(), text }).await;
        }
    }
    let result = task.await.unwrap_or_else(|error| {
        tracing::error!(tool = call.name, %error, "a tool failed");
        ToolResult::error("Error: the tool failed unexpectedly.")
    });
    ToolResult { text: text::cut(&result.text, MAX_OUTPUT_BYTES, "to 1 MiB"), ..result }
}

async fn supervise(
    tool: Arc<dyn Tool>,
    arguments: Arguments,
    limit: Duration,
    log: watch::Sender<String>,
) -> ToolResult {
    let (live, mut pieces) = LiveOutput::channel();
    let mut call = Box::pin(tokio::time::timeout(limit, tool.call(arguments, live)));
    let outcome = loop {
        tokio::select! {
            outcome = &mut call => break outcome,
            Some(piece) = pieces.recv() => append(&log, &piece),
        }
    };
    drop(call);
    pieces.close();
    while let Ok(piece) = pieces.try_recv() {
        append(&log, &piece);
    }
    outcome.unwrap_or_else(|_| {
        let mut text = format!("Error: timed out after {} seconds.", limit.as_secs_f64());
        let written = log.borrow();
        if !written.is_empty() {
            text += &format!(" Output so far:\n{}", text::cut(&written, TIMED_OUT_BYTES, "for length"));
        }
        ToolResult::error(text)
    })
}

fn append(log: &watch::Sender<String>, piece: &str) {
    log.send_if_modified(|log| {
        let Some(room) = MAX_OUTPUT_BYTES.checked_sub(log.len()) else { return false };
        log.push_str(&piece[..piece.floor_char_boundary(room)]);
        if piece.len() > room {
            log.push_str(LIVE_OUTPUT_CUT);
        }
        true
    });
}
