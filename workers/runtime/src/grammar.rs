//! Grammars, on llguidance. A reserved token is special in the trie, so text can never match it.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, SimpleVob, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};

use crate::engine::{Mask, Token};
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
    /// The tokens that are one printable ASCII character, letters first.
    characters: Arc<[Token]>,
}

impl Compiler {
    pub fn new(vocabulary: Arc<Vocabulary>) -> Self {
        let is_character = |(_, piece): &(Token, &[u8])| matches!(piece, [b' '..=b'~']);
        let mut characters: Vec<_> = vocabulary.pieces().filter(is_character).collect();
        characters.sort_by_key(|(_, piece)| (!piece[0].is_ascii_lowercase(), piece[0]));
        characters.dedup_by_key(|(_, piece)| piece[0]);
        let characters = characters.into_iter().map(|(token, _)| token).collect();
        Self { vocabulary, factory: OnceLock::new(), characters }
    }

    pub fn compile(&self, lark: String) -> Result<Grammar, String> {
        let factory =
            self.factory.get_or_init(|| factory(&self.vocabulary)).as_ref().map_err(String::clone)?;
        let parser = factory.create_parser(TopLevelGrammar::from_lark(lark)).map_err(brief)?;
        let mut grammar = Grammar {
            matcher: Matcher::new(Ok(parser)),
            mask: None,
            ahead: VecDeque::new(),
            is_open: None,
            characters: self.characters.clone(),
        };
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
    /// Drafted tokens, each with the mask that follows it.
    ahead: VecDeque<(Token, SimpleVob)>,
    /// What [`Grammar::is_open`] found, until the next token.
    is_open: Option<bool>,
    characters: Arc<[Token]>,
}

impl Grammar {
    /// The tokens that may come next, with the end tokens if the text may end here.
    pub fn mask(&mut self) -> Result<&SimpleVob, String> {
        let mask = self.mask.take().map_or_else(|| self.matcher.compute_mask_or_eos(), Ok).map_err(brief)?;
        Ok(self.mask.insert(mask))
    }

    /// Builds the next mask, and the one after each drafted token for as long as the grammar allows them.
    ///
    /// An error is left for the draw that needs the mask, which will meet it again.
    pub fn build_masks(&mut self, draft: &[Token]) {
        self.ahead.clear();
        if self.mask().is_err() || draft.is_empty() {
            return;
        }
        let mut matcher = self.matcher.clone();
        for &token in draft {
            let last = self.ahead.back().map(|(_, mask)| mask).or(self.mask.as_ref());
            if !last.is_some_and(|mask| mask.is_allowed(token)) {
                break;
            }
            let Ok(mask) = matcher.consume_token(token).and_then(|()| matcher.compute_mask_or_eos()) else {
                break;
            };
            self.ahead.push_back((token, mask));
        }
    }

    /// What [`Grammar::build_masks`] has for the place after `drafted` tokens.
    pub fn built_mask(&self, drafted: usize) -> Option<Mask<'_>> {
        let mut masks = self.mask.iter().chain(self.ahead.iter().map(|(_, mask)| mask));
        masks.nth(drafted).map(SimpleVob::as_slice)
    }

    /// Whether two different characters may come next, so that nothing is forced. That takes microseconds to find
    /// out, and lets the mask wait until the engine is busy.
    fn is_open(&mut self) -> bool {
        let Self { matcher, characters, is_open, .. } = self;
        let mut allowed = characters.iter().filter(|&&token| allows(matcher, token));
        *is_open.get_or_insert_with(|| allowed.nth(1).is_some())
    }

    /// The next token, if the grammar leaves no other.
    pub fn forced_token(&mut self) -> Result<Option<Token>, String> {
        if self.mask.is_none() && self.is_open() {
            return Ok(None);
        }
        let mask = self.mask()?;
        Ok(mask.first_bit_set().filter(|_| mask.num_set() == 1).map(|token| token as Token))
    }

    /// The longest token that may come next, if all the others are its beginnings. Then the text is forced, and only
    /// its division into tokens is left to the model.
    pub fn forced_text(&mut self, vocabulary: &Vocabulary) -> Option<Token> {
        if self.mask.is_none() && self.is_open() {
            return None;
        }
        let mask = self.mask().ok().filter(|mask| mask.num_set() <= MAX_BEGINNINGS)?;
        let longest = mask.iter().max_by_key(|&token| vocabulary.piece(token).len())?;
        let text = vocabulary.piece(longest);
        mask.iter().all(|token| text.starts_with(vocabulary.piece(token))).then_some(longest)
    }

    pub fn allows(&mut self, token: Token) -> bool {
        allows(&mut self.matcher, token)
    }

    pub fn accept(&mut self, token: Token) -> Result<(), String> {
        self.is_open = None;
        self.mask = self.ahead.pop_front().filter(|(drafted, _)| *drafted == token).map(|(_, mask)| mask);
        if self.mask.is_none() {
            self.ahead.clear();
        }
        self.matcher.consume_token(token).map_err(brief)
    }

    /// Whether nothing more can follow.
    pub fn is_complete(&self) -> bool {
        self.matcher.is_stopped()
    }
}

fn allows(matcher: &mut Matcher, token: Token) -> bool {
    matcher.validate_tokens(&[token]).is_ok_and(|valid| valid == 1)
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
    let limits = factory.quiet().limits_mut();
    limits.verbose_errors = false;
    // Each optional property of an object is several items, and an object may have thousands.
    (limits.max_items_in_row, limits.step_max_items) = (20_000, 500_000);
    Ok(factory)
}

fn brief(error: impl ToString) -> String {
    error.to_string().trim_end_matches("\n<non-verbose/>").chars().take(MAX_ERROR_CHARS).collect()
}
