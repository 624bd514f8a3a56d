//! Turns a request into tokens. Every input is checked before any is computed.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};

use drover_proto::worker::embed_refusal::Reason;
use drover_proto::worker::{
    EmbedInput, EmbedRefusal, EmbedRequest, EmbedResponse, Handshake, embed_response,
};
use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc::unbounded_channel;
use tonic::Status;

use super::queue::{Job, Results};
use crate::engine::{AboutEmbedder, EmbedderInput as Input, EngineError, InputTokenizer, PairFrame, Token};
use crate::pieces::encode_in_pieces;

pub struct Intake {
    tokenizer: Arc<dyn InputTokenizer>,
    about: AboutEmbedder,
    parallel: u32,
    /// The tokens around every input.
    opening: Vec<Token>,
    closing: Vec<Token>,
    queue: mpsc::Sender<Job>,
}

impl Intake {
    pub(super) fn new(
        tokenizer: Arc<dyn InputTokenizer>,
        about: AboutEmbedder,
        parallel: u32,
        queue: mpsc::Sender<Job>,
    ) -> Result<Self, EngineError> {
        // Tokenizers do not list their frame, but show it around any text.
        let (bare, framed) = (tokenizer.encode("a", false)?, tokenizer.encode("a", true)?);
        let start = framed.windows(bare.len().max(1)).position(|window| window == bare).ok_or_else(|| {
            EngineError::Invalid("the model's tokenizer cannot read plain text; download it again".into())
        })?;
        let (opening, closing) = (framed[..start].to_vec(), framed[start + bare.len()..].to_vec());
        if about.context <= about.pairs.as_ref().map_or(opening.len() + closing.len(), PairFrame::tokens) {
            let context = about.context;
            return Err(EngineError::Invalid(format!("a `context` of {context} holds no text; raise it")));
        }
        Ok(Self { tokenizer, about, parallel, opening, closing, queue })
    }

    pub fn handshake(&self) -> Handshake {
        Handshake {
            context: self.about.context as u32,
            cache_tokens: self.about.context as u32,
            parallel: self.parallel,
            vocabulary_size: self.about.vocabulary as u32,
            embedding_dimensions: self.about.dimensions as u32,
            warnings: self.about.warnings.clone(),
            ..Handshake::default()
        }
    }

    /// Dropping the stream cancels the work, tokenizing included. `thread` is held while that takes one.
    pub fn embed(
        self: Arc<Self>,
        request: EmbedRequest,
        thread: impl Send + 'static,
    ) -> BoxStream<'static, Result<EmbedResponse, Status>> {
        // The request's own size bounds this queue.
        let (results, mut received) = unbounded_channel();
        tokio::task::spawn_blocking(move || {
            let _held = thread;
            match self.prepare(request, &results) {
                // This fails only when the engine has, and then the process is exiting.
                Ok(job) => drop(self.queue.send(job)),
                Err(refusal) => drop(results.send(Ok(embed_response::Kind::Refused(refusal)))),
            }
        });
        let kinds = stream::poll_fn(move |context| received.poll_recv(context));
        kinds.map(|kind| kind.map(|kind| EmbedResponse { kind: Some(kind) })).boxed()
    }

    fn prepare(&self, request: EmbedRequest, results: &Results) -> Result<Job, EmbedRefusal> {
        let most = self.about.dimensions;
        let dimensions = request.dimensions.map_or(most, |asked| asked as usize);
        if !(1..=most).contains(&dimensions) {
            return Err(refusal(Reason::Dimensions, dimensions, most));
        }
        let pairs = self.about.pairs.as_ref();
        let query = pairs.map(|frame| self.encode(&request.query, &frame.query_margins)).transpose()?;
        let mut inputs = VecDeque::new();
        for (index, input) in (0..).zip(request.inputs).take_while(|_| !results.is_closed()) {
            let input = match pairs.zip(query.as_ref()) {
                Some((frame, query)) => self.pair(frame, query, &input.text, request.truncate),
                None => self.tokenize(input, request.truncate),
            };
            inputs.push_back(input.map_err(|refusal| EmbedRefusal { index, ..refusal })?);
        }
        Ok(Job { inputs, dimensions, results: results.clone() })
    }

    fn tokenize(&self, input: EmbedInput, truncate: bool) -> Result<Input, EmbedRefusal> {
        let AboutEmbedder { context, vocabulary, .. } = self.about;
        let encoded;
        let body = if input.tokens.is_empty() {
            encoded = self.encode(&input.text, &Default::default())?;
            &encoded
        } else {
            // Ids come with their frame or without it, depending on how the client called its tokenizer.
            let ids = input.tokens.strip_prefix(&*self.opening).unwrap_or(&input.tokens);
            ids.strip_suffix(&*self.closing).unwrap_or(ids)
        };
        if let Some(&id) = body.iter().find(|&&id| id as usize >= vocabulary) {
            return Err(refusal(Reason::UnknownToken, id as usize, vocabulary));
        }
        let frame = self.opening.len() + self.closing.len();
        let length = body.len() + frame;
        if length == 0 {
            return Err(EmbedRefusal {
                message: "it has no tokens".into(),
                ..refusal(Reason::Unreadable, 0, 0)
            });
        }
        if length > context && !truncate {
            return Err(refusal(Reason::TooLong, length, context));
        }
        let kept = &body[..length.min(context) - frame];
        let tokens = [&self.opening, kept, &self.closing].concat();
        Ok(Input { second_segment: tokens.len(), tokens, truncated: length > context })
    }

    fn pair(
        &self,
        frame: &PairFrame,
        query: &[Token],
        document: &str,
        truncate: bool,
    ) -> Result<Input, EmbedRefusal> {
        let document = self.encode(document, &frame.document_margins)?;
        let length = frame.tokens() + query.len() + document.len();
        if length > self.about.context && !truncate {
            return Err(refusal(Reason::TooLong, length, self.about.context));
        }
        Ok(frame.join(query, &document, self.about.context))
    }

    fn encode(&self, text: &str, [before, after]: &[String; 2]) -> Result<Vec<Token>, EmbedRefusal> {
        let encoded =
            encode_in_pieces(&format!("{before}{text}{after}"), |piece| self.tokenizer.encode(piece, false));
        encoded
            .map_err(|error| EmbedRefusal { message: error.to_string(), ..refusal(Reason::Unreadable, 0, 0) })
    }
}

fn refusal(reason: Reason, found: usize, limit: usize) -> EmbedRefusal {
    EmbedRefusal {
        reason: reason.into(),
        found: found as u32,
        limit: limit as u32,
        ..EmbedRefusal::default()
    }
}
