//! Counts what a request will be parsed into, before it is. Two bytes of protobuf or JSON can become hundreds.

use drover_chat::{Error, ErrorKind};
use drover_proto::v1;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// A flag and a length come before a gRPC message.
pub(super) const PREFIX_BYTES: usize = 5;
/// A request holds messages, which hold calls. No list lies deeper.
const LEVELS: usize = 2;

/// The strings and messages in a call's body. Text that happens to read as fields counts too, by a little.
pub(super) fn fields(body: &[u8]) -> Result<usize, Error> {
    match body.split_first_chunk::<PREFIX_BYTES>() {
        Some((&[_, length @ ..], message)) if u32::from_be_bytes(length) as usize == message.len() => {
            Ok(count(message, LEVELS))
        }
        // A second message would be parsed without having been counted.
        _ => Err(Error::new(ErrorKind::InvalidRequest, "a call must send exactly one message")),
    }
}

fn count(mut bytes: &[u8], levels: usize) -> usize {
    let mut found = 0;
    while let Ok((tag, kind)) = decode_key(&mut bytes) {
        if kind != WireType::LengthDelimited {
            match skip_field(kind, tag, &mut bytes, DecodeContext::default()) {
                Ok(()) => continue,
                Err(_) => break,
            }
        }
        let length = decode_varint(&mut bytes).ok().and_then(|length| usize::try_from(length).ok());
        let Some((field, rest)) = length.and_then(|length| bytes.split_at_checked(length)) else { break };
        found += 1 + if levels > 1 { count(field, levels - 1) } else { 0 };
        bytes = rest;
    }
    found
}

/// At least the values in the fields that hold JSON.
pub(super) fn json_values(request: &v1::ChatRequest) -> usize {
    let of_messages = request.messages.iter().flat_map(|message| {
        message.tool_calls.iter().map(|call| &call.arguments).chain([&message.opaque, &message.cache_control])
    });
    let texts = of_messages
        .chain(request.tools.iter().flat_map(|tool| [&tool.parameters, &tool.cache_control]))
        .chain(request.response_format.iter().map(|format| &format.schema))
        .chain(&request.chat_template_kwargs);
    texts.flat_map(|text| text.bytes()).filter(|byte| b",[{".contains(byte)).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use prost::Message;

    use super::*;

    fn framed(message: &[u8]) -> Vec<u8> {
        [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_message_and_call_is_counted(calls in prop::collection::vec(0..20usize, 0..20), text in ".*") {
            let message = |&calls: &usize| v1::Message {
                content: text.clone(),
                is_error: true,
                tool_calls: vec![v1::ToolCall::default(); calls],
                ..v1::Message::default()
            };
            let request = v1::ChatRequest { messages: calls.iter().map(message).collect(), ..Default::default() };
            let body = framed(&request.encode_to_vec());
            let texts = if text.is_empty() { 0 } else { calls.len() };
            prop_assert_eq!(fields(&body), Ok(calls.len() + texts + calls.iter().sum::<usize>()));
            prop_assert!(fields(&[framed(&[]), body].concat()).is_err());
        }

        #[test]
        fn any_bytes_can_be_weighed(body in prop::collection::vec(any::<u8>(), 0..200)) {
            prop_assert!(fields(&framed(&body)).unwrap() <= body.len() / 2);
        }
    }
}
