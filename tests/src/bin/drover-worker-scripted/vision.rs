//! An image reads as its size, then a `#` for each of its tokens.

use std::sync::Arc;

use drover_runtime::{
    Encoded, EngineError, Pixels, RgbImage, Segment, Tile, Token, Tokenizer, Vision, is_image,
};

use crate::tokenizer::Greedy;

/// More than a block of the prompt cache, and on fewer positions, as under M-RoPE.
const TILE: Tile = Tile { tokens: 100, positions: 10, is_bidirectional: false };

pub struct Sizes(pub Arc<Greedy>);

impl Vision for Sizes {
    fn layout(&self, width: u32, height: u32) -> Result<Vec<Segment>, EngineError> {
        let (open, close) = (self.0.encode(&format!("[{width}x{height} "))?, self.0.encode("]")?);
        Ok(vec![Segment::Text(open), Segment::Tile(TILE), Segment::Text(close)])
    }

    fn prepare(&self, image: &RgbImage) -> Result<Vec<Pixels>, EngineError> {
        Ok(vec![Box::new(image.get_pixel(0, 0).0)])
    }
}

/// How many more tokens than positions there are.
pub fn shift(tokens: impl Iterator<Item = Token>) -> usize {
    tokens.filter(|&token| is_image(token)).count() / TILE.tokens * (TILE.tokens - TILE.positions)
}

/// The tile, and the colour of its image's first pixel.
pub fn encode(pixels: Pixels) -> (Encoded, [u8; 3]) {
    let position =
        Box::new(|first: u32, index: usize| [first, first + index as u32 / 10, first + index as u32 % 10, 0]);
    (Encoded { embeddings: vec![0.0; TILE.tokens], position }, *pixels.downcast().expect("a colour"))
}
