//! Remembers which of the provider's containers belongs to each session.

use std::collections::HashMap;
use std::time::Duration;

use drover_agent::Turn;
use drover_chat::Caller;
use parking_lot::Mutex;
use tokio::time::Instant;

const IDLE_LIMIT: Duration = Duration::from_secs(24 * 3600);
/// Beyond this the longest unused is forgotten.
const MAX_SESSIONS: usize = 10_000;

type Session = (Caller, String);

#[derive(Default)]
pub(super) struct Containers(Mutex<HashMap<Session, Container>>);

struct Container {
    id: String,
    used: Instant,
}

impl Containers {
    pub(super) fn get(&self, turn: &Turn) -> Option<String> {
        let mut all = self.0.lock();
        let container =
            all.get_mut(&session(turn)?).filter(|container| container.used.elapsed() < IDLE_LIMIT)?;
        container.used = Instant::now();
        Some(container.id.clone())
    }

    pub(super) fn set(&self, turn: &Turn, id: Option<String>) {
        let Some(session) = session(turn) else { return };
        let mut all = self.0.lock();
        all.remove(&session);
        let Some(id) = id else { return };
        if all.len() >= MAX_SESSIONS
            && let Some(oldest) =
                all.iter().min_by_key(|(_, container)| container.used).map(|(key, _)| key.clone())
        {
            all.remove(&oldest);
        }
        all.insert(session, Container { id, used: Instant::now() });
    }
}

fn session(turn: &Turn) -> Option<Session> {
    Some((turn.caller.clone(), turn.session_id.clone()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turn(session: usize) -> Turn {
        Turn { session_id: Some(session.to_string()), ..Turn::default() }
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_session_expires_and_a_busy_one_does_not() {
        let containers = Containers::default();
        containers.set(&turn(1), Some("busy".into()));
        containers.set(&turn(2), Some("idle".into()));
        for _ in 0..2 {
            tokio::time::advance(IDLE_LIMIT / 2).await;
            assert_eq!(containers.get(&turn(1)).as_deref(), Some("busy"));
        }
        assert_eq!(containers.get(&turn(2)), None);
    }

    #[tokio::test(start_paused = true)]
    async fn the_longest_unused_makes_way() {
        let containers = Containers::default();
        for session in 0..=MAX_SESSIONS {
            containers.set(&turn(session), Some("id".into()));
            tokio::time::advance(Duration::from_millis(1)).await;
        }
        assert_eq!((containers.get(&turn(0)), containers.get(&turn(1))), (None, Some("id".into())));
    }
}
