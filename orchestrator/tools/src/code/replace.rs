//! The text side of `edit_file`. It works on bytes, so the rest of a file keeps its encoding.

use memchr::memmem;

pub const MAX_FILE_BYTES: usize = 32 << 20;
const QUOTED_BYTES: usize = 1000;
/// These bound the search for a line like the one that is missing.
const COMPARED_BYTES: usize = 200;
const COMPARED_LINES: usize = 5000;

pub struct Edit<'a> {
    pub old: &'a str,
    pub new: &'a str,
    pub all: bool,
    /// Adds `new` at the end, on a line of its own.
    pub append: bool,
}

impl Edit<'_> {
    /// The new content, and the number of places changed.
    pub fn apply(&self, content: &[u8]) -> Result<(Vec<u8>, usize), String> {
        let too_large = || format!("the limit is {} MiB; use the terminal", MAX_FILE_BYTES >> 20);
        if content.len() > MAX_FILE_BYTES {
            return Err(too_large());
        }
        if self.append {
            let (_, new) = self.with_line_ends_of(content);
            let end = if memmem::find(content, b"\r\n").is_some() { "\r\n" } else { "\n" };
            let gap = if content.is_empty() || content.ends_with(b"\n") { "" } else { end };
            let end = if new.ends_with('\n') { "" } else { end };
            return Ok(([content, gap.as_bytes(), new.as_bytes(), end.as_bytes()].concat(), 1));
        }
        if self.old.is_empty() && !content.is_empty() {
            return Err(
                "it already exists; give the text to replace as old_string, or add to its end with append"
                    .into(),
            );
        }
        let (old, new) = self.with_line_ends_of(content);
        let count = memmem::find_iter(content, &old).count();
        let first = memmem::find(content, old.as_bytes()).ok_or_else(|| not_found(content, self.old))?;
        if !self.all && memmem::rfind(content, old.as_bytes()) != Some(first) {
            let count = count.max(2);
            return Err(format!(
                "old_string occurs {count} times; add the lines around it, or set replace_all"
            ));
        }
        if content.len() - count * old.len() + count.saturating_mul(new.len()) > MAX_FILE_BYTES {
            return Err(too_large());
        }
        let (mut result, mut done) = (Vec::new(), 0);
        for start in memmem::find_iter(content, &old) {
            result.extend_from_slice(&content[done..start]);
            result.extend_from_slice(new.as_bytes());
            done = start + old.len();
        }
        result.extend_from_slice(&content[done..]);
        Ok((result, count))
    }

    /// Models write `\n` whatever the file has.
    fn with_line_ends_of(&self, content: &[u8]) -> (String, String) {
        let crlf = |text: &str| text.replace("\r\n", "\n").replace('\n', "\r\n");
        let (pairs, lines) =
            (memmem::find_iter(content, "\r\n").count(), memmem::find_iter(content, "\n").count());
        let as_written =
            self.old.contains('\r') || pairs < lines && memmem::find(content, self.old.as_bytes()).is_some();
        if pairs == 0 || as_written {
            (self.old.into(), self.new.into())
        } else {
            (crlf(self.old), crlf(self.new))
        }
    }
}

/// Quotes a like line or a short file, which saves the turn that would read it.
fn not_found(content: &[u8], old: &str) -> String {
    let text = String::from_utf8_lossy(content);
    let lines: Vec<_> = text.lines().take(COMPARED_LINES).collect();
    let is_comparable = old.len() <= COMPARED_BYTES && !old.trim().contains('\n');
    let closest = if is_comparable { similar::get_close_matches(old, &lines, 1, 0.6).pop() } else { None };
    match closest {
        Some(line) => format!("old_string is not in it. Did you mean {}?", serde_json::json!(line)),
        None if text.len() <= QUOTED_BYTES => {
            format!(
                "old_string is not in it. Copy the text exactly, with its whitespace, from the file:\n{text}"
            )
        }
        None => {
            "old_string is not in it; read the file and copy the text exactly, with its whitespace".into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(content: &[u8], (old, new, all): (&str, &str, bool), expected: Result<&[u8], &str>) {
        match (Edit { old, new, all, append: false }.apply(content), expected) {
            (Ok((result, _)), Ok(expected)) => assert_eq!(result, expected),
            (Err(error), Err(expected)) => assert!(error.contains(expected), "{error}"),
            (result, _) => panic!("{old:?} gave {result:?}"),
        }
    }

    #[test]
    fn replacements() {
        check(b"a b c", ("b", "$0\\1", false), Ok(b"a $0\\1 c"));
        check(b"\xef\xbb\xbfcaf\xe9 b", ("b", "", false), Ok(b"\xef\xbb\xbfcaf\xe9 "));
        check(b"", ("", "new", false), Ok(b"new"));
        check(b"a\r\nb\r\n", ("a\nb", "x\ny", false), Ok(b"x\r\ny\r\n"));
        check(b"a\r\nb\r\n", ("b", "b\nc", false), Ok(b"a\r\nb\r\nc\r\n"));
        check(b"a\r\nb\nc\n", ("b\nc", "x\ny", false), Ok(b"a\r\nx\ny\n"));
        check(b"a a a", ("a", "bb", true), Ok(b"bb bb bb"));
        check(b"a a a", ("a", "b", false), Err("occurs 3 times"));
        check(b"aaa", ("aa", "b", false), Err("occurs 2 times"));
        check(b"a", ("b", "c", false), Err("not in it"));
        check(b"[a]\n\tsize = 1\n", ("size=1", "c", false), Err(r#"Did you mean "\tsize = 1"?"#));
        check(b"a", ("", "c", false), Err("already exists"));
        check(&[b'a'; 1 << 15], ("a", &"b".repeat(1 << 15), true), Err("32 MiB"));
    }
}
