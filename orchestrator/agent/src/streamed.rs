//! A call whose arguments are sent as they are written.

use drover_chat::{Arguments, Error, ErrorKind, Event, ToolCall};

pub(crate) struct Streamed {
    id: String,
    name: String,
    text: String,
    pub(crate) for_client: bool,
    /// What came in the middle of the call, where no API has room for it.
    pub(crate) held: Vec<Event>,
}

impl Streamed {
    pub(crate) fn new(id: String, name: String, for_client: bool) -> Self {
        Self { id, name, text: String::new(), for_client, held: Vec::new() }
    }

    pub(crate) fn extend(&mut self, text: String) -> Event {
        self.text.push_str(&text);
        let (tool_call_id, tool_name) = (self.id.clone(), self.name.clone());
        Event::ToolArguments { tool_call_id, tool_name, text, for_client: self.for_client }
    }

    /// Whether `call` is the one that was sent. If so it gets that one's id.
    pub(crate) fn claim(&self, call: &mut ToolCall) -> bool {
        let sent = serde_json::from_str::<Arguments>(&self.text);
        let is_same = call.name == self.name && sent.is_ok_and(|sent| sent == call.arguments);
        if is_same {
            call.id.clone_from(&self.id);
        }
        is_same
    }

    /// The SDKs would take what they have for a whole call if the response went on, so it must not.
    pub(crate) fn abandon(&self) -> Result<(), Error> {
        if !self.for_client {
            return Ok(());
        }
        let message =
            format!("the model's call to `{}` turned out malformed after part of it was sent", self.name);
        Err(Error::new(ErrorKind::Upstream, message).hint(
            "send the request again; without `stream_tool_arguments`, such a call is repaired or retried",
        ))
    }
}
