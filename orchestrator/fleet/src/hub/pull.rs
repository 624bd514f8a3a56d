//! Downloading a plan, resuming wherever an earlier try stopped.

use std::ops::Range;
use std::time::Duration;

use async_stream::try_stream;
use futures::stream::{BoxStream, Stream};
use reqwest::{Response, StatusCode, Url};
use tokio::time::{Instant, sleep};

use super::blob::{Blob, Lock, Outcome};
use super::cache::Place;
use super::{Error, Hub, Plan, blocking, client};

/// Failures in a row that brought no new byte. The waits between them add up to half a minute.
const RETRIES: u32 = 7;

/// The most that one request asks for. The storage host refuses a request for a very large file as a whole.
const RANGE_BYTES: u64 = if cfg!(test) { 1 << 20 } else { 4 << 30 };

/// Between two reports, and between two tries for a lock.
const TICK: Duration = Duration::from_millis(100);

/// The counts cover the whole model. Only the last report has them equal, and by then it is ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The file now in hand.
    pub file: String,
    pub completed_bytes: u64,
    pub total_bytes: u64,
}

impl Hub {
    /// Dropping the stream stops the download and keeps what has arrived.
    pub fn pull(&self, plan: Plan) -> BoxStream<'static, Result<Progress, Error>> {
        let hub = self.clone();
        Box::pin(try_stream! {
            let (checker, checked) = (hub.clone(), plan.clone());
            blocking(move || checker.check_space(&checked)).await?;

            let total_bytes = plan.total_bytes;
            let (mut done, mut file, mut reported) = (0u64, String::new(), None::<Instant>);
            for place in &plan.places {
                file.clone_from(&place.file.path);
                let url = hub.client.url(&[plan.name.repo(), "resolve", &plan.commit, &file]);
                for await held in hub.fetch(plan.name.repo(), &url, place) {
                    let completed_bytes = done.saturating_add(held?).min(total_bytes.saturating_sub(1));
                    if reported.is_none_or(|at| at.elapsed() >= TICK) {
                        reported = Some(Instant::now());
                        yield Progress { file: file.clone(), completed_bytes, total_bytes };
                    }
                }
                done = done.saturating_add(place.file.size);
            }
            blocking(move || plan.repo.publish(&plan.commit, &plan.places)).await?;
            yield Progress { file, completed_bytes: total_bytes, total_bytes };
        })
    }

    fn check_space(&self, plan: &Plan) -> Result<(), Error> {
        let missing = plan.places.iter().map(|place| place.file.size - place.present_bytes());
        let needed = missing.fold(0, u64::saturating_add);
        match self.cache.free_bytes() {
            Some(free) if free < needed => {
                Err(Error::NoSpace { folder: self.cache.root.clone(), needed, free })
            }
            _ => Ok(()),
        }
    }

    /// Brings one blob into the cache, and says now and then how many of its bytes are there.
    fn fetch(&self, repo: &str, url: &Url, place: &Place) -> impl Stream<Item = Result<u64, Error>> {
        try_stream! {
            let (mut lock, present) = loop {
                let place = place.clone();
                let look = move || {
                    let lock = if place.is_linked() { None } else { Some(Lock::try_take(&place.lock)?) };
                    Ok((lock, place.present_bytes()))
                };
                let (lock, present) = blocking(look).await?;
                yield present;
                match lock {
                    None => return,
                    Some(Some(lock)) => break (lock, present),
                    // Another pull has the file, and its progress is ours.
                    Some(None) => sleep(TICK).await,
                }
            };
            loop {
                let (cache, owned) = (self.cache.clone(), place.clone());
                let mut blob = blocking(move || Blob::open(&cache, owned, lock)).await?;
                loop {
                    let more;
                    (blob, more) = with(blob, Blob::catch_up).await?;
                    if !more {
                        break;
                    }
                    yield present;
                }
                let inherited = blob.length > 0 || !blob.wants_more() && place.file.size > 0;

                let mut transfer = Transfer { hub: self, repo, url, size: place.file.size, retries: self.client.retries(RETRIES), body: None };
                while blob.wants_more() {
                    let bytes = transfer.read_from(blob.length).await?;
                    (blob, ()) = with(blob, move |blob| blob.append(&bytes)).await?;
                    yield blob.length.min(place.file.size);
                }
                match blocking(move || blob.settle()).await? {
                    Outcome::Stored => return,
                    // The fault may lie in what was on disk before, so start afresh.
                    Outcome::Mismatch(kept) if inherited => lock = kept,
                    Outcome::Mismatch(_) => return Err(Error::Corrupt { file: place.file.path.clone() })?,
                }
            }
        }
    }
}

/// Lends the blob to a thread that may block.
async fn with<T: Send + 'static>(
    mut blob: Blob,
    work: impl FnOnce(&mut Blob) -> Result<T, Error> + Send + 'static,
) -> Result<(Blob, T), Error> {
    blocking(move || work(&mut blob).map(|result| (blob, result))).await
}

/// One file's bytes, over as many connections as it takes.
struct Transfer<'a> {
    hub: &'a Hub,
    repo: &'a str,
    url: &'a Url,
    size: u64,
    retries: client::Retries,
    /// The open response, and what it has yet to bring of the file.
    body: Option<(Response, Range<u64>)>,
}

impl Transfer<'_> {
    /// At least one byte from `offset` on.
    async fn read_from(&mut self, offset: u64) -> Result<Vec<u8>, Error> {
        loop {
            match self.try_read_from(offset).await {
                Ok(bytes) => {
                    self.retries.reset();
                    return Ok(bytes);
                }
                Err(error) => self.retries.after(error).await?,
            }
        }
    }

    async fn try_read_from(&mut self, offset: u64) -> Result<Vec<u8>, Error> {
        let (mut response, Range { start: mut position, end }) =
            match self.body.take().filter(|(_, left)| !left.is_empty()) {
                Some(open) => open,
                None => self.connect(offset).await?,
            };
        while let Some(chunk) = response.chunk().await.map_err(Error::network)? {
            // A server that ignores the range sends again what we have.
            let known = usize::try_from(offset.saturating_sub(position)).unwrap_or(usize::MAX);
            position += chunk.len() as u64;
            if let Some(new @ [_, ..]) = chunk.get(known..) {
                self.body = Some((response, position..end));
                return Ok(new.to_vec());
            }
        }
        Err(Error::Unavailable { reason: "the file ended early".into(), retry_after: None })
    }

    async fn connect(&self, offset: u64) -> Result<(Response, Range<u64>), Error> {
        let end = Some(offset.saturating_add(RANGE_BYTES)).filter(|&end| end < self.size);
        let last = end.map(|end| (end - 1).to_string()).unwrap_or_default();
        let range = (offset > 0 || end.is_some()).then(|| format!("bytes={offset}-{last}"));
        let response = self.hub.client.get(self.repo, self.url, range.as_deref()).await?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            return Ok((response, 0..u64::MAX));
        }
        let start = client::header(&response, "content-range")
            .and_then(|range| range.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok())
            .filter(|&start| start <= offset)
            .ok_or_else(|| Error::BadAnswer("it sent the wrong part of a file".into()))?;
        Ok((response, start..end.unwrap_or(u64::MAX)))
    }
}
