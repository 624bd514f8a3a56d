//! Bounds the lists and mappings that a template builds.
//!
//! minijinja's fuel counts what is allocated. But a list that holds another twice over, sixty times, is small in
//! memory and endless to print or compare; and one nested deeply enough overflows the stack when it is dropped.
//! So each instruction that can build a container is followed by one that weighs it as if written out.
//!
//! That takes minijinja's unstable `machinery`. Fuel and a bounded writer stop neither case, and only here can a list
//! that a template spells out become one that it may `append` to.

use std::sync::Arc;
use std::time::{Duration, Instant};

use minijinja::machinery::{Instruction, Instructions};
use minijinja::value::{DynObject, Enumerator, Kwargs, Object, ObjectRepr, Tuple, Value};
use minijinja::{Environment, Error, ErrorKind, State};

use super::lists::List;

const DEEPEST: usize = 160;
/// For work that fuel counts too cheaply, such as comparing nested lists.
const LONGEST: Duration = Duration::from_secs(20);
// No template can spell these names.
const IS_OBJECT: &str = "<object>";
const WEIGH: &str = "<weigh>";
const KEYWORDS: &str = "<keywords>";
const STORE: &str = "<store>";
/// Tells the engine not to cache a filter's lookup.
const UNCACHED: u8 = u8::MAX;

#[derive(Clone, Copy, Debug)]
pub struct Weight {
    pub bytes: usize,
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
        // A list that is written out in the source is a constant, and so are keyword arguments that hold one.
        LoadConst(value) if value.is_kwargs() => vec![LoadConst(value), filter(KEYWORDS)],
        LoadConst(value) if value.as_object().is_some() => vec![LoadConst(value), filter(WEIGH)],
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
    environment.add_filter(KEYWORDS, move |state: &State, named: Kwargs| {
        let weigh = |key| Ok((key, Scale { limit, state: Some(state) }.weigh(named.get(key)?)?));
        named.args().map(weigh).collect::<Result<Kwargs, Error>>().map(Value::from)
    });
    environment.add_filter(STORE, move |state: &State, value: Value| {
        let depth = usize::from(value.downcast_object_ref::<List>().is_none());
        Scale { limit, state: Some(state) }.visit(value, depth).map(|(value, _)| value)
    });
}

impl Scale<'_> {
    pub fn weigh(&self, value: Value) -> Result<Value, Error> {
        self.visit(value, 0).map(|(value, _)| value)
    }

    /// At a `depth` above zero the value is a member of another, so what could still change is copied.
    pub fn visit(&self, value: Value, depth: usize) -> Result<(Value, Weight), Error> {
        let mut weight = Weight { bytes: 8 + value.as_str().map_or(0, str::len), depth: 0 };
        let Some(object) = value.as_object() else { return Ok((value, weight)) };
        if let Some(&Weighed(_, known)) = object.downcast_ref() {
            return Ok((value, known));
        }
        if depth == 0 && object.downcast_ref::<List>().is_some() {
            return Ok((value, weight));
        }
        if depth > 0 && object.type_name().ends_with("::Loop") {
            return Err(Error::new(ErrorKind::InvalidOperation, "a loop cannot be stored in a value"));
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
        let is_a = |name| object.type_name().ends_with(name);
        let weighed = |container: Value, weight| match container.as_object() {
            Some(object) => Value::from_object(Weighed(object.clone(), weight)),
            None => container,
        };
        let value = match object.repr() {
            _ if depth > DEEPEST => return Err(ErrorKind::OutOfFuel.into()),
            ObjectRepr::Map => {
                let pairs = object.try_iter_pairs().into_iter().flatten();
                let pairs = pairs
                    .map(|(key, member)| Ok((add(key)?, add(member)?)))
                    .collect::<Result<Vec<_>, Error>>()?;
                let is_live = is_a("::Macro") || depth == 0 && (is_a("::Namespace") || is_a("::Loop"));
                if is_live { value } else { weighed(Value::from_pairs(pairs), weight) }
            }
            // A lazy sequence becomes a list, as it would otherwise hide a chain of others.
            ObjectRepr::Seq | ObjectRepr::Iterable => {
                let items =
                    value.try_iter()?.checked().map(|item| add(item?)).collect::<Result<Vec<_>, Error>>()?;
                match () {
                    () if value.is_tuple() => Tuple::from(items).into(),
                    () if depth == 0 && self.state.is_some() => {
                        Value::from_object(List::new(items, weight.bytes, self.limit))
                    }
                    () => weighed(items.into(), weight),
                }
            }
            _ => value,
        };
        self.state.map_or(Ok(()), |state| state.consume_fuel(count / 2))?;
        Ok((value, weight))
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
