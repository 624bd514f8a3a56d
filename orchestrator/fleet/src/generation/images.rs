//! What becomes of images on a model that cannot see them.

use drover_chat::{Error, Message, Part, Role, UNSEEN_IMAGE};

/// A tool's image becomes a note, since an agent could never take it back out of its conversation.
pub(super) fn leave_out(messages: &mut [Message], model: &str) -> Result<(), Error> {
    let mut count = 0;
    for message in messages.iter_mut().filter(|message| !message.images.is_empty()) {
        if message.role != Role::Tool {
            return Err(Error::invalid(
                "messages",
                format!("`messages` has an image, but model '{model}' cannot see images"),
            )
            .hint("remove the image, or use a provider's model that has vision"));
        }
        let noted = message.parts().into_iter().map(|part| match part {
            Part::Image(_) => Part::Text(UNSEEN_IMAGE.into()),
            text => text,
        });
        message.content = Message::from_parts(Role::Tool, noted).content;
        count += std::mem::take(&mut message.images).len();
    }
    if count > 0 {
        tracing::warn!(model, count, "the model cannot see images, so those in tool results are left out");
    }
    Ok(())
}
