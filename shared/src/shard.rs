/// The name of one file of a split model: `STEM-00002-of-00005.EXTENSION`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard<'a> {
    pub stem: &'a str,
    /// From one.
    pub number: usize,
    pub count: usize,
    pub extension: &'a str,
    digits: (usize, usize),
}

impl<'a> Shard<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (rest, extension) = name.rsplit_once('.')?;
        let (rest, count) = rest.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        let digits = (number.len(), count.len());
        let (number, count) = (counter(number)?, counter(count)?);
        (1..=count).contains(&number).then_some(Self { stem, number, count, extension, digits })
    }

    /// The names of the whole set, in order.
    pub fn all(self) -> impl Iterator<Item = String> {
        let Self { stem, count, extension, digits: (left, right), .. } = self;
        (1..=count).map(move |number| format!("{stem}-{number:0left$}-of-{count:0right$}.{extension}"))
    }
}

fn counter(text: &str) -> Option<usize> {
    let plain = (5..=6).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|&number| plain && number < 100_000)
}
