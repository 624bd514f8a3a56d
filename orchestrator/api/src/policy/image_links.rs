//! Fetches the images that a request only links to, from the hosts that the config allows.

use std::sync::Arc;
use std::time::Duration;

use drover_chat::limits::MAX_IMAGE_BYTES;
use drover_chat::{Error, Image, ImageError, Request};
use drover_proto::MAX_MESSAGE_BYTES;
use reqwest::{Client, Url, redirect};
use tokio::time::{Instant, timeout_at};

/// For all of a request's links together, as is the limit on their bytes.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 5;

/// The default allows none: a link would let a client reach whatever the service can.
#[derive(Clone, Default)]
pub struct ImageHosts(Arc<[String]>);

impl ImageHosts {
    pub fn new(names: &[String]) -> Result<Self, Error> {
        let host = |name: &String| {
            let url = Url::parse(&format!("http://{}", name.trim())).ok();
            let host = url.as_ref().and_then(Url::host_str).filter(|it| it.eq_ignore_ascii_case(name.trim()));
            host.filter(|it| *it == "*" || !it.contains('*')).map(str::to_owned).ok_or_else(|| {
                Error::invalid("image_hosts", format!("`image_hosts` has {name:?}, which is not a host"))
                    .hint("write a bare name, such as \"upload.wikimedia.org\", or \"*\" for all")
            })
        };
        names.iter().map(host).collect::<Result<_, _>>().map(Self)
    }

    /// `charge` is told the size of each image.
    pub(crate) async fn fetch_links(
        &self,
        mut request: Request,
        charge: &(dyn Fn(usize) -> Result<(), Error> + Sync),
    ) -> Result<Request, Error> {
        let (deadline, mut room) = (Instant::now() + TIMEOUT, MAX_MESSAGE_BYTES / 2);
        for (_, image) in request.messages.iter_mut().flat_map(|message| &mut message.images) {
            let (Some(link), field) = (image.link(), image.field().unwrap_or("messages")) else { continue };
            let late =
                |_| Err(ImageError::Fetch(format!("the links took over {} seconds", TIMEOUT.as_secs())));
            let fetched = timeout_at(deadline, self.fetch(link, room)).await.unwrap_or_else(late);
            *image = fetched.map_err(|error| error.at(field))?.in_field(field);
            room -= image.bytes().len();
            charge(image.bytes().len())?;
        }
        Ok(request)
    }

    fn allow(&self, url: &Url) -> bool {
        ["http", "https"].contains(&url.scheme())
            && self.0.iter().any(|it| it == "*" || url.host_str() == Some(it))
    }

    async fn fetch(&self, link: &str, room: usize) -> Result<Image, ImageError> {
        let url = Url::parse(link).ok().filter(|url| self.allow(url)).ok_or(ImageError::Link)?;
        let failed = |error: reqwest::Error| ImageError::Fetch(error.without_url().to_string());
        let hosts = self.clone();
        let redirects = redirect::Policy::custom(move |attempt| {
            let is_allowed = hosts.allow(attempt.url()) && attempt.previous().len() <= MAX_REDIRECTS;
            if is_allowed { attempt.follow() } else { attempt.stop() }
        });
        // This fails only if a provider is installed already.
        let _ = rustls::crypto::CryptoProvider::clone(&super::tls::provider()).install_default();
        let client =
            Client::builder().user_agent(concat!("drover/", env!("CARGO_PKG_VERSION"))).redirect(redirects);
        let mut response = client.build().map_err(failed)?.get(url).send().await.map_err(failed)?;
        match response.status() {
            status if status.is_redirection() => return Err(ImageError::Link),
            status if !status.is_success() => return Err(ImageError::Fetch(format!("it answers {status}"))),
            _ => {}
        }
        let (mut bytes, most) = (Vec::new(), room.min(MAX_IMAGE_BYTES));
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > most {
                return Err(ImageError::Fetch(format!(
                    "it has over {most} bytes, which is all that it may take"
                )));
            }
        }
        Image::new(bytes)
    }
}
