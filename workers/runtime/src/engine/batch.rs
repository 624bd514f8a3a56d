use super::{SeqId, Token};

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
}

impl Batch {
    /// Each chunk with its tokens.
    pub fn iter(&self) -> impl Iterator<Item = (&Chunk, &[Token])> {
        self.chunks.iter().map(|chunk| (chunk, &self.tokens[chunk.offset..chunk.offset + chunk.len]))
    }

    /// Each token's position in its sequence.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.chunks.iter().flat_map(|chunk| chunk.position..chunk.position + chunk.len)
    }

    /// The indices of the tokens whose logits are wanted.
    pub fn output_rows(&self) -> impl Iterator<Item = u32> {
        let ends = self.chunks.iter().map(|chunk| (chunk.offset + chunk.len, chunk.outputs));
        ends.flat_map(|(end, outputs)| (end - outputs) as u32..end as u32)
    }

    pub fn push(&mut self, seq: SeqId, position: usize, tokens: &[Token], outputs: usize) {
        self.chunks.push(Chunk { seq, position, offset: self.tokens.len(), len: tokens.len(), outputs });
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
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub seq: SeqId,
    /// The first token's position, which is the sequence's length before the step.
    pub position: usize,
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
