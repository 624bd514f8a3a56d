//! Telling a worker that hangs from one that is slow.

use std::time::Duration;

use drover_proto::worker::{StatusRequest, StatusResponse};

use super::Client;
use super::process::Process;
use crate::machine::{self, Activity};

/// How many stall limits one step may take while the process computes or reads. A stuck GPU call spins,
/// so work alone does not prove progress for ever.
const PATIENCE: u32 = 10;
const POLLS_PER_LIMIT: u32 = 4;

/// Kills the process when it stops answering, or when its engine stops making progress. It also logs a disk
/// that has failed, since only this asks an idle worker.
pub(super) async fn watch(model: String, process: Process, mut client: Client, limit: impl Fn() -> Duration) {
    let (mut stall, mut has_warned) = (Stall::default(), false);
    let verdict = async {
        loop {
            // A reload may have changed it.
            let limit = limit();
            let interval = limit / POLLS_PER_LIMIT;
            tokio::time::sleep(interval).await;
            let status = match answer(client.status(StatusRequest {}), interval).await {
                None => return format!("stopped answering for {}", humantime::format_duration(limit)),
                Some(Ok(status)) => status.into_inner(),
                Some(Err(_)) => continue,
            };
            if !status.disk_problem.is_empty() && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(model, "{}", status.disk_problem);
            }
            let activity = || machine::activity(process.pid).unwrap_or_default();
            if stall.is_hung(&status, limit, activity) {
                return format!("made no progress for {:.1} s", status.busy_ms as f64 / 1000.0);
            }
        }
    };
    tokio::select! {
        reason = verdict => process.kill(reason),
        _ = process.death() => {}
    }
}

/// Waits in several spells, so that a pause of our own, such as Ctrl-Z, does not count against the worker.
async fn answer<T>(call: impl Future<Output = T>, spell: Duration) -> Option<T> {
    tokio::pin!(call);
    for _ in 0..POLLS_PER_LIMIT {
        if let Ok(answer) = tokio::time::timeout(spell, &mut call).await {
            return Some(answer);
        }
    }
    None
}

/// The last time that a long step was seen to do work.
#[derive(Default)]
struct Stall(Option<Sample>);

struct Sample {
    steps: u64,
    busy_ms: u64,
    activity: Activity,
}

impl Stall {
    fn is_hung(
        &mut self,
        status: &StatusResponse,
        limit: Duration,
        activity: impl FnOnce() -> Activity,
    ) -> bool {
        let limit_ms = u64::try_from(limit.as_millis()).unwrap_or(u64::MAX);
        let allowed = limit_ms.max(status.slowest_step_ms.saturating_mul(4));
        if status.busy_ms < limit_ms / u64::from(POLLS_PER_LIMIT) {
            self.0 = None;
            return false;
        }
        let now = Sample { steps: status.steps, busy_ms: status.busy_ms, activity: activity() };
        let same_step = |last: &&Sample| last.steps == now.steps && last.busy_ms <= now.busy_ms;
        let idle_ms = self.0.as_ref().filter(same_step).and_then(|last| {
            let elapsed = now.busy_ms - last.busy_ms;
            let computed = now.activity.cpu_ms.saturating_sub(last.activity.cpu_ms) > elapsed / 10;
            (!computed && now.activity.read_bytes <= last.activity.read_bytes).then_some(elapsed)
        });
        if idle_ms.is_none() {
            self.0 = Some(now);
        }
        idle_ms.is_some_and(|idle| idle >= allowed)
            || status.busy_ms >= allowed.saturating_mul(PATIENCE.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second of one step at which it is judged hung, polled every second under a limit of ten.
    fn hung_at(slowest_step_ms: u64, activity: impl Fn(u64) -> Activity) -> Option<u64> {
        let mut stall = Stall::default();
        (1..=500).find(|second| {
            let status = StatusResponse { busy_ms: second * 1000, slowest_step_ms, ..Default::default() };
            stall.is_hung(&status, Duration::from_secs(10), || activity(*second))
        })
    }

    #[test]
    fn a_step_that_does_no_work_is_hung_soon_after_the_limit() {
        assert_eq!(hung_at(0, |_| Activity::default()), Some(13));
    }

    #[test]
    fn a_step_that_computes_or_reads_gets_ten_times_as_long() {
        assert_eq!(hung_at(0, |second| Activity { cpu_ms: second * 900, read_bytes: 0 }), Some(100));
        assert_eq!(hung_at(0, |second| Activity { cpu_ms: 0, read_bytes: second << 20 }), Some(100));
    }

    #[test]
    fn a_model_whose_steps_are_slow_raises_its_own_limit() {
        assert_eq!(hung_at(20_000, |_| Activity::default()), Some(83));
    }

    #[test]
    fn many_long_steps_are_not_one_hang() {
        let mut stall = Stall::default();
        assert!((0..500).all(|poll| {
            let status = StatusResponse { steps: poll / 9, busy_ms: poll % 9 * 1000, ..Default::default() };
            !stall.is_hung(&status, Duration::from_secs(10), Activity::default)
        }));
    }
}
