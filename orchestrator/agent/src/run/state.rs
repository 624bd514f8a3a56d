//! All that the loop knows between two of its steps. A background run stores it as a checkpoint.
//!
//! Its JSON is part of the state folder's format: a field may be added, but not renamed.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::time::SystemTime;

use drover_chat::{FinishReason, Timings, ToolCall, Usage};
use serde::{Deserialize, Serialize};

use crate::nudge::Nudges;
use crate::output::Spacing;
use crate::plan::Plan;
use crate::repeats::Repeats;
use crate::reply::Attempt;
use crate::transcript::Transcript;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    pub transcript: Transcript,
    pub stage: Stage,
    pub nudges: Nudges,
    pub repeats: Repeats,
    pub usage: Usage,
    pub timings: Timings,
    pub calls_left: u32,
    pub call_ids: HashSet<String>,
    /// Turns asked for again because a call to the client's tools was unusable.
    pub retries: u32,
    /// Known once the model has accepted the first turn.
    pub first_prompt_tokens: Option<u32>,
    /// The last turn's, until each has its result.
    pub calls: Option<Calls>,
    /// The server tools that the model has called.
    pub used_tools: BTreeSet<String>,
    pub folder_note: Option<String>,
    pub spacing: Spacing,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// The request's `tool_choice` holds. Later it would force calls for ever.
    #[default]
    Opening,
    Working,
    /// Calls are over, but the tools stay in the prompt, which keeps it cached.
    Closing,
    /// That gave no answer, so the model is asked once more with the tools out of sight.
    Insisting,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Calls {
    /// Those that the loop answers, one after another, since a later one may depend on an earlier one's effect.
    pub ours: VecDeque<Attempt>,
    /// Of the first of those.
    pub phase: Phase,
    /// The model keeps repeating itself, so the rest are not run.
    pub is_stuck: bool,
    /// For the client, once ours are done.
    pub theirs: Vec<ToolCall>,
    /// Why the response then ends, if it does.
    pub ending: Option<FinishReason>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) enum Phase {
    #[default]
    Next,
    Asking {
        approval_id: String,
        until: SystemTime,
    },
    /// In a checkpoint, this means that the tool was cut short.
    Running,
}

impl State {
    pub fn new(plan: &Plan, folder_note: Option<String>) -> Self {
        let no_budget = plan.request.options.max_tool_calls_per_message == Some(0) && !plan.tools.is_empty();
        let calls = plan.request.messages.iter().flat_map(|message| &message.tool_calls);
        Self {
            call_ids: calls.map(|call| call.id.clone()).collect(),
            calls_left: plan.max_calls(),
            stage: if no_budget { Stage::Closing } else { Stage::Opening },
            folder_note,
            ..Self::default()
        }
    }
}
