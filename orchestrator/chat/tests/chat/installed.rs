//! Real templates, read from the installed `trl` package.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use drover_chat::{Template, ToolFormat};
use regex::Regex;

use crate::support::{Ask, template};

/// No installed package has these templates, so small ones with their markers are in `tests/templates`. Each stands in
/// for the one of llama.cpp's that is named here.
pub const STAND_INS: [(&str, &str); 5] = [
    ("kimi", "moonshotai-Kimi-K2"),
    ("kimi_k3", "Kimi-K3"),
    ("deepseek_v4", "deepseek-ai-DeepSeek-V4"),
    ("minimax_m2", "MiniMax-M2"),
    ("minimax_m3", "MiniMax-M3"),
];

/// Mistral's older list of calls, with its rules for ids and for the order of roles.
const STRICT_MISTRAL: &str = include_str!("../templates/strict_mistral.jinja");

pub static PEER_FOLDER: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| std::env::var_os("DROVER_TEST_TEMPLATES").map(Into::into));

/// A template for each format and for each of its spellings.
pub const FAMILIES: [(&str, ToolFormat); 26] = [
    ("qwen2_5", ToolFormat::Hermes),
    ("qwen3", ToolFormat::Hermes),
    ("qwen3_coder", ToolFormat::Qwen3Coder),
    ("qwen3_6", ToolFormat::Qwen3Coder),
    ("nemotron_3_nano", ToolFormat::Qwen3Coder),
    ("llama3_1", ToolFormat::Llama3),
    ("mistral_medium_3_5", ToolFormat::Mistral),
    ("strict_mistral", ToolFormat::Mistral),
    ("glm4moe", ToolFormat::Glm),
    ("glm5_3", ToolFormat::Glm),
    ("deepseekv3_v4", ToolFormat::DeepSeek),
    ("deepseekv3_v6", ToolFormat::DeepSeek),
    ("kimi", ToolFormat::Kimi),
    ("gptoss", ToolFormat::Harmony),
    ("gemma4", ToolFormat::Gemma4),
    ("gemma4_v10", ToolFormat::Gemma4),
    ("lfm2_2_5_v3", ToolFormat::Pythonic),
    ("lfm2_2_5_vl_v2", ToolFormat::Pythonic),
    ("olmo3_instruct", ToolFormat::Pythonic),
    ("deepseek_v4", ToolFormat::Dsml),
    ("deepseekv4_1_flash", ToolFormat::Dsml),
    ("minimax_m2", ToolFormat::MiniMaxM2),
    ("minimax_m3", ToolFormat::MiniMaxM3),
    ("kimi_k3", ToolFormat::KimiK3),
    ("muse_glimmer", ToolFormat::Muse),
    ("muse_spark", ToolFormat::Muse),
];

pub static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let default = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/venv/bin/python");
    let python = std::env::var("DROVER_TEST_PYTHON").unwrap_or(default.into());
    let locate =
        "from importlib.metadata import distribution as d; print(d('trl').locate_file('trl/chat_templates'))";
    let output = Command::new(python).args(["-c", locate]).output();
    let output = output.expect("`make test` installs Python with trl; or set DROVER_TEST_PYTHON");
    String::from_utf8(output.stdout).unwrap().trim().into()
});

pub fn source(name: &str) -> String {
    let file = match (STAND_INS.iter().find(|(it, _)| *it == name), &*PEER_FOLDER) {
        (Some((_, real)), Some(folder)) => folder.join(format!("{real}.jinja")),
        (Some(_), None) => format!("{}/tests/templates/{name}.jinja", env!("CARGO_MANIFEST_DIR")).into(),
        (None, _) if name == "strict_mistral" => return STRICT_MISTRAL.into(),
        (None, _) => FOLDER.join(format!("{name}.jinja")),
    };
    std::fs::read_to_string(file).unwrap()
}

/// What the model's tokenizer would reserve, judged by the look of the template's markers.
pub fn markers(source: &str) -> Vec<&str> {
    static MARKER: LazyLock<Regex> = LazyLock::new(|| {
        let tags =
            "</?(think|tool_call|tool_response|arg_key|arg_value|function_calls|minimax:tool_call|mm:think)>";
        let tags = format!(r"{tags}|｜DSML｜|\]<\]minimax\[>\[");
        Regex::new(&format!(r#"<[|｜][\w▁"]+[|｜]?>|<\w+\|>|\[/?[A-Z_]{{4,}}\]|{tags}"#)).unwrap()
    });
    let mut markers: Vec<_> = MARKER.find_iter(source).map(|found| found.as_str()).chain(["</s>"]).collect();
    markers.sort_unstable();
    markers.dedup();
    markers
}

pub fn real(name: &str) -> Template {
    let source = source(name);
    template(&source, &markers(&source), None).unwrap()
}

pub fn prompt(name: &str, ask: &Ask) -> String {
    ask.of(&real(name)).unwrap_or_else(|error| panic!("{name}: {error}")).text
}

/// The model's turn in `after`, as it would follow `prompt`.
pub fn continuation(prompt: &str, after: &str) -> String {
    let turn = after.split_once("result 0").unwrap().0;
    turn.strip_prefix(prompt).map(Into::into).unwrap_or_else(|| {
        // The prompt has a think block, open or empty, that the past turn writes otherwise or not at all.
        let open = prompt.trim_end().ends_with("<think>");
        let calls = turn
            .rfind("<tool_call>")
            .or(turn.rfind("<|tool_call>"))
            .or(turn.rfind("<|tool_call_start|>"))
            .or(turn.rfind("<minimax:tool_call>"))
            .unwrap();
        format!("{}{}", if open { "</think>" } else { "" }, &turn[calls..])
    })
}
