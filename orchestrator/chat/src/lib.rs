//! Drover's vocabulary, free of I/O and of any wire format.
//!
//! A front end turns what it receives into a [`Request`], and a stream of [`Event`]s or an [`Error`] back
//! into its own dialect.
//!
//! Stored runs keep these types as JSON, so their serde form is part of the state folder's format: a field may be added,
//! with a default, but not renamed.
//!
//! For a local model, a [`Template`] turns a [`Conversation`] into a prompt, a grammar where the request asks for
//! one, and a [`Parser`] that reads the reply in the model's [`ToolFormat`].
#![forbid(unsafe_code)]

mod conversation;
mod embedding;
mod error;
mod event;
mod format;
mod grammar;
mod image;
mod keep_alive;
pub mod limits;
mod message;
mod options;
mod parser;
mod python;
mod reading;
mod request;
mod reserved;
pub mod schema;
mod template;
pub mod units;

pub use conversation::{Conversation, Detail};
pub use embedding::{EmbedInput, EmbedRequest, Embedding, Embeddings, Ranked, Ranking, RerankRequest};
pub use error::{Error, ErrorKind};
pub use event::{Event, FileCard, Finish, FinishReason, Logprob, Timings, TokenLogprobs, Usage};
pub use format::ToolFormat;
pub use image::{Image, ImageError, UNSEEN_IMAGE};
pub use keep_alive::KeepAlive;
pub use message::{Arguments, Message, NUDGE, Opaque, Part, Role, ToolCall, ToolSpec};
pub use options::Options;
pub use parser::{Parsed, Parser, ParserConfig, past_arguments};
pub use request::{Caller, Request, ResponseFormat, Storage, ToolChoice};
pub use template::{Prepared, Template, TemplateSource, ThinkingBudget};
