//! The thread that publishes batches, and decides when to commit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::engine::action::QueuedBatch;
use crate::error::{Error, Result, fatal};
use crate::kafka::producer::KafkaWriter;
use crate::metrics::Metrics;
use crate::model::Lsn;
use crate::model::batch::Batch;
use crate::model::checkpoint::Checkpoint;

/// A transaction that nobody is waiting for ends at this age or size.
const COMMIT_AGE: Duration = Duration::from_millis(500);
const COMMIT_BYTES: usize = 64 << 20;
/// Urgent batches that follow each other share a commit for this long.
const URGENT_AGE: Duration = Duration::from_millis(50);

pub trait Destination: Send {
    fn write(&mut self, batch: &Batch) -> Result<()>;
    fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()>;
    /// Gets the records to their consumers, if that needs no commit. Returns whether it has.
    fn deliver(&mut self) -> Result<bool> {
        Ok(false)
    }
}

impl Destination for KafkaWriter {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        Self::write(self, batch)
    }

    fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        Self::commit(self, checkpoint)
    }

    fn deliver(&mut self) -> Result<bool> {
        Self::deliver(self)
    }
}

type Queued = (Box<QueuedBatch>, OwnedSemaphorePermit);

pub struct Sink {
    queue: Option<Sender<Queued>>,
    room: Arc<Semaphore>,
    capacity: u32,
    /// The number of the last batch that is committed, and its position.
    pub done: watch::Receiver<u64>,
    pub committed: watch::Receiver<Lsn>,
    outcome: watch::Receiver<Option<Result<()>>>,
}

impl Sink {
    pub fn spawn(mut destination: Box<dyn Destination>, queue_bytes: u32, metrics: Arc<Metrics>) -> Result<Self> {
        let (sender, queue) = channel();
        let (announce, committed) = watch::channel(Lsn(0));
        let (count, done) = watch::channel(0);
        let (report, outcome) = watch::channel(None);
        let span = tracing::Span::current();
        let work = move || {
            let result = span.in_scope(|| {
                drain(&mut *destination, &queue, |number, lsn| {
                    metrics.note_commit();
                    count.send_replace(number);
                    announce.send_replace(lsn);
                })
            });
            drop((queue, destination));
            report.send_replace(Some(result));
        };
        std::thread::Builder::new()
            .name("sink".into())
            .spawn(work)
            .map_err(|error| fatal!("cannot start a thread: {error}"))?;
        Ok(Self {
            queue: Some(sender),
            room: Arc::new(Semaphore::new(queue_bytes as usize)),
            capacity: queue_bytes,
            done,
            committed,
            outcome,
        })
    }

    /// Waits while the queue is full.
    pub async fn send(&self, batch: Box<QueuedBatch>) -> Result<()> {
        let size = (batch.batch.size() + 4096).min(self.capacity as usize) as u32;
        let queued = self.room.clone().acquire_many_owned(size).await.ok().map(|room| (batch, room));
        let sent = self.queue.as_ref().zip(queued).is_some_and(|(queue, queued)| queue.send(queued).is_ok());
        if sent { Ok(()) } else { Err(self.failure().await) }
    }

    /// The queue's capacity in bytes, and what is left of it.
    pub fn room(&self) -> (usize, usize) {
        (self.capacity as usize, self.room.available_permits())
    }

    fn ended(&self) -> impl Future<Output = Result<()>> + use<> {
        let mut outcome = self.outcome.clone();
        async move {
            let outcome = outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
            outcome.unwrap_or_else(|| Err(fatal!("internal error: the sink's thread has died")))
        }
    }

    /// Ends only if the sink fails.
    pub fn failure(&self) -> impl Future<Output = Error> + use<> {
        let ended = self.ended();
        async {
            match ended.await {
                Ok(()) => std::future::pending().await,
                Err(error) => error,
            }
        }
    }

    /// Waits until the queue is worked off and the destination is closed.
    pub async fn close(&mut self) -> Result<()> {
        self.queue = None;
        self.ended().await
    }
}

fn drain(destination: &mut dyn Destination, queue: &Receiver<Queued>, announce: impl Fn(u64, Lsn)) -> Result<()> {
    let mut at_hand = VecDeque::new();
    while let Some(mut queued) = at_hand.pop_front().or_else(|| queue.recv().ok()) {
        let (began, mut bytes, mut urgent) = (Instant::now(), 0, false);
        let mut number;
        let checkpoint = loop {
            destination.write(&queued.0.batch)?;
            bytes += queued.0.batch.size();
            urgent |= queued.0.is_urgent;
            number = queued.0.number;
            let checkpoint = queued.0.checkpoint.take();
            drop(queued);
            if let Some(checkpoint) = checkpoint {
                let left = || if urgent { URGENT_AGE } else { COMMIT_AGE }.saturating_sub(began.elapsed());
                if left().is_zero() || bytes >= COMMIT_BYTES {
                    break checkpoint;
                }
                at_hand.extend(queue.try_iter());
                if at_hand.is_empty() && (!urgent || destination.deliver()?) {
                    at_hand.extend(queue.recv_timeout(left()).ok());
                }
                // An urgent commit is put off only until a checkpoint that is already here.
                if !at_hand.iter().any(|(more, _)| !urgent || more.checkpoint.is_some()) {
                    break checkpoint;
                }
            }
            let Some(more) = at_hand.pop_front().or_else(|| queue.recv().ok()) else { return Ok(()) };
            queued = more;
        };
        destination.commit(&checkpoint)?;
        let lsn = checkpoint.position.lsn;
        tracing::debug!(%lsn, "committed {bytes} bytes of records, and the offset {lsn}");
        announce(number, checkpoint.position.lsn);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    struct Nowhere;

    impl Destination for Nowhere {
        fn write(&mut self, _: &Batch) -> Result<()> {
            Ok(())
        }

        fn commit(&mut self, _: &Checkpoint) -> Result<()> {
            Ok(())
        }
    }

    /// The numbers of the batches that end a commit, of those that are queued as `(is_urgent, has_checkpoint)`.
    fn commits(batches: &[(bool, bool)]) -> Vec<u64> {
        let ((sender, queue), room) = (channel(), Arc::new(Semaphore::new(batches.len())));
        for (number, &(is_urgent, has_checkpoint)) in (1..).zip(batches) {
            let checkpoint = has_checkpoint.then(Checkpoint::default);
            let batch = QueuedBatch { batch: Batch::default(), checkpoint, is_urgent, number };
            sender.send((Box::new(batch), room.clone().try_acquire_owned().unwrap())).unwrap();
        }
        drop(sender);
        let numbers = RefCell::new(Vec::new());
        drain(&mut Nowhere, &queue, |number, _| numbers.borrow_mut().push(number)).unwrap();
        numbers.into_inner()
    }

    #[test]
    fn an_urgent_commit_takes_in_whole_chunks_that_are_queued_but_waits_for_none() {
        let (part, end) = ((false, false), (true, true));
        assert_eq!(commits(&[part, end, part, end, part]), [4]);
        assert_eq!(commits(&[end, part, part]), [1]);
    }
}
