//! A conversation's images on their way to a worker.

use std::borrow::Cow;

use drover_chat::{Error, Image, Message, Part, Role, UNSEEN_IMAGE};
use drover_proto::MAX_MESSAGE_BYTES;
use drover_proto::worker::PromptImage;

/// For the rest of a worker's request: its grammar, and what it has generated before a restart.
const MARGIN_BYTES: usize = 4 << 20;

pub(super) fn on_wire(images: &[(usize, Image)], text_bytes: usize) -> Result<Vec<PromptImage>, Error> {
    let most = (MAX_MESSAGE_BYTES - MARGIN_BYTES).saturating_sub(text_bytes);
    let bytes: usize = images.iter().map(|(_, image)| image.bytes().len()).sum();
    if bytes > most {
        let message = format!("the images in `messages` have {bytes} bytes, and the limit is {most}");
        return Err(Error::invalid("messages", message).hint("remove the older ones, or scale them down"));
    }
    let wire = |(offset, image): &(usize, Image)| PromptImage {
        offset: *offset as u32,
        file: image.bytes().to_vec(),
        place: image
            .field()
            .map_or_else(|| "an image in a tool's result".into(), |field| format!("`{field}`")),
    };
    Ok(images.iter().map(wire).collect())
}

/// Without vision, a tool's image becomes a note, since an agent could never take it back out of its conversation.
pub(super) fn for_model<'m>(
    messages: &'m [Message],
    sees: bool,
    model: &str,
) -> Result<Cow<'m, [Message]>, Error> {
    if sees || messages.iter().all(|message| message.images.is_empty()) {
        return Ok(messages.into());
    }
    let mut messages = messages.to_vec();
    let mut count = 0;
    for message in messages.iter_mut().filter(|message| !message.images.is_empty()) {
        if message.role != Role::Tool {
            return Err(Error::invalid(
                "messages",
                format!("`messages` has an image, but model '{model}' cannot see images"),
            )
            .hint(
                "remove the image, or use a model with vision; a GGUF model needs its `projector` for that",
            ));
        }
        let noted = message.parts().into_iter().map(|part| match part {
            Part::Image(_) => Part::Text(UNSEEN_IMAGE.into()),
            text => text,
        });
        message.content = Message::from_parts(Role::Tool, noted).content;
        count += std::mem::take(&mut message.images).len();
    }
    tracing::warn!(model, count, "the model cannot see images, so those in tool results are left out");
    Ok(messages.into())
}
