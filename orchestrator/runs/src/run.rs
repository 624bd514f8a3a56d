//! What is known of a run without reading its events. Its JSON is part of the state folder's format.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use drover_chat::{Caller, Error, ErrorKind, Event, FinishReason, Request, Role, Usage};
use serde::{Deserialize, Serialize};

const TITLE_CHARS: usize = 120;

/// 32 hexadecimal digits. It is shown after `run_`, and its response's id has the same digits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RunId(String);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub id: RunId,
    pub caller: Caller,
    /// The first run of the responses that it continues, or else itself.
    pub chain: RunId,
    /// The name of the API that it came through.
    pub api: String,
    pub model: String,
    /// The start of the last user message.
    pub title: String,
    pub background: bool,
    pub session_id: Option<String>,
    pub status: Status,
    pub created_ms: u64,
    pub ended_ms: Option<u64>,
    /// How many it has had, a finish or an error included.
    pub events: u64,
    /// The approval that it waits for.
    pub approval_id: Option<String>,
    pub usage: Option<Usage>,
    pub error: Option<Error>,
    /// Kept only long enough to be collected.
    pub is_brief: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Queued,
    InProgress,
    Completed,
    Incomplete,
    Failed,
    Cancelled,
}

impl RunId {
    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string())
    }

    /// Takes the id of a run, of its response, or of one of that response's items.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let digits = text.split_once('_').and_then(|(_, rest)| rest.get(..32));
        digits
            .filter(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .map(|it| Self(it.into()))
            .ok_or_else(unknown)
    }

    pub fn digits(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "run_{}", self.0)
    }
}

impl Run {
    /// A run that has yet to be stored. Its `model` is still the name that was asked for.
    pub fn new(api: &str, request: &Request) -> Self {
        let said = request.messages.iter().rfind(|message| message.role == Role::User).map(|it| &it.content);
        let words = said.or(request.raw_prompt.as_ref()).into_iter().flat_map(|text| text.split_whitespace());
        let title =
            words.flat_map(|word| [' '].into_iter().chain(word.chars())).skip(1).take(TITLE_CHARS).collect();
        let id = RunId::random();
        Self {
            chain: id.clone(),
            id,
            api: api.into(),
            model: request.model.clone(),
            title,
            background: request.background,
            session_id: request.session_id.clone(),
            created_ms: now_ms(),
            ..Self::default()
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ended_ms.is_some()
    }

    pub(crate) fn see(&mut self, at_ms: u64, item: &Result<Event, Error>) {
        self.events += 1;
        self.status = match item {
            Ok(Event::Finish(finish)) => {
                self.usage = Some(finish.usage);
                let is_cut = matches!(finish.reason, FinishReason::Length | FinishReason::Refusal);
                if is_cut { Status::Incomplete } else { Status::Completed }
            }
            Ok(_) => Status::InProgress,
            Err(error) if error.kind == ErrorKind::Cancelled => Status::Cancelled,
            Err(_) => Status::Failed,
        };
        self.error = item.as_ref().err().cloned();
        self.ended_ms = (self.status != Status::InProgress).then_some(at_ms);
        self.approval_id = match item {
            Ok(Event::ApprovalRequired { approval_id, .. }) => Some(approval_id.clone()),
            _ => None,
        };
    }
}

impl Status {
    pub fn label(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::InProgress => "in_progress",
            Self::Completed => "completed",
            Self::Incomplete => "incomplete",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

pub(crate) fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64)
}

/// Another key learns nothing, not even that the id exists.
pub(crate) fn unknown() -> Error {
    Error::new(ErrorKind::NotFound, "this key has no stored run or response with that id")
        .hint("it may have been deleted, or be older than `[server] run_retention`")
}
