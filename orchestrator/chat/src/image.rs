//! An image in a message. It stays as its file's bytes: a decoder is native code, so it may run only in a worker.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Error;
use crate::limits::MAX_IMAGE_BYTES;

/// What a model without vision reads in place of a tool's image.
pub const UNSEEN_IMAGE: &str = "[An image is left out here, because this model cannot see images.]";

const ANY_PADDING: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Marks an image whose bytes are still its URL.
const LINK: &str = "text/uri-list";

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Image {
    media_type: &'static str,
    bytes: Arc<[u8]>,
    /// The request's field that it came in. A server tool's has none.
    field: Option<Arc<str>>,
}

/// Each message continues a sentence that begins with the image's place.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    #[error("is a link to a host that Drover may not fetch from")]
    Link,
    #[error("is a link that could not be fetched: {0}")]
    Fetch(String),
    #[error("is not valid base64")]
    Encoding,
    #[error("is not a PNG, JPEG, WebP or GIF image")]
    Format,
    #[error("has {0} bytes, and the limit is {MAX_IMAGE_BYTES}")]
    Size(usize),
}

impl Image {
    /// The type comes from the first bytes, since clients often state a wrong one, which providers refuse.
    pub fn new(bytes: Vec<u8>) -> Result<Self, ImageError> {
        let media_type = match bytes.as_slice() {
            bytes if bytes.len() > MAX_IMAGE_BYTES => return Err(ImageError::Size(bytes.len())),
            [0x89, b'P', b'N', b'G', ..] => "image/png",
            [0xFF, 0xD8, 0xFF, ..] => "image/jpeg",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
            [b'G', b'I', b'F', b'8', ..] => "image/gif",
            _ => return Err(ImageError::Format),
        };
        Ok(Self { media_type, bytes: bytes.into(), field: None })
    }

    /// It may be in lines, as the `base64` command writes it.
    pub fn from_base64(text: &str) -> Result<Self, ImageError> {
        let joined: String = text.split_ascii_whitespace().collect();
        Self::new(ANY_PADDING.decode(joined).map_err(|_| ImageError::Encoding)?)
    }

    /// Any but a `data:` URL gives a [link](Self::link), which the service fetches or refuses before the request runs.
    pub fn from_url(url: &str) -> Result<Self, ImageError> {
        match url.trim_start().strip_prefix("data:") {
            Some(rest) => Self::from_base64(rest.split_once(";base64,").ok_or(ImageError::Encoding)?.1),
            None => Ok(Self { media_type: LINK, bytes: url.as_bytes().into(), field: None }),
        }
    }

    pub fn in_field(self, field: &str) -> Self {
        Self { field: Some(field.into()), ..self }
    }

    pub fn field(&self) -> Option<&str> {
        self.field.as_deref()
    }

    pub fn link(&self) -> Option<&str> {
        (self.media_type == LINK).then(|| str::from_utf8(&self.bytes).ok())?
    }

    pub fn media_type(&self) -> &'static str {
        self.media_type
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn base64(&self) -> String {
        BASE64_STANDARD.encode(&self.bytes)
    }

    pub fn url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64())
    }
}

impl ImageError {
    pub fn at(&self, field: &str) -> Error {
        Error::invalid(field, format!("`{field}` {self}")).hint(self.hint())
    }

    pub fn hint(&self) -> &'static str {
        match self {
            Self::Link => "send the file itself in base64, or add the host to `image_hosts` under [server]",
            Self::Fetch(_) | Self::Encoding => {
                "send the file itself in base64; a URL has the form data:image/png;base64,..."
            }
            Self::Format => "convert it to one of those",
            Self::Size(_) => "scale it down",
        }
    }
}

impl Serialize for Image {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.base64())
    }
}

impl<'de> Deserialize<'de> for Image {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_base64(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} bytes", self.media_type, self.bytes.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_an_image_of_its_true_type_or_says_why_not() {
        for (url, expected) in [
            ("data:image/png;base64,/9j/4A==", Ok("image/jpeg")),
            ("data:;base64,iVBO\r\nRw", Ok("image/png")),
            ("data:image/webp;base64,UklGRgAAAABXRUJQ", Ok("image/webp")),
            ("data:image/gif;base64,R0lGODlh", Ok("image/gif")),
            ("data:image/svg+xml;base64,PHN2Zy8+", Err(ImageError::Format)),
            ("data:image/png;base64,", Err(ImageError::Format)),
            ("data:image/png;base64,é", Err(ImageError::Encoding)),
            ("data:image/png,%89PNG", Err(ImageError::Encoding)),
            ("https://example.org/a.png", Ok(LINK)),
        ] {
            assert_eq!(Image::from_url(url).map(|image| image.media_type()), expected, "{url}");
        }
        assert!(matches!(Image::new(vec![0; MAX_IMAGE_BYTES + 1]), Err(ImageError::Size(_))));
    }
}
