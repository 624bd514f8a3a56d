//! Finds a string in a stream of bytes, in constant time for each byte (Knuth, Morris and Pratt).

pub struct Marker {
    text: String,
    /// For each prefix, the longest shorter prefix that it ends with.
    fallback: Vec<usize>,
    matched: usize,
}

impl Marker {
    /// An empty string marks nothing.
    pub fn new(text: String) -> Option<Self> {
        let bytes = text.as_bytes();
        let mut fallback = vec![0; bytes.len()];
        for end in 1..bytes.len() {
            fallback[end] = step(bytes, &fallback, fallback[end - 1], bytes[end]);
        }
        (!text.is_empty()).then_some(Self { text, fallback, matched: 0 })
    }

    /// Whether the marker ends at this byte.
    pub fn push(&mut self, byte: u8) -> bool {
        self.matched = step(self.text.as_bytes(), &self.fallback, self.matched, byte);
        self.matched == self.text.len()
    }

    /// How many of the latest bytes could be the start of the marker.
    pub fn matched(&self) -> usize {
        self.matched
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

fn step(text: &[u8], fallback: &[usize], mut matched: usize, byte: u8) -> usize {
    while text.get(matched) != Some(&byte) {
        if matched == 0 {
            return 0;
        }
        matched = fallback[matched - 1];
    }
    matched + 1
}
