//! What a request's address holds: an id in its path, and the fields of its query.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use drover_chat::Error;
use serde_json::{Value, json};

use super::json::quote;
use crate::failure::{Failure, failed};

/// An id that is not even text is empty, and so as unknown as any other.
pub(super) struct Id(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        Ok(Self(Path::from_request_parts(parts, state).await.map(|Path(id)| id).unwrap_or_default()))
    }
}

pub(super) struct Query(HashMap<String, String>);

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        Ok(Self(axum::extract::Query::try_from_uri(&parts.uri).map_err(failed)?.0))
    }
}

impl Query {
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|text| !text.is_empty())
    }

    /// `what` completes "must be".
    pub fn parse<T: FromStr>(&self, key: &str, what: &str) -> Result<Option<T>, Error> {
        let parse = |text: &str| text.to_lowercase().parse().map_err(|_| self.invalid(key, what));
        self.text(key).map(parse).transpose()
    }

    pub fn limit(&self, default: usize, range: RangeInclusive<usize>) -> Result<usize, Error> {
        let what = format!("from {} to {}", range.start(), range.end());
        let limit = self.parse("limit", &what)?.unwrap_or(default);
        if range.contains(&limit) { Ok(limit) } else { Err(self.invalid("limit", &what)) }
    }

    /// One page of `items`, which come oldest first, by OpenAI's `order` and `after`.
    pub fn page(&self, mut items: Vec<Value>, limit: usize) -> Result<Value, Error> {
        match self.text("order") {
            Some("asc") => {}
            Some("desc") | None => items.reverse(),
            Some(_) => return Err(self.invalid("order", "`asc` or `desc`")),
        }
        if let Some(after) = self.text("after") {
            let place = items.iter().position(|item| item["id"] == after);
            items.drain(..=place.ok_or_else(|| self.invalid("after", "the id of an entry in this list"))?);
        }
        Ok(list(items, limit))
    }

    fn invalid(&self, key: &str, what: &str) -> Error {
        Error::invalid(
            key,
            format!("`{key}` must be {what}, but is {}", quote(self.text(key).unwrap_or_default())),
        )
    }
}

/// The first `limit` of `items`, as one of OpenAI's lists.
pub(super) fn list(mut items: Vec<Value>, limit: usize) -> Value {
    let has_more = items.len() > limit;
    items.truncate(limit);
    let [first, last] = [items.first(), items.last()].map(|item| item.map(|item| item["id"].clone()));
    json!({"object": "list", "data": items, "first_id": first, "last_id": last, "has_more": has_more})
}
