//! What each key holds of the service, and whether it may take more.

use std::collections::HashMap;

use drover_chat::units::show_size;
use drover_chat::{Caller, Error, ErrorKind};
use tokio::time::Instant;

use crate::Policy;

/// A key with several requests may hold this many times the memory that is still free, so others always find some.
const MEMORY_TO_FREE: u64 = 3;

/// The config's keys bound its size.
#[derive(Default)]
pub(super) struct Ledger {
    accounts: HashMap<Caller, Account>,
    /// Of all accounts.
    requests: usize,
    memory: u64,
}

#[derive(Default)]
struct Account {
    requests: usize,
    memory: u64,
    /// Those of its requests that use a model.
    inferences: u32,
    /// Tokens that it has used and that time has not yet paid off, and when that was reckoned.
    tokens: f64,
    reckoned: Option<Instant>,
}

impl Ledger {
    pub fn enter(&mut self, caller: &Caller) {
        self.requests += 1;
        self.account(caller).requests += 1;
    }

    pub fn leave(&mut self, caller: &Caller, memory: u64) {
        (self.requests, self.memory) = (self.requests - 1, self.memory - memory);
        let account = self.account(caller);
        (account.requests, account.memory) = (account.requests - 1, account.memory - memory);
    }

    /// Whether one other key has most of the requests in flight.
    pub fn is_crowded_out(&self, caller: &Caller) -> bool {
        self.accounts.iter().any(|(other, account)| other != caller && account.requests * 2 > self.requests)
    }

    pub fn check_memory(&mut self, caller: &Caller, bytes: u64, policy: &Policy) -> Result<(), Error> {
        let limit = policy.max_request_memory;
        let free = limit.checked_sub(self.memory.saturating_add(bytes));
        let account = self.account(caller);
        let is_greedy =
            |free: u64| account.requests > 1 && account.memory + bytes > free.saturating_mul(MEMORY_TO_FREE);
        let problem = match free {
            None => "the requests in flight would take more than",
            Some(free) if is_greedy(free) && policy.keys.are_several() => {
                "this key's requests would take more than their share of"
            }
            Some(_) => return Ok(()),
        };
        Err(Error::new(ErrorKind::Overloaded, format!("{problem} {}", show_size(limit)))
            .hint("try again shortly, or raise `[server] max_request_memory`"))
    }

    pub fn add_memory(&mut self, caller: &Caller, bytes: u64) {
        self.memory += bytes;
        self.account(caller).memory += bytes;
    }

    pub fn begin_inference(&mut self, caller: &Caller, policy: &Policy) -> Result<(), Error> {
        let refusal = |problem: String, key: &str, seconds: u32| {
            let hint = format!("try again in {seconds} s, or raise `[server] {key}`");
            Err(Error { retry_after: Some(seconds), ..Error::new(ErrorKind::Overloaded, problem).hint(hint) })
        };
        self.add_tokens(caller, 0, policy);
        let account = self.account(caller);
        if let Some(limit) = policy.max_tokens_per_minute_per_key.filter(|&it| account.tokens >= it as f64) {
            let seconds = (account.tokens / limit as f64 - 1.0) * 60.0;
            let problem = format!("this key has used its {limit} tokens a minute");
            return refusal(problem, "max_tokens_per_minute_per_key", (seconds as u32).saturating_add(1));
        }
        if let Some(limit) = policy.max_requests_per_key.filter(|&it| account.inferences >= it) {
            return refusal(
                format!("this key has its most requests running: {limit}"),
                "max_requests_per_key",
                1,
            );
        }
        account.inferences += 1;
        Ok(())
    }

    pub fn resume_inference(&mut self, caller: &Caller) {
        self.account(caller).inferences += 1;
    }

    pub fn end_inference(&mut self, caller: &Caller) {
        self.account(caller).inferences -= 1;
    }

    /// A negative count corrects an estimate.
    pub fn add_tokens(&mut self, caller: &Caller, tokens: i64, policy: &Policy) {
        let Some(limit) = policy.max_tokens_per_minute_per_key else { return };
        let (account, now) = (self.account(caller), Instant::now());
        let minutes = account.reckoned.replace(now).map_or(0.0, |then| (now - then).as_secs_f64() / 60.0);
        account.tokens = ((account.tokens - minutes * limit as f64).max(0.0) + tokens as f64).max(0.0);
    }

    fn account(&mut self, caller: &Caller) -> &mut Account {
        self.accounts.entry(caller.clone()).or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_key_that_has_used_its_tokens_may_return_just_when_it_is_told_to() {
        let policy = Policy { max_tokens_per_minute_per_key: Some(600), ..Policy::default() };
        let (mut ledger, key) = (Ledger::default(), Caller("a".into()));
        ledger.add_tokens(&key, 905, &policy);
        assert_eq!(ledger.begin_inference(&key, &policy).unwrap_err().retry_after, Some(31));
        assert_eq!(ledger.begin_inference(&Caller("b".into()), &policy), Ok(()));
        tokio::time::sleep(Duration::from_secs(30)).await;
        assert_eq!(ledger.begin_inference(&key, &policy).unwrap_err().retry_after, Some(1));
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(ledger.begin_inference(&key, &policy), Ok(()));
    }
}
