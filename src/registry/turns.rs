//! How many schemas are registered at once.
//!
//! A registry writes one at a time, and some fail when they are given several. So there are only as many under way as
//! keep it busy across the network, and after a failure there is one.

use std::time::{Duration, Instant};

use tokio::sync::watch;

const MOST: usize = 8;
const SAMPLES: usize = 5;
/// A shorter round trip may be the registry's own work.
const DISTANT: Duration = Duration::from_millis(5);

#[derive(Default)]
struct State {
    running: usize,
    /// Beyond one.
    allowed: usize,
    /// Of a registration, and of a question that takes the registry no work.
    times: Vec<(Duration, Duration)>,
    has_queued: bool,
}

#[derive(Default)]
pub struct Turns {
    state: watch::Sender<State>,
    /// Keeps the order of those that wait.
    queue: tokio::sync::Mutex<()>,
}

pub struct Turn<'a> {
    turns: &'a Turns,
    began: Instant,
    /// Others may be under way beside it.
    pub is_shared: bool,
}

impl Turn<'_> {
    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.state.send_modify(|state| state.running -= 1);
    }
}

impl Turns {
    pub async fn take(&self) -> Turn<'_> {
        let _first = self.queue.lock().await;
        self.state.send_modify(|state| state.has_queued |= state.running > 0);
        let _ = self.state.subscribe().wait_for(|state| state.running <= state.allowed).await;
        self.state.send_modify(|state| state.running += 1);
        Turn { turns: self, began: Instant::now(), is_shared: self.state.borrow().allowed > 0 }
    }

    pub fn wants_times(&self) -> bool {
        let state = self.state.borrow();
        state.has_queued && state.times.len() < SAMPLES
    }

    pub fn note(&self, write: Duration, round_trip: Duration) {
        self.state.send_modify(|state| {
            state.times.push((write, round_trip));
            let least = state.times.iter().copied().reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)));
            if let Some((write, round_trip)) = least.filter(|it| it.1 >= DISTANT && state.times.len() == SAMPLES) {
                state.allowed = (round_trip.div_duration_f32(write.saturating_sub(round_trip)) as usize).min(MOST - 1);
            }
        });
    }

    /// Goes back to one at a time.
    pub fn narrow(&self) {
        self.state.send_modify(|state| state.allowed = 0);
    }
}

#[test]
fn only_a_distant_registry_is_given_several_schemas_at_once() {
    let at_once = |write, round_trip| {
        let turns = Turns::default();
        (0..SAMPLES).for_each(|_| turns.note(Duration::from_millis(write), Duration::from_millis(round_trip)));
        let taken: Vec<_> = std::iter::from_fn(|| futures_util::FutureExt::now_or_never(turns.take())).collect();
        assert!(taken.iter().all(|turn| turn.is_shared == (taken.len() > 1)));
        taken.len()
    };
    assert_eq!([at_once(4, 3), at_once(60, 9), at_once(27, 21), at_once(100, 100)], [1, 1, 4, 8]);
}
