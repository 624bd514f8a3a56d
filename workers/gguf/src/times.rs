//! llama.cpp names a sequence's cells by their RoPE time. That is a token's index, until an image under M-RoPE.
//!
//! All of such an image's cells have one time. So a cut inside it drops the whole of it, and it is saved with the block
//! that has its last token. The runtime reuses no prefix that ends inside an image.

use drover_runtime::{Block, Chunk, ImageRows};

/// For each token of a sequence, the time of the next.
#[derive(Clone, Default)]
pub struct Times(Vec<u32>);

impl Times {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The time that follows the first `len` tokens.
    pub fn after(&self, len: usize) -> usize {
        self.0[..len].last().map_or(0, |&time| time as usize)
    }

    /// The shortest prefix that reaches `time`, or the whole.
    pub fn reaching(&self, time: usize) -> usize {
        self.len().min(self.0.partition_point(|&next| (next as usize) < time) + 1)
    }

    pub fn extend(&mut self, chunk: &Chunk, image: Option<&ImageRows>) {
        let first = self.after(self.len()) as u32;
        match image {
            Some(image) => {
                self.0.extend(image.positions[1..].iter().map(|it| it[0]).chain([image.next_position]))
            }
            None => self.0.extend(first + 1..=first + chunk.len as u32),
        }
    }

    pub fn prefix(&self, len: usize) -> Self {
        Self(self.0[..len].to_vec())
    }

    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    pub fn save(&self, block: &Block) -> &[u8] {
        bytemuck::cast_slice(&self.0[block.position..][..block.len])
    }

    pub fn restore(&mut self, bytes: &[u8]) {
        self.0.extend(bytemuck::pod_collect_to_vec::<u8, u32>(bytes));
    }
}
