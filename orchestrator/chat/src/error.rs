//! The one error type that crosses crates. Front ends map its kind to a status.

use serde::{Deserialize, Serialize};

/// What failed and why, and what to do about it.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
#[error("{message}{}", hint.as_ref().map(|hint| format!("\nhint: {hint}")).unwrap_or_default())]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// The remedy.
    pub hint: Option<String>,
    /// The request field at fault.
    pub field: Option<String>,
    /// In seconds, where it is known when an overload will have passed.
    pub retry_after: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    InvalidRequest,
    ContextOverflow {
        prompt_tokens: u32,
        limit: u32,
    },
    Unauthenticated,
    PermissionDenied,
    /// No such model, file or approval.
    NotFound,
    /// A full queue, or a provider's rate limit.
    Overloaded,
    /// The model does not fit in memory, or its files on the disk.
    NoRoom,
    /// The model's files, its template or its worker cannot be used.
    LoadFailed,
    /// The worker died, and the answer could not be resumed.
    WorkerDied,
    /// A provider or the model hub failed.
    Upstream,
    /// The service is stopping.
    Unavailable,
    /// A stored run was cancelled.
    Cancelled,
    Internal,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: None, field: None, retry_after: None }
    }

    /// A request field that cannot be honoured. The message should name the field too.
    pub fn invalid(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: Some(field.into()), ..Self::new(ErrorKind::InvalidRequest, message) }
    }

    pub fn context_overflow(prompt_tokens: u32, limit: u32) -> Self {
        // Claude Code matches on this wording to compact its conversation.
        let message = format!("prompt is too long: {prompt_tokens} tokens > {limit} maximum");
        Self::new(ErrorKind::ContextOverflow { prompt_tokens, limit }, message)
            .hint("shorten the conversation, or raise the model's `context` in the config")
    }

    pub fn stopping() -> Self {
        Self::new(ErrorKind::Unavailable, "the service is stopping")
            .hint("send the request again once it is back")
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

impl ErrorKind {
    /// A stable name for programs and logs.
    pub fn label(self) -> &'static str {
        match self {
            Self::InvalidRequest => "invalid_request",
            Self::ContextOverflow { .. } => "context_length_exceeded",
            Self::Unauthenticated => "unauthenticated",
            Self::PermissionDenied => "permission_denied",
            Self::NotFound => "not_found",
            Self::Overloaded => "overloaded",
            Self::NoRoom => "no_room",
            Self::LoadFailed => "load_failed",
            Self::WorkerDied => "worker_died",
            Self::Upstream => "upstream_failed",
            Self::Unavailable => "unavailable",
            Self::Cancelled => "cancelled",
            Self::Internal => "internal",
        }
    }
}
