//! A prompt's images: the tokens that stand for them, and their embeddings once a step needs those.
//!
//! An agent sends all its screenshots with every turn, and nearly all of them are in the cached prefix. So a file that
//! has been seen is only hashed, and is decoded again only if the cache has lost it.

mod decode;
mod encoded;

use std::collections::HashMap;
use std::sync::Arc;

use drover_proto::worker::PromptImage;
use parking_lot::Mutex;

pub use self::encoded::Encodings;
use crate::engine::{EngineError, IMAGE_BIT, Pixels, Segment, Tile, Token, Vision, is_image};
use crate::prompt_cache::{Hash, hash};

const MAX_KNOWN: usize = 16_384;

/// This many of a prompt's new images are prepared as it arrives, so that the engine's thread does not wait for them.
const MAX_PREPARED: usize = 4;

pub struct Reader {
    vision: Arc<dyn Vision>,
    /// The size of each file that has been decoded.
    known: Mutex<HashMap<Hash, (u32, u32)>>,
    /// One file at a time, since one may take a gigabyte.
    decoding: Mutex<()>,
    batch_tokens: usize,
}

/// Those of one prompt.
#[derive(Default)]
pub struct Images {
    files: Vec<File>,
    /// In the prompt's order.
    spans: Vec<Span>,
}

struct File {
    bytes: Vec<u8>,
    /// For each tile, until it is encoded.
    pixels: Vec<Option<Pixels>>,
}

/// A tile's place in its prompt.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: usize,
    pub tile: Tile,
    file: usize,
    /// Among its file's tiles.
    index: usize,
    key: Hash,
}

impl Reader {
    pub fn new(vision: Arc<dyn Vision>, batch_tokens: usize) -> Self {
        Self { vision, known: Mutex::default(), decoding: Mutex::default(), batch_tokens }
    }

    /// Gives each image's tokens. Past `most_tokens`, where the prompt will be refused, the rest count as the last did.
    pub fn read(
        &self,
        images: Vec<PromptImage>,
        most_tokens: usize,
    ) -> Result<(Images, Vec<Vec<Token>>), EngineError> {
        let (mut all, mut tokens) = (Images::default(), Vec::<Vec<Token>>::new());
        let (mut count, mut prepared) = (0, 0);
        for PromptImage { file: bytes, place, .. } in images {
            if let Some(last) = tokens.last().filter(|_| count > most_tokens) {
                tokens.push(last.clone());
                continue;
            }
            let refused = |problem: String| EngineError::Invalid(format!("{place} {problem}"));
            let (name, mut pixels) = (hash(&[&bytes]), Vec::new());
            let known = self.known.lock().get(&name).copied();
            let (width, height) = match known {
                Some(size) => size,
                None => {
                    let _alone = self.decoding.lock();
                    let image = decode::decode(&bytes).map_err(refused)?;
                    if prepared < MAX_PREPARED {
                        pixels.extend(self.vision.prepare(&image).into_iter().flatten().map(Some));
                        prepared += 1;
                    }
                    self.remember(name, image.dimensions())
                }
            };
            let layout = self.vision.layout(width, height);
            let layout = layout.map_err(|error| refused(format!("cannot be read by this model: {error}")))?;
            let own = all.add(File { bytes, pixels }, name, layout);
            count += own.len();
            tokens.push(own);
        }
        match all.spans.iter().find(|it| it.tile.is_bidirectional && it.tile.tokens > self.batch_tokens) {
            Some(Span { tile: Tile { tokens, .. }, .. }) => Err(EngineError::Invalid(format!(
                "this model takes an image's {tokens} tokens in one step; raise its `batch_tokens` to that"
            ))),
            None => Ok((all, tokens)),
        }
    }

    fn remember(&self, name: Hash, size: (u32, u32)) -> (u32, u32) {
        let mut known = self.known.lock();
        if known.len() >= MAX_KNOWN {
            known.clear();
        }
        *known.entry(name).or_insert(size)
    }
}

impl Images {
    fn add(&mut self, file: File, name: Hash, layout: Vec<Segment>) -> Vec<Token> {
        let (mut tokens, first) = (Vec::new(), self.spans.len());
        for segment in layout {
            match segment {
                Segment::Text(text) => tokens.extend(text),
                Segment::Tile(tile) => {
                    let index = self.spans.len() - first;
                    // With its size, since one image has other tiles on another device, and prefixes outlast a worker.
                    let key = hash(&[&name.to_le_bytes(), &index.to_le_bytes(), &tile.tokens.to_le_bytes()]);
                    tokens.extend((0..tile.tokens).map(|at| IMAGE_BIT | (key >> (at % 4 * 32)) as Token));
                    self.spans.push(Span { start: 0, tile, file: self.files.len(), index, key });
                }
            }
        }
        self.files.push(file);
        tokens
    }

    /// Finds the tiles among the prompt's tokens.
    pub fn locate(&mut self, prompt: &[Token]) {
        let mut from = 0;
        for span in &mut self.spans {
            span.start = from + prompt[from..].iter().take_while(|&&token| !is_image(token)).count();
            from = span.end();
        }
    }

    /// Of the last tile.
    pub fn end(&self) -> Option<usize> {
        self.spans.last().map(|span| span.end())
    }

    /// The first tile that ends after the token at `index`.
    pub fn next(&self, index: usize) -> Option<Span> {
        self.spans.get(self.spans.partition_point(|span| span.end() <= index)).copied()
    }

    /// The tile that the token at `index` belongs to.
    pub fn at(&self, index: usize) -> Option<Span> {
        self.next(index).filter(|span| span.start <= index)
    }

    /// The longest prefix of up to `len` tokens that ends inside no tile. Only such a one can be reused.
    pub fn whole(&self, len: usize) -> usize {
        self.at(len).map_or(len, |span| span.start)
    }

    /// How many more tokens than positions the tiles have that end by `len`.
    pub fn shift(&self, len: usize) -> usize {
        let before = self.spans.iter().take_while(|span| span.end() <= len);
        before.map(|span| span.tile.tokens.saturating_sub(span.tile.positions)).sum()
    }

    fn take_pixels(&mut self, span: Span, vision: &dyn Vision) -> Result<Pixels, EngineError> {
        let File { bytes, pixels } = &mut self.files[span.file];
        if pixels.get(span.index).is_none_or(Option::is_none) {
            let image = decode::decode(bytes).map_err(EngineError::Invalid)?;
            *pixels = vision.prepare(&image)?.into_iter().map(Some).collect();
        }
        let taken = pixels.get_mut(span.index).and_then(Option::take);
        taken.ok_or_else(|| EngineError::Failed("it has fewer tiles than its layout".into()))
    }
}

impl Span {
    pub fn end(self) -> usize {
        self.start + self.tile.tokens
    }
}
