//! Turns tokens' bytes into text: whole characters only, and nothing that may turn out to be a stop string.

use super::marker::Marker;

pub struct Text {
    /// The start of a character whose other bytes have not come yet.
    partial: Vec<u8>,
    decoded: Decoded,
    /// Bytes that an earlier try delivered.
    skip: usize,
}

/// Text that has not been released.
struct Decoded {
    text: String,
    /// How much of its end is held back.
    held: usize,
    stops: Vec<Marker>,
    stopped_by: Option<usize>,
}

impl Text {
    pub fn new(stops: Vec<String>, skip: usize) -> Self {
        let stops = stops.into_iter().filter_map(Marker::new).collect();
        Self {
            partial: Vec::new(),
            decoded: Decoded { text: String::new(), held: 0, stops, stopped_by: None },
            skip,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.partial.extend_from_slice(bytes);
        let (mut consumed, total) = (0, self.partial.len());
        for chunk in self.partial.utf8_chunks() {
            self.decoded.push(chunk.valid());
            consumed += chunk.valid().len();
            let invalid = chunk.invalid();
            let may_complete = consumed + invalid.len() == total
                && str::from_utf8(invalid).is_err_and(|error| error.error_len().is_none());
            if !invalid.is_empty() && !may_complete {
                self.decoded.push("\u{FFFD}");
                consumed += invalid.len();
            }
        }
        self.partial.drain(..consumed);
    }

    /// Stops holding anything back, at the end of the output.
    pub fn flush(&mut self) {
        if self.is_mid_character() && self.decoded.stopped_by.is_none() {
            self.decoded.text.push(char::REPLACEMENT_CHARACTER);
        }
        self.partial.clear();
        self.decoded.held = 0;
    }

    /// Moves the text that is settled to `output`.
    pub fn release(&mut self, output: &mut String) {
        let text = &mut self.decoded.text;
        let end = text.len() - self.decoded.held;
        output.push_str(&text[text.floor_char_boundary(self.skip.min(end))..end]);
        self.skip = self.skip.saturating_sub(end);
        text.drain(..end);
    }

    pub fn stop_string(&self) -> Option<&str> {
        self.decoded.stopped_by.map(|index| self.decoded.stops[index].text())
    }

    pub fn is_mid_character(&self) -> bool {
        !self.partial.is_empty()
    }
}

impl Decoded {
    /// The stop string that ends first wins, and of those the longest, so token boundaries make no difference.
    fn push(&mut self, text: &str) {
        if self.stopped_by.is_some() {
            return;
        }
        let start = self.text.len();
        self.text.push_str(text);
        for (offset, byte) in text.bytes().enumerate() {
            let mut longest = 0;
            for (index, stop) in self.stops.iter_mut().enumerate() {
                if stop.push(byte) && stop.matched() > longest {
                    (longest, self.stopped_by) = (stop.matched(), Some(index));
                }
            }
            if self.stopped_by.is_some() {
                self.text.truncate(start + offset + 1 - longest);
                self.held = 0;
                return;
            }
        }
        self.held = self.stops.iter().map(Marker::matched).max().unwrap_or(0);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Text;

    fn stream(pieces: &[Vec<u8>], stops: &[String]) -> (String, Option<String>) {
        let (mut text, mut output) = (Text::new(stops.to_vec(), 0), String::new());
        for piece in pieces {
            text.push(piece);
            text.release(&mut output);
        }
        text.flush();
        text.release(&mut output);
        (output, text.stop_string().map(str::to_owned))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4000, ..Default::default() })]

        #[test]
        fn any_pieces_give_the_lossy_text_up_to_the_first_stop(
            pieces in prop::collection::vec(
                prop::collection::vec(prop::sample::select(&b"aaabb\xC3\xA9\xF0\x9F\x90\x91\xFF"[..]), 0..4), 0..16),
            stops in prop::collection::vec("[abé🐑]{1,4}", 0..3),
        ) {
            let whole = String::from_utf8_lossy(&pieces.concat()).into_owned();
            let first = stops.iter().filter_map(|stop| whole.find(stop).map(|at| (at + stop.len(), at, stop))).min();
            let expected = match first {
                Some((_, at, stop)) => (whole[..at].to_owned(), Some(stop.clone())),
                None => (whole, None),
            };
            prop_assert_eq!(stream(&pieces, &stops), expected);
        }
    }
}
