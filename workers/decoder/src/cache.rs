//! Every sequence's cache, for a backend that gives each its own. Tokens are written in place, into room that comes a
//! block at a time.

use std::ops::Range;

use drover_folder::{CACHE_BLOCK_TOKENS, Kept};
use drover_runtime::{Batch, Block, EngineError, SeqId};

/// A backend's array. Keys and values are `[heads, tokens, width]`.
pub trait Store: Clone {
    type Error: From<EngineError>;

    fn tokens(&self) -> usize;

    fn view(&self, tokens: Range<usize>) -> Result<Self, Self::Error>;

    /// New storage for `room` tokens, which starts with these.
    fn moved(&self, kept: Range<usize>, room: usize) -> Result<Self, Self::Error>;

    fn write(&mut self, at: usize, new: &Self) -> Result<(), Self::Error>;

    /// Their numbers, end to end.
    fn bytes(stores: &[Self]) -> Result<Vec<u8>, Self::Error>;
}

pub struct Caches<S> {
    kept: Vec<Kept>,
    /// Of a key's number. Recurrent state is at 32 bits.
    number_bytes: usize,
    sequences: Vec<Sequence<S>>,
}

#[derive(Clone)]
struct Sequence<S> {
    len: usize,
    layers: Vec<Option<Held<S>>>,
}

#[derive(Clone)]
struct Held<S> {
    /// The position of its first token.
    start: usize,
    /// Keys and values. For recurrent state, the convolution's last inputs and the matrices, which are only replaced.
    stores: [S; 2],
}

/// Makes an array for a layer from its bytes and its shape.
pub trait Maker<S: Store>: Fn(usize, &[u8], [usize; 3]) -> Result<S, S::Error> {}
impl<S: Store, F: Fn(usize, &[u8], [usize; 3]) -> Result<S, S::Error>> Maker<S> for F {}

impl<S: Store> Caches<S> {
    pub fn new(kept: Vec<Kept>, number_bytes: usize, sequences: usize) -> Self {
        let empty = Sequence { len: 0, layers: vec![None; kept.len()] };
        Self { kept, number_bytes, sequences: vec![empty; sequences] }
    }

    pub fn stores(&self, seq: SeqId) -> impl Iterator<Item = &S> {
        self.sequences[seq].layers.iter().flatten().flat_map(|held| &held.stores)
    }

    /// Writes keys and values from `position` on.
    pub fn append(
        &mut self,
        seq: SeqId,
        layer: usize,
        position: usize,
        new: [&S; 2],
    ) -> Result<(), S::Error> {
        let (slot, end) = (&mut self.sequences[seq].layers[layer], position + new[0].tokens());
        let window = Kept::window(&self.kept[layer..=layer]);
        let start = window.map_or(0, |window| position.saturating_sub(window));
        // With some to spare, or a window that fills its room would move for every token.
        let room = end - start + window.map_or(0, |_| CACHE_BLOCK_TOKENS / 2);
        let mut held = match slot.take() {
            Some(held) if held.start + held.stores[0].tokens() >= end => held,
            Some(held) => held.moved(start.max(held.start)..position, room)?,
            None => Held { start: position, stores: new.map(S::clone) }.moved(position..position, room)?,
        };
        held.stores
            .iter_mut()
            .zip(new)
            .try_for_each(|(store, new)| store.write(position - held.start, new))?;
        *slot = Some(held);
        Ok(())
    }

    /// The keys and values that a layer has before `end`: all, or at least those of the last step and their window.
    pub fn keys(&self, seq: SeqId, layer: usize, end: usize) -> Result<[S; 2], S::Error> {
        let held = self.held(seq, layer)?;
        held.view(held.start..end)
    }

    /// `None` before a sequence's first token.
    pub fn state(&self, seq: SeqId, layer: usize) -> Option<&[S; 2]> {
        self.sequences[seq].layers[layer].as_ref().map(|held| &held.stores)
    }

    pub fn set_state(&mut self, seq: SeqId, layer: usize, stores: [S; 2]) {
        self.sequences[seq].layers[layer] = Some(Held { start: 0, stores });
    }

    /// Ends a step.
    pub fn advance(&mut self, batch: &Batch) {
        batch.chunks.iter().for_each(|chunk| self.sequences[chunk.seq].len += chunk.len);
    }

    pub fn shortest_cut(&self, seq: SeqId) -> usize {
        let Sequence { len, layers } = &self.sequences[seq];
        let of = |(kept, held): (&Kept, &Option<Held<S>>)| match (kept, held) {
            (Kept::State(_), _) => *len,
            (Kept::Window(_, window), Some(Held { start: start @ 1.., .. })) => start + window,
            _ => 0,
        };
        self.kept.iter().zip(layers).map(of).max().unwrap_or(0).min(*len)
    }

    /// Gives room back, since the runtime now counts it as free. A short cut, as after a rejected draft token, copies nothing.
    pub fn truncate(&mut self, seq: SeqId, len: usize) -> Result<(), S::Error> {
        let sequence = &mut self.sequences[seq];
        sequence.len = len;
        for (kept, held) in self.kept.iter().zip(&mut sequence.layers) {
            if let (Kept::Tokens(_), Some(held)) = (kept, held)
                && held.stores[0].tokens() >= len + CACHE_BLOCK_TOKENS * 3 / 2
            {
                *held = held.moved(0..len, len)?;
            }
        }
        Ok(())
    }

    /// Windows that do not reach back to `len` are left out, since their state will be restored.
    pub fn fork(&mut self, from: SeqId, to: SeqId, len: usize) -> Result<(), S::Error> {
        let copy = |(kept, held): (&Kept, &Option<Held<S>>)| match (kept, held) {
            (Kept::Tokens(_), Some(held)) => held.moved(0..len, len + 1).map(Some),
            (Kept::Window(_, window), Some(held)) => {
                let start = len.saturating_sub(*window);
                (start >= held.start).then(|| held.moved(start..len, len - start + 1)).transpose()
            }
            _ => Ok(held.clone()),
        };
        let layers =
            self.kept.iter().zip(&self.sequences[from].layers).map(copy).collect::<Result<_, _>>()?;
        self.sequences[to] = Sequence { len, layers };
        Ok(())
    }

    pub fn free(&mut self, seq: SeqId) {
        self.sequences[seq] = Sequence { len: 0, layers: vec![None; self.kept.len()] };
    }

    pub fn save(&self, &Block { seq, position, len, .. }: &Block) -> Result<Vec<u8>, S::Error> {
        let view = |(layer, _)| self.held(seq, layer)?.view(position..position + len);
        S::bytes(self.block_shapes(len).map(view).collect::<Result<Vec<_>, _>>()?.as_flattened())
    }

    pub fn restore(&mut self, block: &Block, bytes: &[u8], make: impl Maker<S>) -> Result<(), S::Error> {
        for (layer, [keys, values]) in self.read(self.block_shapes(block.len).collect(), bytes, make)? {
            self.append(block.seq, layer, block.position, [&keys, &values])?;
        }
        self.sequences[block.seq].len += block.len;
        Ok(())
    }

    pub fn save_state(&self, seq: SeqId) -> Result<Vec<u8>, S::Error> {
        let len = self.sequences[seq].len;
        let view = |(layer, [[_, tokens, _], _]): (usize, [[usize; 3]; 2])| match self.kept[layer] {
            Kept::Window(..) => self.held(seq, layer)?.view(len - tokens..len),
            _ => Ok(self.held(seq, layer)?.stores.clone()),
        };
        S::bytes(self.state_shapes(len).map(view).collect::<Result<Vec<_>, _>>()?.as_flattened())
    }

    pub fn restore_state(&mut self, seq: SeqId, bytes: &[u8], make: impl Maker<S>) -> Result<(), S::Error> {
        let len = self.sequences[seq].len;
        for (layer, stores) in self.read(self.state_shapes(len).collect(), bytes, make)? {
            let start = if let Kept::Window(..) = self.kept[layer] { len - stores[0].tokens() } else { 0 };
            self.sequences[seq].layers[layer] = Some(Held { start, stores });
        }
        Ok(())
    }

    pub fn is_recurrent(&self, layer: usize) -> bool {
        matches!(self.kept[layer], Kept::State(_))
    }

    fn block_shapes(&self, tokens: usize) -> impl Iterator<Item = (usize, [[usize; 3]; 2])> {
        self.kept.iter().enumerate().filter_map(move |(layer, kept)| match kept {
            Kept::Tokens(heads) => Some((layer, [[heads.keys, tokens, heads.width]; 2])),
            _ => None,
        })
    }

    fn state_shapes(&self, len: usize) -> impl Iterator<Item = (usize, [[usize; 3]; 2])> {
        self.kept.iter().enumerate().filter_map(move |(layer, kept)| match *kept {
            Kept::Window(heads, window) => Some((layer, [[heads.keys, window.min(len), heads.width]; 2])),
            Kept::State(it) => Some((
                layer,
                [[1, it.taps - 1, it.channels()], [it.value_heads, it.key_width, it.value_width]],
            )),
            _ => None,
        })
    }

    fn read(
        &self,
        shapes: Vec<(usize, [[usize; 3]; 2])>,
        mut bytes: &[u8],
        make: impl Maker<S>,
    ) -> Result<Vec<(usize, [S; 2])>, S::Error> {
        let foreign = || EngineError::Invalid("a saved block is of another model".into());
        let mut next = |layer, shape: [usize; 3]| {
            let size = shape.iter().product::<usize>()
                * if self.is_recurrent(layer) { 4 } else { self.number_bytes };
            make(layer, bytes.split_off(..size).ok_or_else(foreign)?, shape)
        };
        let read = shapes.into_iter().map(|(layer, [a, b])| Ok((layer, [next(layer, a)?, next(layer, b)?])));
        let read = read.collect::<Result<_, S::Error>>()?;
        if bytes.is_empty() { Ok(read) } else { Err(foreign().into()) }
    }

    fn held(&self, seq: SeqId, layer: usize) -> Result<&Held<S>, S::Error> {
        let held = self.sequences[seq].layers[layer].as_ref();
        held.ok_or_else(|| EngineError::Failed(format!("layer {layer} has no cache")).into())
    }
}

impl<S: Store> Held<S> {
    fn view(&self, positions: Range<usize>) -> Result<[S; 2], S::Error> {
        let [keys, values] = self.stores.each_ref().map(|store| store.view(self.local(&positions)));
        Ok([keys?, values?])
    }

    fn moved(&self, positions: Range<usize>, room: usize) -> Result<Self, S::Error> {
        let room = room.next_multiple_of(CACHE_BLOCK_TOKENS);
        let [keys, values] = self.stores.each_ref().map(|store| store.moved(self.local(&positions), room));
        Ok(Self { start: positions.start, stores: [keys?, values?] })
    }

    fn local(&self, positions: &Range<usize>) -> Range<usize> {
        positions.start - self.start..positions.end - self.start
    }
}
