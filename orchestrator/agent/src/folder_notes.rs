//! Tells the model what is in its work folder, without spoiling the prefix cache.
//!
//! The note opens the first user message, after the system prompt and tools that all conversations share. A
//! conversation keeps the note that it began with, so that its later requests start as its earlier ones did.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use drover_chat::{Request, Role};
use parking_lot::Mutex;

/// Far more than any cache holds. An older conversation gets a new note.
const REMEMBERED: usize = 1024;

#[derive(Default)]
pub(crate) struct FolderNotes {
    hasher: RandomState,
    notes: Mutex<VecDeque<(u64, String)>>,
}

impl FolderNotes {
    /// Gives the note that it added. A run that is resumed names the one that it `had`.
    pub(crate) fn add(&self, request: &mut Request, current: String, had: Option<String>) -> Option<String> {
        let has_begun = request.messages.iter().any(|message| message.role == Role::Assistant);
        let first = request.messages.iter_mut().find(|message| message.role == Role::User)?;
        let key =
            self.hasher.hash_one((&request.caller, &request.session_id, &request.workdir, &first.content));
        let mut notes = self.notes.lock();
        let earlier = notes.iter().position(|(known, _)| *known == key).and_then(|at| notes.remove(at));
        let note = had.or(earlier.filter(|_| has_begun).map(|(_, note)| note)).unwrap_or(current);
        if !note.is_empty() {
            first.content = format!("{note}\n\n{}", first.content);
            first.images.iter_mut().for_each(|(at, _)| *at += note.len() + 2);
        }
        notes.push_front((key, note.clone()));
        notes.truncate(REMEMBERED);
        Some(note)
    }
}
