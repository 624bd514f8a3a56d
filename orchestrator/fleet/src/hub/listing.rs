//! What a repository holds. Names and hashes become paths on our disk, so each is checked.

use std::collections::BTreeMap;

use reqwest::{Response, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Error;
use super::client::{self, Client};

/// A page has a thousand files.
const MAX_PAGES: usize = 50;
const MAX_ANSWER_BYTES: usize = 32 << 20;

/// The files of a repository's main branch, at one commit.
pub(super) struct Listing {
    pub commit: String,
    pub files: BTreeMap<String, RemoteFile>,
}

#[derive(Clone, Debug)]
pub(super) struct RemoteFile {
    pub path: String,
    pub size: u64,
    /// SHA-256 for a large file, and Git's SHA-1 for a small one. It names the file in the cache.
    pub hash: String,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    #[serde(flatten)]
    object: Object,
    lfs: Option<Object>,
}

#[derive(Deserialize)]
struct Object {
    oid: String,
    #[serde(default)]
    size: u64,
}

impl Listing {
    pub async fn fetch(client: &Client, repo: &str) -> Result<Self, Error> {
        let url = client.url(&["api/models", repo, "revision/main"]);
        let (Revision { sha: commit }, _) = client.ask(repo, &url, None, page).await?;
        if !is_hash(&commit) {
            return Err(Error::BadAnswer(format!("{commit:?} is not a commit")));
        }
        let mut url = client.url(&["api/models", repo, "tree", &commit]);
        url.set_query(Some("recursive=true&expand=false"));
        let mut files = BTreeMap::new();
        for _ in 0..MAX_PAGES {
            let (entries, next) = client.ask(repo, &url, None, page::<Vec<Entry>>).await?;
            for entry in entries.into_iter().filter(|entry| entry.kind == "file" && is_plain(&entry.path)) {
                let Object { oid: hash, size } = entry.lfs.unwrap_or(entry.object);
                files.insert(entry.path.clone(), RemoteFile { path: entry.path, size, hash });
            }
            match next {
                Some(next) => url = next,
                None => return Ok(Self { commit, files }),
            }
        }
        Err(Error::BadAnswer(format!("{repo} has more than {MAX_PAGES} pages of files")))
    }
}

impl RemoteFile {
    /// Not done while listing: a gated repository hides its hashes, and that deserves its own error.
    pub fn check_hash(&self) -> Result<(), Error> {
        if is_hash(&self.hash) { Ok(()) } else { Err(Error::BadAnswer(format!("{} has no hash", self.path))) }
    }
}

/// A JSON answer, and the address of the page after it.
async fn page<T: DeserializeOwned>(response: Response) -> Result<(T, Option<Url>), Error> {
    let next = client::header(&response, "link").and_then(|links| {
        let link = links.split('<').find(|link| link.contains("rel=\"next\""))?;
        response.url().join(link.split_once('>')?.0).ok()
    });
    let body = client::body(response, MAX_ANSWER_BYTES).await?;
    let value = serde_json::from_slice(&body).map_err(|error| Error::BadAnswer(error.to_string()))?;
    Ok((value, next))
}

fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether a path stays inside its snapshot, and is safe to print.
fn is_plain(path: &str) -> bool {
    let is_name = |name: &str| (1..=255).contains(&name.len()) && !name.starts_with('.');
    path.split('/').all(is_name)
        && path.split('/').count() <= super::cache::MAX_DEPTH
        && !path.contains(|c: char| c.is_control() || c == '\\')
}
