//! Grammars, on llguidance. A reserved token is special in the trie, so text can never match it.

use std::sync::{Arc, OnceLock};

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, SimpleVob, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};

use crate::engine::Token;
use crate::vocabulary::Vocabulary;

/// The trie cannot hold longer pieces. Their text can still be made of shorter ones.
const MAX_PIECE_BYTES: usize = 1000;

/// Errors quote the grammar, which may be large.
const MAX_ERROR_CHARS: usize = 600;

/// A larger mask is not searched for forced text.
const MAX_BEGINNINGS: usize = 32;

pub struct Compiler {
    vocabulary: Arc<Vocabulary>,
    /// Built on first use: it takes time and memory, and most workers never see a grammar.
    factory: OnceLock<Result<ParserFactory, String>>,
}

impl Compiler {
    pub fn new(vocabulary: Arc<Vocabulary>) -> Self {
        Self { vocabulary, factory: OnceLock::new() }
    }

    pub fn compile(&self, lark: String) -> Result<Grammar, String> {
        let factory =
            self.factory.get_or_init(|| factory(&self.vocabulary)).as_ref().map_err(String::clone)?;
        let parser = factory.create_parser(TopLevelGrammar::from_lark(lark)).map_err(brief)?;
        let mut grammar = Grammar { matcher: Matcher::new(Ok(parser)), mask: None };
        // The first mask is the slow one, and finds a grammar that admits nothing.
        grammar.mask()?;
        Ok(grammar)
    }
}

/// One generation's place in its grammar.
#[derive(Clone)]
pub struct Grammar {
    matcher: Matcher,
    /// Kept until the next token.
    mask: Option<SimpleVob>,
}

impl Grammar {
    /// The tokens that may come next, with the end tokens if the text may end here.
    pub fn mask(&mut self) -> Result<&SimpleVob, String> {
        let mask = self.mask.take().map_or_else(|| self.matcher.compute_mask_or_eos(), Ok).map_err(brief)?;
        Ok(self.mask.insert(mask))
    }

    /// The next token, if the grammar leaves no other.
    pub fn forced_token(&mut self) -> Result<Option<Token>, String> {
        let mask = self.mask()?;
        Ok(mask.first_bit_set().filter(|_| mask.num_set() == 1).map(|token| token as Token))
    }

    /// The longest token that may come next, if all the others are its beginnings. Then the text is forced, and only
    /// its division into tokens is left to the model.
    pub fn forced_text(&mut self, vocabulary: &Vocabulary) -> Option<Token> {
        let mask = self.mask().ok().filter(|mask| mask.num_set() <= MAX_BEGINNINGS)?;
        let longest = mask.iter().max_by_key(|&token| vocabulary.piece(token).len())?;
        let text = vocabulary.piece(longest);
        mask.iter().all(|token| text.starts_with(vocabulary.piece(token))).then_some(longest)
    }

    pub fn allows(&mut self, token: Token) -> bool {
        self.matcher.validate_tokens(&[token]).is_ok_and(|valid| valid == 1)
    }

    pub fn accept(&mut self, token: Token) -> Result<(), String> {
        self.mask = None;
        self.matcher.consume_token(token).map_err(brief)
    }

    /// Whether nothing more can follow.
    pub fn is_complete(&self) -> bool {
        self.matcher.is_stopped()
    }
}

fn factory(vocabulary: &Vocabulary) -> Result<ParserFactory, String> {
    let word = |(token, piece): (Token, &[u8])| {
        if piece.is_empty() || piece.len() > MAX_PIECE_BYTES || piece.contains(&TokTrie::SPECIAL_TOKEN_MARKER)
        {
            Vec::new()
        } else if vocabulary.is_reserved(token) || vocabulary.is_end(token) {
            [&[TokTrie::SPECIAL_TOKEN_MARKER], piece].concat()
        } else {
            piece.to_vec()
        }
    };
    let words: Vec<_> = vocabulary.pieces().map(word).collect();
    let end =
        *vocabulary.ends().first().ok_or("this model has no end token, so it cannot follow a grammar")?;
    let trie =
        TokTrie::from(&TokRxInfo::new(words.len() as u32, end), &words).with_eos_tokens(vocabulary.ends());
    let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
    let mut factory = ParserFactory::new_simple(&environment).map_err(brief)?;
    factory.quiet().limits_mut().verbose_errors = false;
    Ok(factory)
}

fn brief(error: impl ToString) -> String {
    error.to_string().trim_end_matches("\n<non-verbose/>").chars().take(MAX_ERROR_CHARS).collect()
}
