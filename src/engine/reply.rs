//! The two halves of a question for a server.
//!
//! The part that asks keeps the [`Awaited`] half, and the action carries the [`Reply`]. A part that has moved on has
//! dropped its half, so an answer from an old round or generation reaches nobody.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::error::Result;

type Slot<T> = Mutex<Option<Result<T>>>;

fn lock<T>(slot: &Slot<T>) -> MutexGuard<'_, Option<Result<T>>> {
    slot.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Awaited<T>(Arc<Slot<T>>);

pub struct Reply<T>(Weak<Slot<T>>);

/// It takes effect when the engine handles it, and not before.
pub struct Answer(Box<dyn FnOnce() + Send>);

pub fn question<T>() -> (Awaited<T>, Reply<T>) {
    let slot = Arc::default();
    let reply = Reply(Arc::downgrade(&slot));
    (Awaited(slot), reply)
}

impl<T> Awaited<T> {
    pub fn answered(answer: T) -> Self {
        Self(Mutex::new(Some(Ok(answer))).into())
    }

    pub fn take(&self) -> Option<Result<T>> {
        lock(&self.0).take()
    }

    /// Leaves the answer in place, for a step that may have to be taken again.
    pub fn get(&self) -> Option<Result<T>>
    where
        T: Clone,
    {
        lock(&self.0).clone()
    }

    /// The answer, if a question is open and has one. No question is open then.
    pub fn take_from(question: &mut Option<Self>) -> Option<Result<T>> {
        question.take_if(|it| it.is_answered())?.take()
    }

    pub fn is_answered(&self) -> bool {
        lock(&self.0).is_some()
    }
}

impl<T: Send + 'static> Reply<T> {
    pub fn with(self, result: Result<T>) -> Answer {
        Answer(Box::new(move || {
            if let Some(slot) = self.0.upgrade() {
                *lock(&slot) = Some(result);
            }
        }))
    }
}

impl Answer {
    pub(super) fn deliver(self) {
        (self.0)();
    }
}

#[test]
fn an_answer_counts_from_its_delivery_and_only_for_its_own_question() {
    let ((old, old_reply), (new, new_reply)) = (question::<u32>(), question::<u32>());
    drop(old);
    old_reply.with(Ok(1)).deliver();
    let answer = new_reply.with(Ok(2));
    assert!(!new.is_answered());
    answer.deliver();
    assert_eq!(new.take().unwrap().unwrap(), 2);
}
