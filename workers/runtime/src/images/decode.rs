//! From an image's file to its pixels, upright and opaque.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageReader, Limits, Rgb, RgbImage};

/// A phone's largest photo has 200 million.
const MAX_PIXELS: u64 = 250_000_000;

/// No tower sees more than this along a side, and a smaller image is quicker to scale with care.
const MAX_SIDE: u32 = 8192;

/// An animation gives its first frame. An error continues a sentence that begins with the image's place.
pub fn decode(file: &[u8]) -> Result<RgbImage, String> {
    let damaged = |error: image::ImageError| format!("is damaged ({error}); save it again, or send another");
    let reader = ImageReader::new(Cursor::new(file)).with_guessed_format();
    let mut reader = reader.map_err(|error| damaged(error.into()))?;
    let mut limits = Limits::default();
    limits.max_alloc = Some(4 * MAX_PIXELS);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    if !(1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        return Err(format!(
            "has {width} by {height} pixels, and the limit is {MAX_PIXELS} in all; scale it down"
        ));
    }
    let orientation = decoder.orientation().map_err(damaged)?;
    let mut image = DynamicImage::from_decoder(decoder).map_err(damaged)?;
    if width.max(height) > MAX_SIDE {
        image = image.thumbnail(MAX_SIDE, MAX_SIDE);
    }
    image.apply_orientation(orientation);
    if !image.color().has_alpha() {
        return Ok(image.into_rgb8());
    }
    // On white, as a page shows it. Dropping the alpha would leave black text on black.
    let image = image.into_rgba8();
    Ok(RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image[(x, y)].0.map(u32::from);
        Rgb([red, green, blue].map(|value| ((value * alpha + 255 * (255 - alpha) + 127) / 255) as u8))
    }))
}
