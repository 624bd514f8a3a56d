//! Refuses a prompt that cannot fit while its model is still loading.
//!
//! A stream's headers wait only seconds, and a load can take minutes. After the headers the refusal could not be a
//! 400, which is what makes an agent compact its conversation.

use std::time::Duration;

use drover_agent::Turn;
use drover_chat::Error;
use tokio::sync::Semaphore;

use crate::pool::Pool;
use crate::spec::Spec;
use crate::worker::{self, program};

/// A load that ends this soon gives the exact count itself.
const QUICK_LOAD: Duration = Duration::from_secs(1);
/// Counting more would take longer than the headers wait.
const MOST_BYTES: usize = 8 << 20;

/// Each count is a process with a tokenizer of its own.
static COUNTING: Semaphore = Semaphore::const_new(2);

/// `None` if the prompt may fit. The count leaves out the template, tools and images, so it is a lower bound.
pub(super) async fn find(pool: &Pool, spec: &Spec, turn: &Turn) -> Option<Error> {
    tokio::time::sleep(QUICK_LOAD).await;
    let texts = || turn.raw_prompt.iter().chain(turn.messages.iter().map(|message| &message.content));
    // No token is shorter than a byte.
    let bytes: usize = texts().map(String::len).sum();
    let may_overflow = || pool.context_to_come(spec).filter(|&context| bytes > context as usize);
    may_overflow()?;
    let _counting = COUNTING.acquire().await.ok()?;
    let context = may_overflow()?;
    // Templates trim each message, and put more between two than a line break.
    let mut text = texts().map(|text| text.trim()).collect::<Vec<_>>().join("\n");
    text.truncate(text.floor_char_boundary(MOST_BYTES));
    let tokens = program::count_tokens(&spec.program, worker::model_request(spec), text).await?;
    (tokens > context).then(|| Error::context_overflow(tokens, context - 1))
}
