//! One GPU's recurrent state. Each sequence's lies in one piece, so that a fork is one copy.

use std::collections::BTreeMap;
use std::rc::Rc;

use drover_folder::Kept;
use drover_runtime::SeqId;

use crate::Result;
use crate::driver::{Address, Buffer, Gpu};

pub struct States {
    gpu: Rc<Gpu>,
    buffer: Buffer,
    /// Where each layer's starts within a sequence's.
    offsets: BTreeMap<usize, usize>,
    /// Of one sequence.
    pub bytes: usize,
}

impl States {
    pub fn new(gpu: Rc<Gpu>, layers: impl Iterator<Item = (usize, Kept)>, sequences: usize) -> Result<Self> {
        let (mut offsets, mut bytes) = (BTreeMap::new(), 0);
        for (layer, kept) in layers {
            if let Kept::State(delta) = kept {
                offsets.insert(layer, bytes);
                bytes += 4 * delta.state_numbers();
            }
        }
        Ok(Self {
            buffer: Buffer::new(gpu.context, sequences * bytes, "the recurrent state")?,
            gpu,
            offsets,
            bytes,
        })
    }

    /// Of the first sequence.
    pub fn address(&self, layer: usize) -> Option<Address> {
        self.offsets.get(&layer).map(|&offset| self.buffer.address() + offset as u64)
    }

    pub fn fork(&self, from: SeqId, to: SeqId) -> Result<()> {
        if self.bytes == 0 { Ok(()) } else { self.gpu.copy(self.of(to), self.of(from), self.bytes) }
    }

    pub fn save(&self, seq: SeqId, saved: &mut Vec<u8>) -> Result<()> {
        let start = saved.len();
        saved.resize(start + self.bytes, 0);
        if self.bytes == 0 { Ok(()) } else { self.gpu.download(&mut saved[start..], self.of(seq)) }
    }

    pub fn restore(&self, seq: SeqId, saved: &[u8]) -> Result<()> {
        if saved.is_empty() { Ok(()) } else { self.gpu.write(self.of(seq), saved) }
    }

    fn of(&self, seq: SeqId) -> Address {
        self.buffer.address() + (seq * self.bytes) as u64
    }
}
