//! Names for saved blocks. A block's hash covers the model and every token up to its end.

use std::ops::RangeInclusive;

use sha2::{Digest, Sha256};

use crate::engine::Token;

/// Cryptographic, so that no prompt can be made to take another's cache.
pub type Hash = u128;

/// Sorted by parent, so that all that may follow a prefix is one range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub parent: Hash,
    pub hash: Hash,
    pub len: usize,
    /// Names the state of a sequence that ends with this block, and not the block.
    pub is_state: bool,
}

impl Key {
    pub fn block(parent: Hash, tokens: &[Token]) -> Self {
        let bytes: Vec<u8> = tokens.iter().flat_map(|token| token.to_le_bytes()).collect();
        Self { parent, hash: hash(&[&parent.to_le_bytes(), &bytes]), len: tokens.len(), is_state: false }
    }

    pub fn with_state(self, is_state: bool) -> Self {
        Self { is_state, ..self }
    }

    pub fn children(parent: Hash) -> RangeInclusive<Self> {
        Self { parent, hash: 0, len: 0, is_state: false }..=Self {
            parent,
            hash: Hash::MAX,
            len: usize::MAX,
            is_state: true,
        }
    }

    /// Within its parent's folder.
    pub fn file_name(self) -> String {
        format!("{:032x}-{}.{}", self.hash, self.len, if self.is_state { "state" } else { "block" })
    }

    pub fn parse(parent: Hash, file_name: &str) -> Option<Self> {
        let (hash, rest) = file_name.split_once('-')?;
        let (len, kind) = rest.split_once('.')?;
        let (hash, len) = (Hash::from_str_radix(hash, 16).ok()?, len.parse().ok()?);
        Some(Self { parent, hash, len, is_state: kind == "state" }).filter(|key| key.file_name() == file_name)
    }
}

pub fn hash(parts: &[&[u8]]) -> Hash {
    let digest = parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize();
    Hash::from_le_bytes(std::array::from_fn(|index| digest[index]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_file_name_parses_to_a_key() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let key = Key::block(random.u128(..), &vec![7; random.usize(1..65)]).with_state(random.bool());
            let mut name = key.file_name();
            assert_eq!(Key::parse(key.parent, &name), Some(key));
            name.insert(random.usize(..=name.len()), random.choice(['0', '+', '-', '.', 'A', ' ']).unwrap());
            assert_ne!(Key::parse(key.parent, &name), Some(key), "{name}");
        }
    }
}
