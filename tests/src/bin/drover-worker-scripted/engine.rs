//! The scripted engine. It keeps a real record of each sequence, so a runtime that mixes them up gets wrong text.

use std::fs::{self, OpenOptions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use drover_runtime::{
    About, Batch, Block, Candidates, Cuts, Encoded, Engine, EngineError, Forks, Limits, LoadRequest, Loaded,
    Mask, PieceKind, Pixels, Plan, Probe, SamplingDefaults, SeqId, Token, Tokenizer, is_image,
    process_overhead,
};
use memchr::memmem::find;
use serde_json::{Value, json};

use crate::paged::{PAGE_TOKENS, Paged};
use crate::reply::Reply;
use crate::script::{self, Bytes, Rule, Script, Times};
use crate::tokenizer::Greedy;
use crate::top::Top;
use crate::{faults, vision};

pub struct Scripted {
    script: Script,
    path: String,
    tokenizer: Arc<Greedy>,
    limits: Limits,
    sequences: Vec<Sequence>,
    /// Each cell holds a clone, so the count of clones is the cache's use.
    pool: Rc<()>,
    /// Under `Forks::Pages`.
    paged: Option<Paged>,
    logits: Vec<Vec<f32>>,
    tops: Vec<Top>,
}

#[derive(Default)]
struct Sequence {
    cells: Vec<Rc<Cell>>,
    text: Vec<u8>,
    shortest_cut: usize,
    /// Its last change was a step that gave logits.
    decoding: bool,
    /// It was forked or restored to a length for which it has no state.
    lacks_state: bool,
}

#[derive(Clone)]
struct Cell {
    token: Token,
    /// Of the sequence up to and with this token.
    hash: u64,
    text_len: usize,
    _pool: Rc<()>,
}

impl Engine for Scripted {
    const BACKEND: &'static str = "scripted";

    fn probe(_: Option<&str>) -> Probe {
        Probe::default()
    }

    fn tokenizer(request: &LoadRequest) -> Result<Arc<dyn Tokenizer>, EngineError> {
        Ok(Arc::new(Greedy::new(&read_script(&request.path)?)))
    }

    fn plan(request: &LoadRequest) -> Result<Plan, EngineError> {
        let mut plan = Plan::opaque(fs::metadata(&request.path).map_or(0, |metadata| metadata.len()));
        plan.on_cpu.scratch = process_overhead(0);
        Ok(plan)
    }

    fn load(request: &LoadRequest) -> Result<Loaded<Self>, EngineError> {
        let LoadRequest { path, context, cache_tokens, parallel, gpus, .. } = request;
        let mut script = read_script(path)?;
        script.rules.push(Rule { reply: Bytes(b"OK.".to_vec()), ..Rule::default() });
        record(path, &script.record_loads, || {
            let pid = std::process::id();
            json!({"pid": pid, "context": context, "cache_tokens": cache_tokens, "parallel": parallel, "gpus": gpus})
        });
        sleep(Duration::from_millis(script.load_ms));
        if let Some(reason) = script.fail_load {
            return Err(EngineError::Invalid(reason));
        }
        let shortages = match script.out_of_memory {
            Times::Always(always) => u64::MAX * u64::from(always),
            Times::First(times) => times,
        };
        if shortages > 0 && faults::is_among_first(shortages, &format!("{path}.out-of-memory")) {
            return Err(EngineError::OutOfMemory("the script says so".into()));
        }

        let (limits, about) = (limits(&script, request), about(&script));
        let tokenizer = Arc::new(Greedy::new(&script));
        let vision =
            (script.vision && request.vision).then(|| Arc::new(vision::Sizes(tokenizer.clone())) as _);
        let engine = Self {
            script,
            path: path.clone(),
            tokenizer: tokenizer.clone(),
            limits,
            sequences: (0..limits.sequences).map(|_| Sequence::default()).collect(),
            pool: Rc::new(()),
            paged: matches!(limits.forks, Forks::Pages(_)).then(|| Paged::new(&limits)),
            logits: Vec::new(),
            tops: Vec::new(),
        };
        Ok(Loaded { engine, tokenizer, vision, limits, about, cache_layout: String::new() })
    }

    fn submit(&mut self, batch: &Batch) -> Result<(), EngineError> {
        assert!(
            (1..=self.limits.batch_tokens).contains(&batch.tokens.len()),
            "the batch is empty or too large"
        );
        if self.paged.is_none() {
            self.check_room(batch.tokens.len())?;
        }
        sleep(Duration::from_millis(self.script.step_ms));
        let size = || json!({"sequences": batch.chunks.len(), "tokens": batch.tokens.len()});
        record(&self.path, &self.script.record_steps, size);
        let is_of_image = |token: &Token| is_image(*token) == batch.image.is_some();
        assert!(batch.tokens.iter().all(is_of_image), "an image and text share a step");
        self.logits.clear();
        for (chunk, tokens) in batch.iter() {
            assert_eq!(chunk.position, self.sequences[chunk.seq].cells.len(), "a chunk is out of place");
            let tokens_before = self.sequences[chunk.seq].cells.iter().map(|cell| cell.token);
            assert!(
                !self.script.vision || batch.image.is_some() || chunk.shift == vision::shift(tokens_before),
                "a wrong shift"
            );
            assert!(!self.sequences[chunk.seq].lacks_state, "a sequence runs without its state");
            assert!(chunk.position + chunk.len <= self.limits.context, "a sequence is beyond the context");
            assert!(chunk.outputs <= 1 + self.limits.draft_tokens, "a chunk has too many draft tokens");
            let (silent, outputs) = tokens.split_at(chunk.len - chunk.outputs);
            let ends_prompt = !self.sequences[chunk.seq].decoding
                || !silent.is_empty() && !self.stays_in_reply(chunk.seq, tokens);
            for &token in silent {
                self.append(chunk.seq, token);
            }
            let sequence = &mut self.sequences[chunk.seq];
            sequence.decoding = !outputs.is_empty();
            if outputs.is_empty() {
                faults::strike(&self.script.faults, &self.path, &sequence.text, None)?;
            }
            for (index, &token) in outputs.iter().enumerate() {
                let hash = self.append(chunk.seq, token);
                if ends_prompt && index == 0 {
                    record(&self.path, &self.script.record, || self.describe(chunk.seq));
                }
                self.logits.push(self.next_logits(chunk.seq, hash)?);
            }
        }
        if let Some(paged) = &mut self.paged {
            paged.step(batch, |seq| self.sequences[seq].cells.iter().map(|cell| cell.hash).collect());
        }
        Ok(())
    }

    fn collect(&mut self, masks: &[Option<Mask>]) -> Result<(), EngineError> {
        assert!(masks.is_empty() || masks.len() == self.logits.len(), "the masks do not match the rows");
        let Some(count) = self.script.candidates else { return Ok(()) };
        let masks = masks.iter().copied().chain(std::iter::repeat(None));
        self.tops =
            self.logits.iter().zip(masks).map(|(logits, mask)| Top::of(logits, mask, count)).collect();
        Ok(())
    }

    fn candidates(&self, row: usize) -> Option<Candidates<'_>> {
        self.tops.get(row).map(Top::candidates)
    }

    fn logits(&mut self, row: usize) -> Result<&[f32], EngineError> {
        record(&self.path, &self.script.record_rows, || json!(row));
        Ok(&self.logits[row])
    }

    fn encode(&mut self, pixels: Pixels) -> Result<Encoded, EngineError> {
        let (encoded, colour) = vision::encode(pixels);
        record(&self.path, &self.script.record_images, || json!(colour));
        Ok(encoded)
    }

    fn truncate(&mut self, seq: SeqId, len: usize) -> Result<(), EngineError> {
        assert!(len >= self.sequences[seq].shortest_cut, "a sequence cannot be cut to {len}");
        self.sequences[seq] = self.prefix(seq, len, Rc::clone);
        Ok(())
    }

    fn fork(&mut self, from: SeqId, to: SeqId, len: usize) -> Result<(), EngineError> {
        assert!(self.sequences[to].cells.is_empty(), "a fork's target is in use");
        self.sequences[to] = match self.limits.forks {
            Forks::Share | Forks::Pages(_) => self.prefix(from, len, Rc::clone),
            Forks::Copy => {
                self.check_room(len).map(|()| self.prefix(from, len, |cell| Rc::new(Cell::clone(cell))))?
            }
            Forks::Never => panic!("this engine cannot fork"),
        };
        Ok(())
    }

    fn free(&mut self, seq: SeqId) {
        self.sequences[seq] = Sequence::default();
    }

    fn shortest_cut(&self, seq: SeqId) -> usize {
        self.sequences[seq].shortest_cut
    }

    fn save(&mut self, block: &Block) -> Result<Vec<u8>, EngineError> {
        let cells = &self.sequences[block.seq].cells[block.position..][..block.len];
        let saved: Vec<(Token, u64)> = cells.iter().map(|cell| (cell.token, cell.hash)).collect();
        if let Some(paged) = &self.paged {
            assert!(
                paged.read(block.pages).zip(&saved).all(|(hash, it)| hash == it.1),
                "a block has other pages"
            );
        }
        Ok(json!(saved).to_string().into_bytes())
    }

    fn restore(&mut self, block: &Block, bytes: &[u8]) -> Result<(), EngineError> {
        let saved: Vec<(Token, u64)> = serde_json::from_slice(bytes).expect("a block that this engine saved");
        assert_eq!((self.sequences[block.seq].cells.len(), saved.len()), (block.position, block.len));
        match &mut self.paged {
            Some(paged) => paged.write(block.pages, saved.iter().map(|(_, hash)| *hash)),
            None => self.check_room(block.len)?,
        }
        for (token, hash) in saved {
            assert_eq!(self.append(block.seq, token), hash, "a block follows another prefix");
        }
        self.sequences[block.seq].lacks_state = self.limits.cuts != Cuts::Anywhere;
        Ok(())
    }

    fn save_state(&mut self, seq: SeqId) -> Result<Vec<u8>, EngineError> {
        assert!(!self.sequences[seq].lacks_state, "a sequence has no state to save");
        Ok(json!(self.sequences[seq].cells.last().map(|cell| cell.hash)).to_string().into_bytes())
    }

    fn restore_state(&mut self, seq: SeqId, bytes: &[u8]) -> Result<(), EngineError> {
        let sequence = &mut self.sequences[seq];
        (sequence.lacks_state, sequence.shortest_cut) = (false, sequence.cells.len());
        assert_eq!(self.save_state(seq)?, bytes, "a state is another sequence's");
        Ok(())
    }

    fn grow(&mut self, limits: &Limits) -> Result<(), EngineError> {
        assert!(
            (self.limits.cache_tokens + 1..=self.limits.most_cache_tokens).contains(&limits.cache_tokens)
        );
        if self.script.memory_tokens.is_some_and(|most| limits.cache_tokens > most) {
            return Err(EngineError::OutOfMemory("the script says so".into()));
        }
        self.limits.cache_tokens = limits.cache_tokens;
        self.paged.iter_mut().for_each(|paged| paged.grow(limits));
        Ok(())
    }
}

impl Scripted {
    /// Returns the sequence's new hash.
    fn append(&mut self, seq: SeqId, token: Token) -> u64 {
        let sequence = &mut self.sequences[seq];
        let mut hasher = DefaultHasher::new();
        (sequence.cells.last().map(|cell| cell.hash), token).hash(&mut hasher);
        let hash = hasher.finish();
        sequence.text.extend(self.tokenizer.bytes(token));
        sequence.cells.push(Rc::new(Cell {
            token,
            hash,
            text_len: sequence.text.len(),
            _pool: self.pool.clone(),
        }));
        let rewind = self.script.rewind.unwrap_or(usize::MAX);
        sequence.shortest_cut = sequence.shortest_cut.max(sequence.cells.len().saturating_sub(rewind));
        hash
    }

    /// Tells tokens that a grammar forced from a new prompt, which would open another reply.
    fn stays_in_reply(&self, seq: SeqId, tokens: &[Token]) -> bool {
        let added: Vec<u8> = tokens.iter().flat_map(|&token| self.tokenizer.bytes(token)).copied().collect();
        let opens_reply = |text: &[u8]| find(text, self.script.reply_after.as_bytes()).is_some();
        opens_reply(&self.sequences[seq].text) && !opens_reply(&added)
    }

    fn next_logits(&self, seq: SeqId, hash: u64) -> Result<Vec<f32>, EngineError> {
        let text = &self.sequences[seq].text;
        let reply =
            Reply::find(&self.script, text).ok_or_else(|| EngineError::Failed("no rule holds".into()))?;
        let mut logits = reply.logits(&self.tokenizer, hash);
        if faults::strike(&self.script.faults, &self.path, text, Some(reply.output))? {
            logits.fill(f32::NAN);
        }
        Ok(logits)
    }

    fn prefix(&self, seq: SeqId, len: usize, keep: impl Fn(&Rc<Cell>) -> Rc<Cell>) -> Sequence {
        let Sequence { cells, text, shortest_cut, lacks_state, .. } = &self.sequences[seq];
        assert!(len > 0, "a sequence cannot be cut to nothing");
        Sequence {
            cells: cells[..len].iter().map(keep).collect(),
            text: text[..cells[len - 1].text_len].to_vec(),
            shortest_cut: len.min(*shortest_cut),
            lacks_state: *lacks_state || len < *shortest_cut,
            decoding: false,
        }
    }

    fn check_room(&self, tokens: usize) -> Result<(), EngineError> {
        let needed = Rc::strong_count(&self.pool) - 1 + tokens;
        assert!(needed <= self.limits.cache_tokens, "{needed} tokens are over the cache's budget");
        if self.script.real_cache_tokens.is_some_and(|real| needed > real) {
            Err(EngineError::CacheFull)
        } else {
            Ok(())
        }
    }

    fn describe(&self, seq: SeqId) -> Value {
        let Sequence { cells, text, .. } = &self.sequences[seq];
        let pieces = cells.iter().filter_map(|cell| self.tokenizer.pieces.get(cell.token as usize));
        let reserved =
            pieces.filter(|it| it.kind != PieceKind::Text).map(|it| String::from_utf8_lossy(&it.bytes));
        json!({"prompt": String::from_utf8_lossy(text), "reserved": reserved.collect::<Vec<_>>()})
    }
}

fn limits(script: &Script, request: &LoadRequest) -> Limits {
    let usual = Limits::new(request, script.context);
    Limits {
        sequences: script.sequences.unwrap_or(usual.sequences),
        batch_tokens: script.batch_tokens.unwrap_or(usual.batch_tokens),
        draft_tokens: script.draft_tokens,
        forks: match script.forks {
            script::Forks::Share => Forks::Share,
            script::Forks::Pages => Forks::Pages(PAGE_TOKENS),
            script::Forks::Copy => Forks::Copy,
            script::Forks::Never => Forks::Never,
        },
        cuts: match script.rewind {
            None => Cuts::Anywhere,
            Some(0) => Cuts::Never,
            Some(_) => Cuts::Limited,
        },
        scans_whole_cache: script.scans_whole_cache,
        ..usual
    }
}

fn about(script: &Script) -> About {
    let script::Sampling { temperature, top_k, top_p, min_p, repetition_penalty } = script.sampling;
    let tokens = [("bos_token", script.start_token.as_ref()), ("eos_token", script.end_tokens.first())];
    About {
        nudge_by_default: script.nudge_by_default,
        chat_templates: script
            .chat_template
            .iter()
            .map(|source| ("default".to_owned(), source.clone()))
            .collect(),
        special_tokens: tokens
            .into_iter()
            .filter_map(|(name, text)| Some((name.to_owned(), text?.clone())))
            .collect(),
        sampling: SamplingDefaults { temperature, top_k, top_p, min_p, repetition_penalty },
        warnings: script.warnings.clone(),
    }
}

/// Appends a line, in one write so that replicas' lines do not mix.
fn record(script_path: &str, file: &Option<PathBuf>, line: impl FnOnce() -> Value) {
    let Some(file) = file else { return };
    let path = Path::new(script_path).with_file_name("").join(file);
    let opened = OpenOptions::new().create(true).append(true).open(&path);
    if let Err(error) = opened.and_then(|mut file| file.write_all(format!("{}\n", line()).as_bytes())) {
        panic!("cannot record to {}: {error}", path.display());
    }
}

fn read_script(path: &str) -> Result<Script, EngineError> {
    let invalid =
        |error: &dyn std::error::Error| EngineError::Invalid(format!("cannot read {path}: {error}"));
    serde_json::from_slice(&fs::read(path).map_err(|error| invalid(&error))?).map_err(|error| invalid(&error))
}
