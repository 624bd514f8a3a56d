//! API keys: who may call, and who may also pull, load and unload.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use drover_chat::{Caller, Error, ErrorKind};
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

/// The service's keys. Only their digests are kept, so no key can reach a log.
#[derive(Clone, Default)]
pub struct Keys {
    plain: Arc<[KeyDigest]>,
    admin: Arc<[KeyDigest]>,
}

type KeyDigest = [u8; 32];

/// What a request's key entitles it to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Access {
    pub caller: Caller,
    pub admin: bool,
}

impl Keys {
    /// An admin key is also an API key. Without any admin keys, every key is one.
    pub fn new(api_keys: Vec<String>, admin_keys: Vec<String>) -> Self {
        let digests = |keys: Vec<String>| keys.iter().map(|key| digest(key.as_bytes())).collect();
        Self { plain: digests(api_keys), admin: digests(admin_keys) }
    }

    /// Whether the service is open to whoever reaches it.
    pub fn is_empty(&self) -> bool {
        self.plain.is_empty() && self.admin.is_empty()
    }

    /// Whether a request could still come from that caller.
    pub(crate) fn knows(&self, caller: &Caller) -> bool {
        let mut known = self.plain.iter().chain(&*self.admin).map(hex::encode);
        if self.is_empty() { caller.0.is_empty() } else { known.any(|key| key == caller.0) }
    }

    pub(crate) fn are_several(&self) -> bool {
        self.plain.iter().chain(&*self.admin).collect::<HashSet<_>>().len() > 1
    }

    /// Checks the values of the `authorization` and `x-api-key` headers. One good key is enough, because
    /// some clients fill the other header with a placeholder.
    pub(crate) fn admit(
        &self,
        authorization: Option<&[u8]>,
        api_key: Option<&[u8]>,
    ) -> Result<Access, Error> {
        if self.is_empty() {
            return Ok(Access { caller: Caller::default(), admin: true });
        }
        let mut problem = "this service needs an API key";
        let offered = [authorization.and_then(bearer), api_key];
        for key in offered.into_iter().flatten().filter(|key| !key.trim_ascii().is_empty()) {
            let key = digest(key);
            let admin = contains(&self.admin, &key);
            if (admin | contains(&self.plain, &key)).into() {
                let admin = bool::from(admin) || self.admin.is_empty();
                return Ok(Access { caller: Caller(hex::encode(key)), admin });
            }
            problem = "the API key is not valid";
        }
        Err(Error::new(ErrorKind::Unauthenticated, problem)
            .hint("send one of the config's `api_keys` or `admin_keys` as `authorization: Bearer KEY`"))
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Keys({} API, {} admin)", self.plain.len(), self.admin.len())
    }
}

fn bearer(header: &[u8]) -> Option<&[u8]> {
    let (scheme, key) = header.split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then_some(key)
}

/// Digests have one length, so comparing them does not reveal a key's.
fn digest(key: &[u8]) -> KeyDigest {
    Sha256::digest(key.trim_ascii()).into()
}

fn contains(known: &[KeyDigest], key: &KeyDigest) -> Choice {
    known.iter().fold(Choice::from(0), |found, candidate| found | candidate.ct_eq(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(api: &[&str], admin: &[&str]) -> Keys {
        let owned = |keys: &[&str]| keys.iter().map(ToString::to_string).collect();
        Keys::new(owned(api), owned(admin))
    }

    #[test]
    fn each_key_gets_its_rights() {
        let (open, flat, tiered) = (keys(&[], &[]), keys(&["a"], &[]), keys(&["a"], &["root"]));
        let cases = [
            (&open, None, None, Some(true)),
            (&flat, Some("Bearer a"), None, Some(true)),
            (&flat, Some("bearer  a "), None, Some(true)),
            (&flat, Some("Bearer placeholder"), Some("a"), Some(true)),
            (&flat, None, None, None),
            (&flat, Some("a"), None, None),
            (&flat, Some("Bearer aa"), None, None),
            (&tiered, Some("Bearer a"), None, Some(false)),
            (&tiered, None, Some("root"), Some(true)),
            (&keys(&[], &["root"]), None, None, None),
            (&keys(&[""], &[]), Some("Bearer "), Some(""), None),
        ];
        for (keys, authorization, api_key, admin) in cases {
            let access = keys.admit(authorization.map(str::as_bytes), api_key.map(str::as_bytes));
            assert_eq!(access.ok().map(|access| access.admin), admin, "{authorization:?} {api_key:?}");
        }
    }

    #[test]
    fn callers_differ_by_key_and_never_hold_it() {
        let keys = keys(&["first-secret", "second-secret"], &[]);
        let caller = |key: &str| keys.admit(None, Some(key.as_bytes())).unwrap().caller;
        assert_ne!(caller("first-secret"), caller("second-secret"));
        assert!(!format!("{keys:?} {:?}", caller("first-secret")).contains("secret"));
    }
}
