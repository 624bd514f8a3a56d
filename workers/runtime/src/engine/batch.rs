use super::{ImageRows, Position, SeqId, Token, is_image};

/// Names one page of the cache, from 0 to [`Limits::pages`](super::Limits::pages).
pub type Page = u32;

/// One step's work: the tokens of several sequences, packed end to end.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub tokens: Vec<Token>,
    pub chunks: Vec<Chunk>,
    /// Under [`Forks::Pages`](super::Forks::Pages): for each chunk in turn, the pages of its sequence, up to the one
    /// that takes its last token.
    pub page_tables: Vec<Page>,
    /// Pages to copy before the step, from and to. A sequence gets its own copy of a shared page that it will add to.
    pub page_copies: Vec<(Page, Page)>,
    /// If set, there is one chunk, and these take the place of its tokens' embeddings.
    pub image: Option<ImageRows>,
}

impl Batch {
    /// Each chunk with its tokens.
    pub fn iter(&self) -> impl Iterator<Item = (&Chunk, &[Token])> {
        self.chunks.iter().map(|chunk| (chunk, &self.tokens[chunk.offset..chunk.offset + chunk.len]))
    }

    /// Each token's row in a table of embeddings. An image's take the first, which is the padding token's.
    pub fn ids(&self) -> impl Iterator<Item = Token> {
        self.tokens.iter().map(|&token| if is_image(token) { 0 } else { token })
    }

    /// Each token's place for RoPE.
    pub fn positions(&self) -> Vec<Position> {
        let of_text = |chunk: &Chunk| {
            let first = chunk.position - chunk.shift;
            (first..first + chunk.len).map(|position| [position as u32; 4])
        };
        match &self.image {
            Some(image) => image.positions.clone(),
            None => self.chunks.iter().flat_map(of_text).collect(),
        }
    }

    /// Whether its tokens see those after them, in the layers that allow it.
    pub fn is_bidirectional(&self) -> bool {
        self.image.as_ref().is_some_and(|image| image.is_bidirectional)
    }

    /// The indices of the tokens whose logits are wanted.
    pub fn output_rows(&self) -> impl Iterator<Item = u32> {
        let ends = self.chunks.iter().map(|chunk| (chunk.offset + chunk.len, chunk.outputs));
        ends.flat_map(|(end, outputs)| (end - outputs) as u32..end as u32)
    }

    pub fn push(&mut self, seq: SeqId, position: usize, tokens: &[Token], outputs: usize) {
        let (offset, len) = (self.tokens.len(), tokens.len());
        self.chunks.push(Chunk { seq, position, shift: 0, offset, len, outputs });
        self.tokens.extend_from_slice(tokens);
    }

    /// Adds tokens to the last chunk, each with an output.
    pub fn extend(&mut self, tokens: &[Token]) {
        if let Some(chunk) = self.chunks.last_mut() {
            chunk.len += tokens.len();
            chunk.outputs += tokens.len();
            self.tokens.extend_from_slice(tokens);
        }
    }

    pub fn clear(&mut self) {
        self.tokens.clear();
        self.chunks.clear();
        self.page_tables.clear();
        self.page_copies.clear();
        self.image = None;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub seq: SeqId,
    /// The first token's position, which is the sequence's length before the step.
    pub position: usize,
    /// How many more tokens than positions the images before it have.
    pub shift: usize,
    /// Where the tokens start in [`Batch::tokens`].
    pub offset: usize,
    /// At least one.
    pub len: usize,
    /// How many of the last tokens need logits. Zero in the middle of a prompt.
    pub outputs: usize,
}

/// The prompt cache keeps a sequence in blocks of this many tokens. It is a multiple of every engine's page.
pub const BLOCK_TOKENS: usize = 64;

/// Part of a sequence, to save or restore.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    pub seq: SeqId,
    /// A multiple of [`BLOCK_TOKENS`].
    pub position: usize,
    /// From one to [`BLOCK_TOKENS`].
    pub len: usize,
    /// Under [`Forks::Pages`](super::Forks::Pages), where its tokens are.
    pub pages: &'a [Page],
}
