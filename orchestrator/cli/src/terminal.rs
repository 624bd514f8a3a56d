//! Writing for a person: notices, errors and tables.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};

use console::{Alignment, measure_text_width, pad_str, style};

/// Text from a model, a tool or a file, without what could steer the terminal.
pub fn plain(text: &str) -> Cow<'_, str> {
    let is_bidi = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let steers = |c: char| (c.is_control() && c != '\n' && c != '\t') || is_bidi(c);
    if !text.contains(steers) {
        return text.into();
    }
    text.replace("\r\n", "\n").replace(steers, "\u{fffd}").into()
}

pub fn notice(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", style(plain(&text.to_string())).for_stderr().dim());
}

pub fn warning(text: impl Display) {
    let _ = writeln!(
        io::stderr(),
        "{} {}",
        style("warning:").for_stderr().yellow().bold(),
        plain(&text.to_string())
    );
}

pub fn error(error: &anyhow::Error) {
    let _ = writeln!(
        io::stderr(),
        "{} {}",
        style("error:").for_stderr().red().bold(),
        plain(&format!("{error:#}"))
    );
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let cells = |row: [String; N]| row.map(|cell| plain(&cell).replace(['\n', '\t'], " "));
    let rows: Vec<[String; N]> = [header.map(str::to_owned)].into_iter().chain(rows).map(cells).collect();
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let mut out = io::stdout().lock();
    for row in &rows {
        let padded: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width, Alignment::Left, None)).collect();
        writeln!(out, "{}", padded.join("  ").trim_end())?;
    }
    Ok(())
}

pub fn json(value: &serde_json::Value) -> io::Result<()> {
    writeln!(io::stdout(), "{value:#}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_steer_the_terminal() {
        assert_eq!(plain("a\x1b[2Jb\rc\u{202e}\r\n\td 🌤"), "a\u{fffd}[2Jb\u{fffd}c\u{fffd}\n\td 🌤");
    }
}
