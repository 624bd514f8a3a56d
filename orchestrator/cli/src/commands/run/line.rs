//! What a line typed into a chat means.

pub const HELP: &str = r#"/model [NAME]    Show the models, or go on with another
/system [TEXT]   Show or set the system prompt; `/system off` removes it
/save [FILE]     Write the conversation as Markdown, or as JSON if FILE ends in .json
/clear           Forget the conversation
/exit            Leave, as does Ctrl-D
"""              Begin or end a message of several lines; it may start with a slash
Ctrl-C stops an answer."#;

const QUOTES: &str = r#"""""#;

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Prompt(String),
    /// Without its slash, and the rest of the line.
    Command(String, String),
}

impl Line {
    /// Also says whether it opens a block, which further lines [`extend`](Self::extend).
    pub fn parse(typed: &str) -> (Self, bool) {
        let (word, rest) = typed.trim().split_once(char::is_whitespace).unwrap_or((typed.trim(), ""));
        // A path, as in "/etc/hosts is empty", is no command.
        let name =
            word.strip_prefix('/').filter(|name| name.chars().all(|c| c.is_ascii_alphabetic() || c == '?'));
        let text = if name.is_some() { rest.trim_start() } else { typed };
        let block = text.trim_start().strip_prefix(QUOTES);
        let (text, is_open) = block.map_or((text, false), closed);
        let line = match name {
            Some(name) => Self::Command(name.to_lowercase(), text.into()),
            None => Self::Prompt(text.into()),
        };
        (line, is_open)
    }

    /// Returns whether the block is still open.
    pub fn extend(&mut self, typed: &str) -> bool {
        let (Self::Prompt(text) | Self::Command(_, text)) = self;
        let (more, is_open) = closed(typed);
        if !text.is_empty() && (is_open || !more.is_empty()) {
            text.push('\n');
        }
        text.push_str(more);
        is_open
    }

    pub fn bytes(&self) -> usize {
        let (Self::Prompt(text) | Self::Command(_, text)) = self;
        text.len()
    }
}

/// The text before any closing quotes, and whether there were none.
fn closed(text: &str) -> (&str, bool) {
    text.trim_end().strip_suffix(QUOTES).map_or((text, true), |text| (text, false))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(typed: &str) -> Line {
        let mut lines = typed.split('\n');
        let (mut line, mut is_open) = Line::parse(lines.next().unwrap());
        while is_open {
            is_open = line.extend(lines.next().unwrap());
        }
        assert_eq!(lines.next(), None);
        line
    }

    #[test]
    fn commands_paths_and_blocks_are_told_apart() {
        let command = |name: &str, text: &str| Line::Command(name.into(), text.into());
        for (typed, expected) in [
            (" /Model  big ", command("model", "big")),
            ("/", command("", "")),
            ("/system \"\"\"Be\nterse.\"\"\"", command("system", "Be\nterse.")),
            ("/etc/hosts is empty", Line::Prompt("/etc/hosts is empty".into())),
            ("\"\"\"/exit\"\"\"", Line::Prompt("/exit".into())),
            ("\"\"\"\n  a\n\n/exit\n\"\"\" ", Line::Prompt("  a\n\n/exit".into())),
        ] {
            assert_eq!(read(typed), expected, "{typed}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_block_keeps_its_text(text in "[a/é ](/exit|[a é\t\n]|\"x){0,20}") {
            prop_assert_eq!(read(&format!("{QUOTES}\n{text}\n{QUOTES}")), Line::Prompt(text));
        }
    }
}
