//! Turns a stream of bytes into a result of bounded size.

use drover_agent::LiveOutput;
use drover_sandbox::{Command, Exit, Sandbox};
use tokio::sync::mpsc;

/// Kept free for the note about a cut, and for a last line such as an exit code.
pub const NOTE_BYTES: usize = 200;

/// Runs a command, streams its output, and returns the start and end of it within `limit` bytes.
pub async fn run(
    sandbox: &dyn Sandbox,
    command: Command,
    live: &LiveOutput,
    limit: usize,
) -> Result<(String, Exit), String> {
    let (sender, mut receiver) = mpsc::channel::<Vec<u8>>(4);
    let collect = async {
        let (mut decoder, mut ends) = (Decoder::default(), Ends::new(limit));
        let mut open = true;
        while open {
            let bytes = receiver.recv().await;
            open = bytes.is_some();
            let text = match bytes {
                Some(bytes) => decoder.push(&bytes),
                None => decoder.finish(),
            };
            let room = limit.checked_sub(ends.total).filter(|_| !text.is_empty());
            ends.push(&text);
            match room {
                Some(room) if text.len() <= room => live.send(text).await,
                Some(room) => live.send(format!("{}\n[live output stops here]\n", head(&text, room))).await,
                None => {}
            }
        }
        ends.finish()
    };
    let (exit, text) = tokio::join!(sandbox.run(command, sender), collect);
    Ok((text, exit.map_err(|error| error.to_string())?))
}

/// Adds the line that tells of a failure.
pub fn with_status(text: &str, exit: Exit) -> String {
    let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    match exit {
        Exit::Code(0) => text.to_owned(),
        Exit::Code(code) => format!("{text}{gap}[exit code: {code}]"),
        Exit::Signal(_) => format!("{text}{gap}[{exit}]\n[exit code: {}]", exit.code()),
    }
}

/// `text` if it fits in `limit` bytes, or else its two ends around a note.
pub fn cut(text: &str, limit: usize) -> String {
    let mut ends = Ends::new(limit);
    ends.push(text);
    ends.finish()
}

pub fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// Keeps both ends, since errors and totals come last.
struct Ends {
    limit: usize,
    first: String,
    last: String,
    total: usize,
}

impl Ends {
    fn new(limit: usize) -> Self {
        Self { limit, first: String::new(), last: String::new(), total: 0 }
    }

    fn push(&mut self, text: &str) {
        self.first.push_str(head(text, self.limit.saturating_sub(self.total)));
        self.last.push_str(tail(text, self.limit));
        if self.last.len() > 2 * self.limit {
            self.last = tail(&self.last, self.limit).to_owned();
        }
        self.total += text.len();
    }

    fn finish(self) -> String {
        if self.total <= self.limit {
            return self.first;
        }
        let half = self.limit.saturating_sub(NOTE_BYTES) / 2;
        let (first, last) = (head(&self.first, half), tail(&self.last, half));
        let left_out = self.total - first.len() - last.len();
        format!("{first}\n[output truncated: {left_out} of {} bytes cut here]\n{last}", self.total)
    }
}

/// Decodes UTF-8 that arrives in pieces, replacing what is invalid.
#[derive(Default)]
struct Decoder {
    pending: Vec<u8>,
}

impl Decoder {
    fn push(&mut self, bytes: &[u8]) -> String {
        self.pending.extend_from_slice(bytes);
        // A character has at most four bytes, so an unfinished one starts within the last three.
        let unfinished = |&start: &usize| {
            str::from_utf8(&self.pending[start..])
                .is_err_and(|it| it.valid_up_to() == 0 && it.error_len().is_none())
        };
        let length = self.pending.len();
        let end = (length.saturating_sub(3)..length).find(unfinished).unwrap_or(length);
        let text = String::from_utf8_lossy(&self.pending[..end]).into_owned();
        self.pending.drain(..end);
        text
    }

    fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.pending)).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_chunking_decodes_alike(text in "\\PC{0,20}", noise: Vec<u8>, size in 1..6_usize) {
            let bytes = [text.as_bytes(), &noise, text.as_bytes()].concat();
            let mut decoder = Decoder::default();
            let decoded: String = bytes.chunks(size).map(|chunk| decoder.push(chunk)).collect();
            prop_assert_eq!(decoded + &decoder.finish(), String::from_utf8_lossy(&bytes));
        }

        #[test]
        fn any_chunking_is_cut_alike_and_within_the_limit(pieces in prop::collection::vec("\\PC{0,300}", 0..9)) {
            let mut ends = Ends::new(400);
            pieces.iter().for_each(|piece| ends.push(piece));
            let (whole, kept) = (pieces.concat(), ends.finish());
            prop_assert_eq!(&kept, &cut(&whole, 400));
            prop_assert!(kept.len() <= 400);
            prop_assert!(kept.starts_with(head(&whole, 90)) && kept.ends_with(tail(&whole, 90)));
            prop_assert_eq!(kept == whole, whole.len() <= 400);
        }
    }
}
