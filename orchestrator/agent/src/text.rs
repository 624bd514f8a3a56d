//! Keeps text that others wrote to a bounded size.

const MAX_LISTED: usize = 100;

/// Keeps about `limit` bytes, from both ends, with a note between them that gives the reason.
pub(crate) fn cut(text: &str, limit: usize, reason: &str) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let head = &text[..text.floor_char_boundary(limit / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - limit / 2)..];
    format!("{head}\n[... cut {reason} ...]\n{tail}")
}

pub(crate) fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let listed = names.by_ref().take(MAX_LISTED).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}
