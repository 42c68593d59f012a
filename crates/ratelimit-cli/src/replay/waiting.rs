//! Runs the requests that a `max_wait` holds, moving the clock in place of sleeping.

use std::{
    collections::BTreeSet,
    mem,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Wake, Waker},
    time::SystemTime,
};

use foldhash::HashMap;
use ratelimit_http::{
    ManualClock, RejectionInfo,
    internal::{Deciding, ResponseGuard, next_wake},
};

pub(super) type Answer = Result<ResponseGuard, RejectionInfo>;

/// Requests are numbered as they arrive. The limiter bounds how many wait.
pub(super) struct WaitingRequests<T> {
    clock: ManualClock,
    requests: HashMap<u64, Waiting<T>>,
    /// When each is next polled.
    schedule: BTreeSet<(SystemTime, u64)>,
    woken: Arc<Woken>,
    arrivals: u64,
}

struct Waiting<T> {
    admitting: Deciding,
    waker: Waker,
    due: SystemTime,
    details: T,
}

/// The numbers of the requests whose wakers have been called.
#[derive(Default)]
struct Woken(Mutex<Vec<u64>>);

struct RequestWaker {
    number: u64,
    woken: Arc<Woken>,
}

impl<T> WaitingRequests<T> {
    pub(super) fn new(clock: ManualClock) -> Self {
        Self {
            clock,
            requests: HashMap::default(),
            schedule: BTreeSet::new(),
            woken: Arc::default(),
            arrivals: 0,
        }
    }

    pub(super) fn add(&mut self, admitting: Deciding, details: T) {
        self.arrivals += 1;
        let (number, due) = (self.arrivals, self.clock.now());
        let waiting = Waiting {
            admitting,
            waker: Arc::new(RequestWaker {
                number,
                woken: self.woken.clone(),
            })
            .into(),
            due,
            details,
        };
        self.requests.insert(number, waiting);
        self.schedule.insert((due, number));
    }

    /// Moves the clock to the next answer, if one comes by `end`.
    pub(super) fn next_answer(&mut self, end: Option<SystemTime>) -> Option<(Answer, T)> {
        while let Some(&(now, number)) = self.schedule.first()
            && end.is_none_or(|end| now <= end)
        {
            self.schedule.pop_first();
            // Setting the clock wakes every sleeper, due or not, so those wakes are ignored. It also
            // resets `next_wake`, which then gives the wake time of the one request polled next.
            self.clock.set(now);
            self.woken.take();
            let answer = self.poll(number);
            for next_in_line in self.woken.take() {
                self.reschedule(next_in_line, now);
            }
            if answer.is_some() {
                return answer;
            }
        }
        None
    }

    fn poll(&mut self, number: u64) -> Option<(Answer, T)> {
        let waiting = self.requests.get_mut(&number)?;
        let mut context = Context::from_waker(&waiting.waker);
        if let Poll::Ready(answer) = Pin::new(&mut waiting.admitting).poll(&mut context) {
            return Some((answer, self.requests.remove(&number)?.details));
        }
        self.reschedule(number, next_wake(&self.clock)?);
        None
    }

    fn reschedule(&mut self, number: u64, due: SystemTime) {
        if let Some(waiting) = self.requests.get_mut(&number) {
            self.schedule.remove(&(waiting.due, number));
            self.schedule.insert((due, number));
            waiting.due = due;
        }
    }
}

impl Woken {
    fn take(&self) -> Vec<u64> {
        mem::take(&mut self.lock())
    }

    fn lock(&self) -> MutexGuard<'_, Vec<u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wake for RequestWaker {
    fn wake(self: Arc<Self>) {
        self.woken.lock().push(self.number);
    }
}
