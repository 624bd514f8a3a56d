//! The embeddings of the latest tiles, so that an image which follows another prefix is not encoded again.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Images, Span};
use crate::engine::{ENCODED_IMAGE_BYTES, Encoded, EngineError, ImageRows, Pixels, Vision};
use crate::prompt_cache::Hash;

pub struct Encodings {
    vision: Arc<dyn Vision>,
    /// Least recently used first.
    tiles: VecDeque<(Hash, Encoded)>,
}

impl Encodings {
    pub fn new(vision: Arc<dyn Vision>) -> Self {
        Self { vision, tiles: VecDeque::new() }
    }

    /// The input of a step that takes `len` tokens of `span`, from the prompt's token `first` on.
    pub fn rows(
        &mut self,
        images: &mut Images,
        span: Span,
        (first, len): (usize, usize),
        encode: impl FnOnce(Pixels) -> Result<Encoded, EngineError>,
    ) -> Result<ImageRows, EngineError> {
        let known = self.tiles.iter().position(|(key, _)| *key == span.key);
        let encoded = match known.and_then(|index| self.tiles.remove(index)) {
            Some((_, encoded)) => encoded,
            None => {
                tracing::debug!(tokens = span.tile.tokens, "encoding an image's tile");
                encode(images.take_pixels(span, &*self.vision)?)?
            }
        };
        let width = encoded.embeddings.len() / span.tile.tokens;
        let (origin, from) = ((span.start - images.shift(span.start)) as u32, first - span.start);
        let rows = ImageRows {
            embeddings: encoded.embeddings[from * width..][..len * width].to_vec(),
            positions: (from..from + len).map(|index| (encoded.position)(origin, index)).collect(),
            next_position: match first + len == span.end() {
                true => origin + span.tile.positions as u32,
                false => (encoded.position)(origin, from + len)[0],
            },
            is_bidirectional: span.tile.is_bidirectional,
        };
        self.tiles.push_back((span.key, encoded));
        while self.tiles.len() > 1 && self.bytes() > ENCODED_IMAGE_BYTES {
            self.tiles.pop_front();
        }
        Ok(rows)
    }

    fn bytes(&self) -> usize {
        self.tiles.iter().map(|(_, tile)| size_of_val(&tile.embeddings[..])).sum()
    }
}
