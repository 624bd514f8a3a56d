//! The header of one GGUF file. No size in it is trusted: each is checked before it is used.

use std::collections::HashMap;
use std::io::{Read, Seek};

use super::MAGIC;
use super::types::tensor_bytes;
use crate::Problem;
use crate::weights::{product, sum};

const MAX_HEADER_BYTES: u64 = 256 << 20;
const MAX_KEYS: u64 = 8192;
const MAX_TENSORS: u64 = 1 << 17;
const MAX_ARRAY: u64 = 1 << 24;
const MAX_NAME_BYTES: u64 = 512;
const MAX_TEMPLATE_BYTES: u64 = 1 << 20;

/// Each chat template's name, and its key.
pub(super) const TEMPLATES: [(&str, &str); 2] =
    [("default", "tokenizer.chat_template"), ("tool_use", "tokenizer.chat_template.tool_use")];
const MAX_TENSOR_BYTES: u64 = 1 << 42;

const STRING: u32 = 8;
const ARRAY: u32 = 9;

#[derive(Default)]
pub(crate) struct Header {
    values: HashMap<String, Value>,
    pub tensors: Vec<Tensor>,
    /// Of the file.
    pub length: u64,
}

pub(crate) struct Tensor {
    pub name: String,
    pub values: u64,
    pub bytes: u64,
}

/// Lists and long texts are skipped, except for [`TEMPLATES`].
enum Value {
    Number(u64),
    Text(String),
    Skipped,
}

impl Header {
    /// Fills `self` as far as the source allows.
    pub fn read(&mut self, source: impl Read + Seek, length: u64) -> Result<(), Problem> {
        self.length = length;
        let mut reader = Reader { source, position: 0, length };
        if reader.array::<4>()? != MAGIC {
            return Err(Problem::Damaged("it does not begin like a GGUF file".into()));
        }
        match reader.u32()? {
            2 | 3 => {}
            version if version.swap_bytes() <= 3 => {
                return Err(Problem::Unsupported("big-endian GGUF".into()));
            }
            version => return Err(Problem::Unsupported(format!("GGUF version {version}"))),
        }
        let tensors = reader.count("tensors", MAX_TENSORS)?;
        for _ in 0..reader.count("metadata keys", MAX_KEYS)? {
            let key = reader.name()?;
            let is_template = TEMPLATES.iter().any(|(_, it)| *it == key);
            let value = reader.value(if is_template { MAX_TEMPLATE_BYTES } else { MAX_NAME_BYTES })?;
            // llama.cpp refuses it too, but only after a download that was judged by the first.
            if self.values.insert(key.clone(), value).is_some() {
                return Err(Problem::Damaged(format!("its header has the key {key:?} twice")));
            }
        }

        let mut end = 0;
        for _ in 0..tensors {
            let (tensor, offset) = reader.tensor()?;
            end = end.max(sum([offset, tensor.bytes]));
            self.tensors.push(tensor);
        }
        let alignment = self.number("general.alignment").unwrap_or(32);
        if !alignment.is_power_of_two() || alignment > MAX_HEADER_BYTES {
            return Err(Problem::Damaged(format!("its alignment is {alignment}")));
        }
        let needed = sum([reader.position.next_multiple_of(alignment), end]);
        if tensors > 0 && needed > length { Err(Problem::CutOff { length, needed }) } else { Ok(()) }
    }

    /// Adds a later shard.
    pub fn absorb(&mut self, shard: Self) -> Result<(), Problem> {
        self.length = sum([self.length, shard.length]);
        self.tensors.extend(shard.tensors);
        within(self.tensors.len() as u64, "tensors", MAX_TENSORS).map(drop)
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        match self.values.get(key)? {
            Value::Number(number) => Some(*number),
            _ => None,
        }
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        match self.values.get(key)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }
}

struct Reader<R> {
    source: R,
    position: u64,
    length: u64,
}

impl<R: Read + Seek> Reader<R> {
    fn tensor(&mut self) -> Result<(Tensor, u64), Problem> {
        let name = self.name()?;
        let rank = within(self.u32()?.into(), "dimensions in a tensor", 4)?;
        let dimensions = (0..rank).map(|_| self.u64()).collect::<Result<Vec<_>, _>>()?;
        let (kind, values) = (self.u32()?, product(dimensions));
        let bytes = tensor_bytes(kind, values)
            .ok_or_else(|| Problem::Quantization(format!("ggml type {kind} (in {name:?})")))?;
        within(bytes, "bytes in a tensor", MAX_TENSOR_BYTES)?;
        Ok((Tensor { name, values, bytes }, self.u64()?))
    }

    fn value(&mut self, longest_text: u64) -> Result<Value, Problem> {
        match self.u32()? {
            STRING => match self.count("bytes in a string", MAX_HEADER_BYTES)? {
                length if length <= longest_text => self.text(length).map(Value::Text),
                length => self.skip(length).map(|()| Value::Skipped),
            },
            ARRAY => self.list(),
            kind => Ok(self.number(kind)?.map_or(Value::Skipped, Value::Number)),
        }
    }

    fn list(&mut self) -> Result<Value, Problem> {
        let kind = self.u32()?;
        let length = self.count("items in an array", MAX_ARRAY)?;
        if kind == STRING {
            for _ in 0..length {
                let bytes = self.count("bytes in a string", MAX_HEADER_BYTES)?;
                self.skip(bytes)?;
            }
        } else {
            self.skip(length * width(kind)? as u64)?;
        }
        Ok(Value::Skipped)
    }

    /// `None` for a fraction or a negative number.
    fn number(&mut self, kind: u32) -> Result<Option<u64>, Problem> {
        let (mut bytes, width) = ([0; 8], width(kind)?);
        self.fill(&mut bytes[..width])?;
        let (signed, float) = (matches!(kind, 1 | 3 | 5 | 11), matches!(kind, 6 | 12));
        let negative = signed && bytes[width - 1] >= 0x80;
        Ok((!float && !negative).then_some(u64::from_le_bytes(bytes)))
    }

    fn name(&mut self) -> Result<String, Problem> {
        let length = self.count("bytes in a name", MAX_NAME_BYTES)?;
        self.text(length)
    }

    fn text(&mut self, length: u64) -> Result<String, Problem> {
        let mut bytes = vec![0; length as usize];
        self.fill(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn count(&mut self, what: &str, limit: u64) -> Result<u64, Problem> {
        within(self.u64()?, what, limit)
    }

    fn u32(&mut self) -> Result<u32, Problem> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64, Problem> {
        self.array().map(u64::from_le_bytes)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Problem> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Problem> {
        self.advance(bytes.len() as u64)?;
        self.source.read_exact(bytes).map_err(|error| Problem::Unreadable(error.to_string()))
    }

    fn skip(&mut self, bytes: u64) -> Result<(), Problem> {
        self.advance(bytes)?;
        self.source.seek_relative(bytes as i64).map_err(|error| Problem::Unreadable(error.to_string()))
    }

    fn advance(&mut self, bytes: u64) -> Result<(), Problem> {
        self.position = within(sum([self.position, bytes]), "bytes of metadata", MAX_HEADER_BYTES)?;
        if self.position > self.length {
            return Err(Problem::CutOff { length: self.length, needed: self.position });
        }
        Ok(())
    }
}

fn width(kind: u32) -> Result<usize, Problem> {
    match kind {
        0 | 1 | 7 => Ok(1),
        2 | 3 => Ok(2),
        4..=6 => Ok(4),
        10..=12 => Ok(8),
        _ => Err(Problem::Damaged(format!("its header has a value of unknown type {kind}"))),
    }
}

pub(super) fn within(count: u64, what: &str, limit: u64) -> Result<u64, Problem> {
    if count > limit {
        return Err(Problem::Damaged(format!("its header claims {count} {what}, and the limit is {limit}")));
    }
    Ok(count)
}
