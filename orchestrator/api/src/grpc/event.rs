//! Writes a `ChatEvent`.

use drover_chat::{
    Arguments, Event, FileCard, Finish, FinishReason, Logprob, Message, Part, TokenLogprobs, ToolCall, Usage,
};
use drover_proto::v1;
use drover_proto::v1::chat_event::Event as Wire;
use serde_json::{Value, json};

pub(super) fn write(event: Event) -> v1::ChatEvent {
    let event = match event {
        Event::Started { model, prompt_tokens } => Wire::Started(v1::Started { model, prompt_tokens }),
        Event::Text(text) => Wire::Text(text),
        Event::Reasoning(text) => Wire::Reasoning(text),
        Event::ReasoningSignature(signature) => Wire::ReasoningSignature(signature),
        Event::Logprobs(tokens) => {
            Wire::Logprobs(v1::Logprobs { tokens: tokens.into_iter().map(token).collect() })
        }
        Event::ToolArguments { tool_call_id, tool_name, text, .. } => {
            Wire::ToolArguments(v1::ToolArguments { tool_call_id, tool_name, text })
        }
        Event::ToolCall(call) => Wire::ToolCall(tool_call(call)),
        Event::ToolStart(call) => Wire::ToolStart(v1::ToolStart {
            tool_call_id: call.id,
            tool_name: call.name,
            arguments: text(call.arguments),
        }),
        Event::ToolOutput { tool_call_id, text } => Wire::ToolOutput(v1::ToolOutput { tool_call_id, text }),
        Event::ToolEnd { tool_call_id, result, is_error, files } => {
            let files = files.into_iter().map(file).collect();
            Wire::ToolEnd(v1::ToolEnd { tool_call_id, result, is_error, files })
        }
        Event::ApprovalRequired { tool_call_id, approval_id, tool_name, arguments, preview } => {
            let (arguments, preview) = (text(arguments), preview.unwrap_or_default());
            Wire::ApprovalRequired(v1::ApprovalRequired {
                tool_call_id,
                approval_id,
                tool_name,
                arguments,
                preview,
            })
        }
        Event::Nudge { attempt } => Wire::Nudge(v1::Nudge { attempt }),
        Event::WorkerRestarted { reason } => Wire::WorkerRestarted(v1::WorkerRestarted { reason }),
        Event::Finish(end) => Wire::Finish(finish(end)),
    };
    v1::ChatEvent { event: Some(event) }
}

fn finish(Finish { reason, usage, timings, messages }: Finish) -> v1::Finish {
    let (reason, stop_sequence) = match reason {
        FinishReason::Stop => ("stop", String::new()),
        FinishReason::StopSequence(matched) => ("stop_sequence", matched),
        FinishReason::Length => ("length", String::new()),
        FinishReason::ToolCalls => ("tool_calls", String::new()),
        FinishReason::Refusal => ("refusal", String::new()),
    };
    let [queue_ms, load_ms, prompt_ms, generation_ms] = timings.in_ms();
    v1::Finish {
        timings: Some(v1::Timings { queue_ms, load_ms, prompt_ms, generation_ms }),
        reason: reason.into(),
        stop_sequence,
        usage: Some(self::usage(usage)),
        messages: messages.into_iter().map(message).collect(),
    }
}

pub(super) fn usage(usage: Usage) -> v1::Usage {
    let Usage { prompt_tokens, cached_tokens, completion_tokens, reasoning_tokens, retry_prompt_tokens } =
        usage;
    v1::Usage { prompt_tokens, cached_tokens, completion_tokens, reasoning_tokens, retry_prompt_tokens }
}

pub(super) fn file(FileCard { id, name, bytes, media_type }: FileCard) -> v1::File {
    v1::File { id, name, bytes, media_type }
}

fn message(message: Message) -> v1::Message {
    v1::Message {
        parts: if message.images.is_empty() {
            Vec::new()
        } else {
            message.parts().into_iter().map(part).collect()
        },
        role: json!(message.role).as_str().unwrap_or_default().into(),
        content: message.content,
        reasoning: message.reasoning,
        tool_calls: message.tool_calls.into_iter().map(tool_call).collect(),
        tool_call_id: message.tool_call_id.unwrap_or_default(),
        is_error: message.is_error,
        opaque: message.opaque.map(|opaque| json!(opaque).to_string()).unwrap_or_default(),
        cache_control: message.cache_control.map(|mark| mark.to_string()).unwrap_or_default(),
    }
}

fn part(part: Part) -> v1::Part {
    let kind = match part {
        Part::Text(text) => v1::part::Kind::Text(text),
        Part::Image(image) => v1::part::Kind::Image(image.bytes().into()),
    };
    v1::Part { kind: Some(kind) }
}

fn tool_call(call: ToolCall) -> v1::ToolCall {
    v1::ToolCall { id: call.id, name: call.name, arguments: text(call.arguments) }
}

fn token(token: TokenLogprobs) -> v1::TokenLogprobs {
    let logprob = |Logprob { bytes, logprob }| v1::Logprob {
        token: String::from_utf8_lossy(&bytes).into_owned(),
        bytes,
        logprob,
    };
    v1::TokenLogprobs {
        chosen: Some(logprob(token.chosen)),
        top: token.top.into_iter().map(logprob).collect(),
    }
}

fn text(arguments: Arguments) -> String {
    Value::Object(arguments).to_string()
}
