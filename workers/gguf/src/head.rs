//! A model's own head for multi-token prediction (MTP): one more layer, with a cache of its own.
//!
//! Its input at a position is that token and the model's hidden state at the position before. It only drafts, so
//! whatever it lacks, such as a prefix that was restored, lowers its acceptance rate and does no other harm.

use drover_runtime::{Batch, EngineError, Limits, SeqId, Token};
use llama_cpp_sys_2 as sys;

use crate::context::{Context, Inputs};
use crate::model::Model;

/// Tokens wait for the head's next draft token, or until there are this many. That is more than any draft.
const MAX_PENDING: usize = 48;

pub struct Head {
    context: Context,
    width: usize,
    batch_tokens: usize,
    sequences: Vec<Sequence>,
}

#[derive(Clone, Default)]
struct Sequence {
    /// The head's cache is right up to here. Past it, it may hold draft tokens.
    computed: usize,
    /// The tokens from there on.
    pending: Vec<Token>,
    /// The hidden state before each of them and before the next token, end to end. Empty if none is known.
    hidden: Vec<f32>,
    /// The head's own hidden state after its last draft token.
    last_hidden: Vec<f32>,
}

pub fn context_parameters(model: &Model, limits: &Limits) -> sys::llama_context_params {
    sys::llama_context_params { ctx_type: sys::LLAMA_CONTEXT_TYPE_MTP, ..model.context_parameters(limits) }
}

impl Head {
    pub fn new(model: &'static Model, limits: &Limits, main: &mut Context) -> Result<Self, EngineError> {
        let mut context = Context::new(model, context_parameters(model, limits))?;
        context.keep_hidden(true);
        main.keep_hidden(false);
        let sequences = vec![Sequence::default(); limits.sequences];
        Ok(Self { context, width: model.width(), batch_tokens: limits.batch_tokens, sequences })
    }

    /// Takes in a step that `main` has just computed.
    pub fn follow(&mut self, batch: &Batch, main: &mut Context) -> Result<(), EngineError> {
        for (chunk, tokens) in batch.iter() {
            self.skip_to(chunk.seq, chunk.position);
            let sequence = &mut self.sequences[chunk.seq];
            // After rejected draft tokens, a recurrent model computes some tokens a second time.
            for (index, &token) in tokens.iter().enumerate().skip(sequence.len() - chunk.position) {
                sequence.pending.push(token);
                sequence.hidden.extend(main.hidden(chunk.offset + index)?);
            }
            // The last tokens wait, since they may be draft tokens that are about to be cut off.
            while let count @ MAX_PENDING.. =
                self.sequences[chunk.seq].pending.len().saturating_sub(chunk.outputs)
            {
                let mut inputs = Inputs::default();
                self.take_pending(chunk.seq, count.min(self.batch_tokens), &mut inputs);
                match self.run(&mut inputs) {
                    Err(EngineError::CacheFull) => break,
                    result => result?,
                }
            }
        }
        Ok(())
    }

    /// A row for each chunk.
    pub fn step(&mut self, batch: &Batch) -> Result<(), EngineError> {
        // Pending tokens get a step of their own, since llama.cpp gives the right hidden states only if all are outputs.
        let (mut earlier, mut inputs) = (Inputs::default(), Inputs::default());
        for (chunk, tokens) in batch.iter() {
            let sequence = &mut self.sequences[chunk.seq];
            let mut hidden = std::mem::take(&mut sequence.last_hidden);
            if hidden.is_empty() || chunk.position <= sequence.len() {
                self.truncate(chunk.seq, chunk.position);
                self.skip_to(chunk.seq, chunk.position);
                while let count @ 1.. = self.sequences[chunk.seq].pending.len() {
                    self.take_pending(chunk.seq, count.min(self.batch_tokens - earlier.len()), &mut earlier);
                    if earlier.len() == self.batch_tokens {
                        self.run(&mut std::mem::take(&mut earlier))?;
                    }
                }
                hidden.clone_from(&self.sequences[chunk.seq].hidden);
            }
            inputs.hidden.extend(hidden);
            inputs.push(chunk.seq, chunk.position, tokens[0], true);
        }
        if earlier.len() > 0 {
            self.run(&mut earlier)?;
        }
        self.run(&mut inputs)?;
        for (row, chunk) in batch.chunks.iter().enumerate() {
            self.sequences[chunk.seq].last_hidden = self.context.hidden(row)?.to_vec();
        }
        Ok(())
    }

    pub fn logits(&mut self, index: usize) -> Result<&[f32], EngineError> {
        self.context.logits(index)
    }

    pub fn truncate(&mut self, seq: SeqId, len: usize) {
        let sequence = &mut self.sequences[seq];
        match len.checked_sub(sequence.computed).filter(|_| len > 0) {
            Some(kept) => {
                sequence.pending.truncate(kept);
                sequence.hidden.truncate((kept + 1) * self.width);
                sequence.last_hidden.clear();
            }
            None => *sequence = Sequence { computed: len, ..Sequence::default() },
        }
        self.context.truncate(seq, sequence.computed);
    }

    pub fn fork(&mut self, from: SeqId, to: SeqId, len: usize) {
        self.sequences[to] = self.sequences[from].clone();
        self.context.share(from, to, 0, Some(self.sequences[from].computed));
        self.truncate(to, len);
    }

    /// Readies a sequence for tokens from `position` on. llama.cpp allows no gap, so after one the head starts anew.
    fn skip_to(&mut self, seq: SeqId, position: usize) {
        let computed = self.sequences[seq].computed;
        self.context.truncate(seq, computed);
        if self.sequences[seq].len() < position {
            self.truncate(seq, 0);
            self.sequences[seq].computed = position;
        }
        let sequence = &mut self.sequences[seq];
        sequence.last_hidden.clear();
        sequence.hidden.resize((sequence.pending.len() + 1) * self.width, 0.0);
    }

    fn take_pending(&mut self, seq: SeqId, count: usize, inputs: &mut Inputs) {
        let sequence = &mut self.sequences[seq];
        for token in sequence.pending.drain(..count) {
            inputs.push(seq, sequence.computed, token, false);
            sequence.computed += 1;
        }
        inputs.hidden.extend(sequence.hidden.drain(..count * self.width));
    }

    /// After a full cache, every sequence starts anew.
    fn run(&mut self, inputs: &mut Inputs) -> Result<(), EngineError> {
        let decoded = self.context.decode(inputs);
        if decoded.is_err() {
            (0..self.sequences.len()).for_each(|seq| self.truncate(seq, 0));
        }
        decoded.and_then(|()| self.context.finish())
    }
}

impl Sequence {
    fn len(&self) -> usize {
        self.computed + self.pending.len()
    }
}
