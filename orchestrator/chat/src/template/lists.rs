//! Lists that a template can change, as in Python. minijinja's own cannot be.
//!
//! Only a variable or a namespace holds one. Any other container gets a copy, so there are no cycles.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::value::{Enumerator, Object, ObjectRepr, Value, from_args};
use minijinja::{Error, ErrorKind, State};

use super::weight::Scale;

#[derive(Debug)]
pub struct List {
    /// With their bytes, which `pop` does not give back.
    items: Mutex<(Vec<Value>, usize)>,
    limit: usize,
}

impl List {
    pub fn new(items: Vec<Value>, bytes: usize, limit: usize) -> Self {
        Self { items: Mutex::new((items, bytes)), limit }
    }

    fn lock(&self) -> MutexGuard<'_, (Vec<Value>, usize)> {
        self.items.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts from the end if negative.
    fn place(&self, index: i64) -> usize {
        let distance = usize::try_from(index.unsigned_abs()).unwrap_or(usize::MAX);
        if index < 0 { self.lock().0.len().saturating_sub(distance) } else { distance }
    }

    fn insert(&self, state: &State, at: usize, item: &Value) -> Result<(), Error> {
        let (item, weight) = Scale { limit: self.limit, state: Some(state) }.visit(item.clone(), 1)?;
        let (items, bytes) = &mut *self.lock();
        *bytes += weight.bytes;
        items.insert(at.min(items.len()), item);
        if *bytes > self.limit { Err(ErrorKind::OutOfFuel.into()) } else { Ok(()) }
    }
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.lock().0.get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.lock().0.len())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State,
        method: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        match (method, arguments) {
            ("append", [item]) => self.insert(state, usize::MAX, item)?,
            ("insert", [at, item]) => self.insert(state, self.place(at.clone().try_into()?), item)?,
            ("extend", [more]) => Vec::from_iter(more.try_iter()?)
                .iter()
                .try_for_each(|item| self.insert(state, usize::MAX, item))?,
            ("pop", _) => {
                let (at,): (Option<i64>,) = from_args(arguments)?;
                let (at, items) = (self.place(at.unwrap_or(-1)), &mut self.lock().0);
                let absent = || Error::new(ErrorKind::InvalidOperation, "pop() did not find the item");
                return (at < items.len()).then(|| items.remove(at)).ok_or_else(absent);
            }
            ("copy", []) => return Ok(self.lock().0.clone().into()),
            _ => return Err(ErrorKind::UnknownMethod.into()),
        }
        Ok(().into())
    }
}
