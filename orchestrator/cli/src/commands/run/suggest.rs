//! The model to offer to someone who has named none.

use drover_fleet::Survey;
use drover_proto::v1::Model;

const GB: u64 = 1_000_000_000;

/// From the most capable down. All call tools and reason.
pub const SUGGESTIONS: [Suggestion; 4] = [
    Suggestion { name: "unsloth/Qwen3.8-27B-GGUF:UD-Q4_K_M", size: "about 17 GB" },
    Suggestion { name: "unsloth/Qwen3.6-35B-A3B-GGUF:UD-Q4_K_M", size: "about 22 GB" },
    Suggestion { name: "unsloth/Qwen3.5-9B-GGUF:Q4_K_M", size: "about 5.7 GB" },
    Suggestion { name: "unsloth/Qwen3.5-4B-GGUF:Q4_K_M", size: "about 2.7 GB" },
];

pub struct Suggestion {
    pub name: &'static str,
    /// For when the hub does not say.
    pub size: &'static str,
}

/// Free memory.
#[derive(Clone, Copy)]
pub struct Memory {
    /// On GPUs, or on a Mac all of it.
    pub fast: u64,
    pub total: u64,
}

impl Memory {
    pub fn of(survey: &Survey) -> Self {
        let runs_on = |kind| survey.workers.iter().any(|(_, accelerator)| *accelerator == Ok(kind));
        let gpus = survey.gpus.iter().flatten().map(|(_, free)| free).sum();
        match (runs_on("metal"), runs_on("cuda")) {
            (true, _) => Self { fast: survey.free_memory, total: survey.free_memory },
            (_, true) => Self { fast: gpus, total: gpus + survey.free_memory },
            _ => Self { fast: 0, total: survey.free_memory },
        }
    }
}

/// The most capable that leaves room for a long conversation, and is quick there.
pub fn to_download(Memory { fast, total }: Memory) -> Suggestion {
    let [dense, experts, medium, small] = SUGGESTIONS;
    match (fast / GB, total / GB) {
        (22.., _) => dense,
        // Only 3B of its parameters work on each token, so system memory is fast enough.
        (_, 30..) => experts,
        (8.., _) => medium,
        _ => small,
    }
}

/// Of the chat models that fit, the largest that calls tools, or else the largest.
pub fn on_disk(models: &[Model], memory: Memory) -> Option<&Model> {
    let can = |model: &Model, what: &str| model.capabilities.iter().any(|it| it == what);
    let fits = |model: &Model| model.state != "unloaded" || model.size_bytes < memory.total / 10 * 9;
    let usable = models.iter().filter(|model| model.downloaded && can(model, "chat") && fits(model));
    usable.max_by_key(|model| (can(model, "tools"), model.size_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_download_suits_the_machine() {
        for (fast, total, expected) in [
            (24, 88, "27B"),
            (12, 44, "35B-A3B"),
            (0, 60, "35B-A3B"),
            (12, 12, "9B"),
            (0, 14, "4B"),
            (5, 5, "4B"),
        ] {
            let name = to_download(Memory { fast: fast * GB, total: total * GB }).name;
            assert!(name.contains(&format!("-{expected}-")), "{fast} of {total}: {name}");
        }
    }

    #[test]
    fn a_model_on_disk_must_chat_and_fit() {
        let model = |gigabytes: u64, capabilities: &[&str]| Model {
            size_bytes: gigabytes * GB,
            downloaded: true,
            state: "unloaded".into(),
            capabilities: capabilities.iter().map(|&it| it.into()).collect(),
            ..Model::default()
        };
        let models = [
            model(1, &["embedding"]),
            model(9, &["chat"]),
            model(40, &["chat", "tools"]),
            model(5, &["chat", "tools"]),
        ];
        let chosen =
            |total| on_disk(&models, Memory { fast: 0, total: total * GB }).map(|it| it.size_bytes / GB);
        assert_eq!([4, 16, 64].map(chosen), [None, Some(5), Some(40)]);
    }
}
