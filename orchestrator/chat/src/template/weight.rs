//! Bounds the lists and mappings that a template builds.
//!
//! minijinja's fuel counts what is allocated. But a list that holds another twice over, sixty times, is small in
//! memory and endless to print or compare; and one nested deeply enough overflows the stack when it is dropped.
//! So each instruction that can build a container is followed by one that weighs it as if written out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use minijinja::machinery::{Instruction, Instructions};
use minijinja::value::{DynObject, Enumerator, Object, ObjectRepr, Value};
use minijinja::{Environment, Error, ErrorKind, State};

const DEEPEST: usize = 160;
/// For work that fuel counts too cheaply, such as comparing nested lists.
const LONGEST: Duration = Duration::from_secs(20);
// No template can spell these names.
const IS_OBJECT: &str = "<object>";
const WEIGH: &str = "<weigh>";
const STORE: &str = "<store>";
/// Tells the engine not to cache a filter's lookup.
const UNCACHED: u8 = u8::MAX;

#[derive(Clone, Copy, Debug)]
struct Weight {
    bytes: usize,
    depth: usize,
}

/// A container that remembers its weight, so that adding to a list does not weigh all of it again.
#[derive(Debug)]
struct Weighed(DynObject, Weight);

pub struct Scale<'s> {
    /// Most bytes in one value.
    pub limit: usize,
    /// Pays for the weighing. None for the variables that a rendering starts with.
    pub state: Option<&'s State<'s, 's>>,
}

/// The same program, with the weighing added.
pub fn meter<'s>(program: &Instructions<'s>) -> Instructions<'s> {
    use Instruction::*;
    let originals = || (0..).map_while(|at| Some((at, program.get(at)?)));
    let filter = |name| ApplyFilter(name, Some(1), UNCACHED);
    // It also looks at the clock.
    let is_object = || PerformTest(IS_OBJECT, Some(1), UNCACHED);
    let expand = |instruction: &Instruction<'s>, next: u32| match instruction.clone() {
        // The namespace is on top of the stack, and the value under it.
        set @ SetAttr(_) => vec![filter(WEIGH), Swap, filter(STORE), Swap, set],
        build @ (BuildList(_) | BuildTuple(_) | BuildMap(_) | Add | Mul | Slice | ApplyFilter(..)
        | CallFunction(..) | CallMethod(..) | CallObject(_)) => {
            vec![build, DupTop, is_object(), JumpIfFalse(next), filter(WEIGH)]
        }
        step @ Iterate(_) => vec![LoadConst(().into()), is_object(), DiscardTop, step],
        other => vec![other],
    };
    let mut places = vec![0];
    for (_, instruction) in originals() {
        places.push(places.last().unwrap_or(&0) + expand(instruction, 0).len() as u32);
    }
    let mut metered = Instructions::new(program.name(), program.source());
    for (at, original) in originals() {
        let line = program.get_line(at).and_then(|line| line.try_into().ok()).unwrap_or(0);
        for mut instruction in expand(original, at + 1) {
            if let Iterate(to)
            | Jump(to)
            | JumpIfFalse(to)
            | JumpIfFalseOrPop(to)
            | JumpIfTrueOrPop(to)
            | BuildMacro(_, to, _) = &mut instruction
            {
                *to = places.get(*to as usize).copied().unwrap_or(u32::MAX);
            }
            metered.add_with_line(instruction, line);
        }
    }
    metered
}

/// Adds what a metered program calls.
pub fn install(environment: &mut Environment, limit: usize) {
    let started = Instant::now();
    environment.add_test(IS_OBJECT, move |value: &Value| -> Result<bool, Error> {
        if started.elapsed() > LONGEST {
            Err(ErrorKind::OutOfFuel.into())
        } else {
            Ok(value.as_object().is_some())
        }
    });
    environment.add_filter(WEIGH, move |state: &State, value: Value| {
        Scale { limit, state: Some(state) }.weigh(value)
    });
    environment.add_filter(STORE, move |state: &State, value: Value| {
        Scale { limit, state: Some(state) }.visit(value, 1).map(|(value, _)| value)
    });
}

impl Scale<'_> {
    pub fn weigh(&self, value: Value) -> Result<Value, Error> {
        self.visit(value, 0).map(|(value, _)| value)
    }

    fn visit(&self, value: Value, depth: usize) -> Result<(Value, Weight), Error> {
        let mut weight = Weight { bytes: 8 + value.as_str().map_or(0, str::len), depth: 0 };
        let Some(object) = value.as_object() else { return Ok((value, weight)) };
        if let Some(&Weighed(_, known)) = object.downcast_ref() {
            return Ok((value, known));
        }
        // These change after they are weighed, so nothing may hold them.
        let changes = ["::Namespace", "::Loop"].iter().any(|name| object.type_name().ends_with(name));
        if changes && depth > 0 {
            return Err(Error::new(
                ErrorKind::InvalidOperation,
                "a namespace or a loop cannot be stored in a value",
            ));
        }
        let mut count = 0;
        let mut add = |member: Value| {
            count += 1;
            let (member, own) = self.visit(member, depth + 1)?;
            weight = Weight { bytes: weight.bytes + own.bytes, depth: weight.depth.max(own.depth + 1) };
            if weight.bytes > self.limit || weight.depth > DEEPEST {
                Err(ErrorKind::OutOfFuel.into())
            } else {
                Ok(member)
            }
        };
        let container = match object.repr() {
            _ if depth > DEEPEST => return Err(ErrorKind::OutOfFuel.into()),
            ObjectRepr::Map => {
                for (key, member) in object.try_iter_pairs().into_iter().flatten() {
                    add(key)?;
                    add(member)?;
                }
                (!changes && !object.type_name().ends_with("::Macro")).then(|| object.clone())
            }
            // A lazy sequence becomes a list, as it would otherwise hide a chain of others.
            ObjectRepr::Seq | ObjectRepr::Iterable => {
                let items =
                    value.try_iter()?.checked().map(|item| add(item?)).collect::<Result<Vec<_>, Error>>()?;
                (!value.is_tuple()).then(|| DynObject::new(Arc::new(items)))
            }
            _ => None,
        };
        self.state.map_or(Ok(()), |state| state.consume_fuel(count / 2))?;
        Ok((container.map_or(value, |container| Value::from_object(Weighed(container, weight))), weight))
    }
}

impl Object for Weighed {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        self.0.repr()
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.get_value(key)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.0.enumerate()
    }

    fn render(self: &Arc<Self>, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.render(f)
    }
}
