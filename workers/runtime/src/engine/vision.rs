//! Images, as an engine sees them. The runtime decodes their files, names their tokens and keeps their embeddings.

use std::any::Any;

pub use image::RgbImage;

use super::{EngineError, Token};

/// An image's tokens have this bit, and the rest of their bits from its hash. So prefixes match as they do for text.
pub const IMAGE_BIT: Token = 1 << 31;

/// The most that the runtime keeps of images' embeddings.
pub const ENCODED_IMAGE_BYTES: usize = 128 << 20;

/// For a tower that would take any size. On a CPU, 1,024 tokens already take many seconds.
pub fn most_image_tokens(on_gpu: bool) -> usize {
    if on_gpu { 4096 } else { 1024 }
}

pub fn is_image(token: Token) -> bool {
    token & IMAGE_BIT != 0
}

/// The part of a model's vision that needs no device. Other threads use it while the engine runs.
pub trait Vision: Send + Sync {
    /// What an image of this size becomes in a prompt.
    fn layout(&self, width: u32, height: u32) -> Result<Vec<Segment>, EngineError>;

    /// The tower's input for each tile of the layout.
    fn prepare(&self, image: &RgbImage) -> Result<Vec<Pixels>, EngineError>;
}

pub enum Segment {
    Text(Vec<Token>),
    Tile(Tile),
}

/// The whole of an image, or a part that the tower sees by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub tokens: usize,
    /// How far it moves the text after it. Under M-RoPE that is less than its tokens.
    pub positions: usize,
    /// Its tokens see each other, so one step must take them all.
    pub is_bidirectional: bool,
}

/// A tile's input, in a form that only its engine knows.
pub type Pixels = Box<dyn Any + Send>;

/// A token's place for RoPE: its time, row and column, and a fourth axis that few models have.
pub type Position = [u32; 4];

/// What the tower makes of a tile.
pub struct Encoded {
    /// A row for each token.
    pub embeddings: Vec<f32>,
    /// From the tile's first position and a token's index in it.
    pub position: Box<dyn Fn(u32, usize) -> Position + Send + Sync>,
}

/// The tokens of a step that takes part of an image, and nothing else.
#[derive(Clone, Debug)]
pub struct ImageRows {
    pub embeddings: Vec<f32>,
    pub positions: Vec<Position>,
    /// The time of the token that follows.
    pub next_position: u32,
    pub is_bidirectional: bool,
}
