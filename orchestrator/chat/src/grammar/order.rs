//! The order of an object's members. Each member is a rule, and whether it is required.

use super::lark::{Lark, either, quote};

/// A grammar needs a rule for each subset of the members that it lets come once, in any order.
const FEW: usize = 4;
const MOST_REQUIRED: usize = 6;

pub fn as_given(lark: &mut Lark, members: &[(String, bool)], separator: &str) -> String {
    // Built from the back: the members from here on, when none and when some have been written.
    let (mut first, mut later) = (quote(""), quote(""));
    for (member, is_required) in members.iter().rev() {
        (first, later) = if *is_required {
            (format!("{member} {later}"), format!("{separator} {member} {later}"))
        } else {
            (format!("{member} {later} | {first}"), format!("({separator} {member})? {later}"))
        };
        (first, later) = (lark.rule(first), lark.rule(later));
    }
    first
}

/// Models write arguments in an order of their own, and a fixed one would cost them those that they had passed.
/// Among more than a few members, an optional one may come twice. So may `other`, which has any name.
pub fn any(lark: &mut Lark, members: &[(String, bool)], other: Option<String>, separator: &str) -> String {
    let (once, free): (Vec<_>, Vec<_>) =
        members.iter().partition(|(_, is_required)| *is_required || members.len() <= FEW);
    if once.len() > MOST_REQUIRED {
        return as_given(lark, members, separator);
    }
    let free: Vec<_> = free.into_iter().map(|(member, _)| member.clone()).chain(other).collect();
    let free = (!free.is_empty()).then(|| lark.rule(either(free)));
    let more_free = free.as_ref().map(|free| format!("({separator} {free})*")).unwrap_or_default();

    // What may follow once the members in the index's bits have been written.
    let mut after = vec![String::new(); 1 << once.len()];
    let next = |after: &[String], written: usize, separator: &str| {
        let left = || once.iter().enumerate().filter(|(at, _)| written & (1 << at) == 0);
        let choices =
            left().map(|(at, (member, _))| format!("{separator} {member} {}", after[written | (1 << at)]));
        choices.chain(left().all(|(_, (_, is_required))| !is_required).then(|| quote(""))).collect::<Vec<_>>()
    };
    for written in (0..after.len()).rev() {
        after[written] = lark.rule(format!("{more_free} {}", either(next(&after, written, separator))));
    }
    let free_first = free.map(|free| format!("{free} {}", after[0]));
    lark.rule(either(next(&after, 0, "").into_iter().chain(free_first)))
}
