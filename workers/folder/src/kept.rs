//! What each layer keeps of a sequence.

use drover_runtime::{Cuts, Limits};
use drover_shared::folder::{Delta, Family, Heads, Keys, Mixer};

/// What a sequence's windows may hold beyond their length: a draft's tokens, and parts of pages.
pub const WINDOW_SLACK: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    /// Keys and values for every token.
    Tokens(Heads),
    /// Those of the last so many.
    Window(Heads, usize),
    State(Delta),
    /// It reads another layer's.
    Nothing,
}

impl Kept {
    /// For each layer, where windows are `trimmed` or not.
    pub fn of(family: &Family, trimmed: bool) -> Vec<Self> {
        let longest = family.heads().filter_map(|heads| heads.window).max().filter(|_| trimmed);
        let kept = |mixer| match mixer {
            Mixer::Delta(delta) => Self::State(delta),
            Mixer::Attention(_, Keys::Of(_)) => Self::Nothing,
            Mixer::Attention(heads, _) => {
                heads.window.and(longest).map_or(Self::Tokens(heads), |window| Self::Window(heads, window))
            }
        };
        family.layers.iter().map(|layer| kept(layer.mixer)).collect()
    }

    /// Under limits from [`Kept::limit`].
    pub fn within(family: &Family, limits: &Limits) -> Vec<Self> {
        Self::of(family, limits.cuts == Cuts::Limited)
    }

    /// Says how sequences can be cut. Windows are trimmed only where that takes less memory than every token does, since
    /// a prefix can then be reused only from a checkpoint.
    pub fn limit(family: &Family, limits: Limits, parallel: usize) -> Limits {
        let (kept, sequences) = (Self::of(family, true), Limits::stateful_sequences(parallel));
        let saves = |window| window_tokens(window, sequences, limits.batch_tokens) < limits.most_cache_tokens;
        if kept.iter().any(|it| matches!(it, Self::State(_))) {
            Limits { cuts: Cuts::Never, sequences, ..limits }
        } else if Self::window(&kept).is_some_and(saves) {
            Limits { cuts: Cuts::Limited, sequences, ..limits }
        } else {
            limits
        }
    }

    /// The one length of all trimmed windows.
    pub fn window(kept: &[Self]) -> Option<usize> {
        kept.iter().find_map(|it| if let Self::Window(_, window) = it { Some(*window) } else { None })
    }
}

/// The most tokens that all sequences' trimmed windows hold.
pub fn window_tokens(window: usize, sequences: usize, batch_tokens: usize) -> usize {
    sequences * (window + WINDOW_SLACK) + batch_tokens
}
