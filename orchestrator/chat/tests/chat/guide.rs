//! llguidance as a worker runs it, over a vocabulary of single bytes and reserved tokens.

use std::sync::Arc;

use drover_chat::{Error, Prepared, Template, ToolFormat};
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};

use crate::installed::{markers, source};
use crate::support::{Ask, Outcome, read, template};

const END: u32 = 256;

pub struct Model {
    pub name: String,
    pub template: Template,
    reserved: Vec<String>,
    factory: ParserFactory,
    reasons: bool,
}

impl Model {
    /// With `reserves`, the template's markers are tokens. Without, they are plain text.
    pub fn new(name: &str, format: Option<ToolFormat>, reserves: bool) -> Self {
        let source = source(name);
        let reserved = if reserves { markers(&source) } else { Vec::new() };
        let special = |text: &&str| [&[TokTrie::SPECIAL_TOKEN_MARKER], text.as_bytes()].concat();
        let bytes = (0..=255).map(|byte| vec![byte]);
        let words: Vec<_> = bytes.chain(["<end>"].iter().chain(&reserved).map(special)).collect();
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, END), &words);
        let mut factory =
            ParserFactory::new_simple(&(Arc::new(ApproximateTokEnv::new(trie)) as TokEnv)).unwrap();
        factory.quiet();
        Self {
            name: format!("{name}, reserves: {reserves}"),
            template: template(&source, &reserved, format).unwrap(),
            reserved: reserved.into_iter().map(Into::into).collect(),
            factory,
            reasons: true,
        }
    }

    /// Has a template that always opens a think block close it too.
    pub fn past_reasoning(self) -> Self {
        let reasons = !matches!(self.template.format(), ToolFormat::MiniMaxM2 | ToolFormat::KimiK3);
        Self { reasons, ..self }
    }

    fn prepare(&self, ask: &Ask) -> Result<Prepared, Error> {
        let mut ask = ask.clone();
        ask.options.thinking_budget = (!self.reasons).then_some(0);
        ask.of(&self.template)
    }

    pub fn compile(&self, ask: &Ask) -> Result<Matcher, String> {
        let grammar = self.prepare(ask).map_err(|error| error.message)?.grammar.unwrap();
        let parser = self.factory.create_parser(TopLevelGrammar::from_lark(grammar));
        Ok(Matcher::new(Ok(parser.map_err(|error| error.to_string())?)))
    }

    /// Whether the grammar lets the model write `output` and end its turn.
    pub fn admits(&self, ask: &Ask, output: &str) -> bool {
        let mut matcher = self.compile(ask).unwrap_or_else(|error| panic!("{}: {error}", self.name));
        let mut rest = output.as_bytes();
        while let Some(&byte) = rest.first() {
            let reserved =
                self.reserved.iter().zip(END + 1..).find(|(text, _)| rest.starts_with(text.as_bytes()));
            let (length, token) = reserved.map_or((1, byte.into()), |(text, id)| (text.len(), id));
            if !matcher.compute_mask_or_eos().unwrap().is_allowed(token) {
                return false;
            }
            matcher.consume_token(token).unwrap();
            rest = &rest[length..];
        }
        matcher.compute_mask_or_eos().unwrap().is_allowed(END)
    }

    /// What a model that knows nothing writes under the grammar. None if it runs on too long.
    pub fn babble(&self, matcher: &Matcher, random: &mut fastrand::Rng) -> Option<String> {
        let (mut matcher, mut output) = (matcher.deep_clone(), Vec::new());
        // It leans towards whatever ends a value, or few runs would finish.
        let own: &[_] = match self.template.format() {
            ToolFormat::Dsml => &["</｜DSML｜parameter>", "</"],
            ToolFormat::MiniMaxM2 => &["</parameter>"],
            ToolFormat::MiniMaxM3 => &["]<]minimax[>[</", "]<]minimax[>["],
            ToolFormat::KimiK3 => &["<|close|>argument<|sep|>", "<|close|>response<|sep|>"],
            ToolFormat::Muse => &["</atem:parameter>", " to=plan", "<|eom|>"],
            _ => &["\n</parameter>\n", "</arg_value>", "<|\"|>"],
        };
        let enders = [own, &["\"", "'", "]", "}", ",", ")", "</think>"]].concat();
        let mut queued: Vec<u8> = Vec::new();
        while output.len() < 1500 {
            let mask = matcher.compute_mask_or_eos().unwrap();
            let allowed: Vec<_> = mask.iter().filter(|token| !(127..END).contains(token)).collect();
            let allowed = if allowed.is_empty() { mask.iter().collect() } else { allowed };
            if queued.is_empty() && random.u8(..3) == 0 {
                queued = random.choice(&enders)?.bytes().rev().collect();
            }
            let token = match queued.pop().map(u32::from).filter(|token| allowed.contains(token)) {
                Some(token) => token,
                None => {
                    queued.clear();
                    if random.u8(..6) == 0 { *allowed.last()? } else { random.choice(allowed)? }
                }
            };
            match token {
                END => return Some(String::from_utf8(output).unwrap()),
                0..END => output.push(token as u8),
                _ => output.extend(self.reserved[(token - END - 1) as usize].bytes()),
            }
            matcher.consume_token(token).unwrap();
        }
        None
    }

    /// Parses `output`, less the stop string that the worker would remove.
    pub fn parse(&self, ask: &Ask, output: &str) -> Outcome {
        let mut prepared = self.prepare(ask).unwrap();
        let output = prepared.stop.iter().find_map(|stop| output.strip_suffix(stop)).unwrap_or(output);
        read(&mut prepared.parser, [output], false)
    }
}
