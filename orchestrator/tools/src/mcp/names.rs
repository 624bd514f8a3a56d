//! Tool names that every API accepts: up to 64 letters, digits, `_` and `-`.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

const MAX_LENGTH: usize = 64;
const DIGEST_LENGTH: usize = 8;

/// A name for each (server, tool). One that is too long, or that clashes, ends in a digest of the original.
pub fn assign<'a>(tools: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let legal = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let tools: Vec<_> = tools.map(|(server, tool)| (server, format!("mcp__{server}__{tool}"))).collect();
    let mut names: Vec<String> = tools.iter().map(|(_, name)| name.chars().map(legal).collect()).collect();

    // A name that needed no change keeps its place, whatever is added beside it later.
    let mut owners = HashMap::new();
    for (index, name) in names.iter().enumerate() {
        let owner = owners.entry(name.clone()).or_insert(index);
        if *name == tools[index].1 && *name != tools[*owner].1 {
            *owner = index;
        }
    }
    for (index, (name, (server, original))) in names.iter_mut().zip(&tools).enumerate() {
        if name.len() > MAX_LENGTH || owners.get(name) != Some(&index) {
            let digest = hex::encode(Sha256::digest(format!("{server}\0{original}")));
            name.truncate(MAX_LENGTH - DIGEST_LENGTH - 1);
            *name += &format!("_{}", &digest[..DIGEST_LENGTH]);
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn names_are_legal_and_distinct() {
        let long = ["1", "2"].map(|end| "x".repeat(80) + end);
        let tools = [
            ("notes", "find"),
            ("my notes", "files/read"),
            ("n", "a.b"),
            ("n", "a_b"),
            ("n", "查找"),
            ("n", "保存"),
            ("n", "a__b"),
            ("n__a", "b"),
            ("n", &long[0]),
            ("n", &long[1]),
        ];
        let names = assign(tools.into_iter());
        assert_eq!([&names[0], &names[1]], ["mcp__notes__find", "mcp__my_notes__files_read"]);
        assert_eq!(names[3], "mcp__n__a_b");
        assert_eq!(names.iter().collect::<HashSet<_>>().len(), tools.len());
        for name in names {
            assert!(
                name.len() <= 64 && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
            );
        }
    }
}
