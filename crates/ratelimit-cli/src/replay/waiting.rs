//! Runs the requests that a `max_wait` holds, moving the clock in place of sleeping.

use std::{
    collections::BTreeSet,
    pin::Pin,
    sync::{Arc, mpsc},
    task::{Context, Poll, Wake, Waker},
    time::SystemTime,
};

use foldhash::HashMap;
use ratelimit_http::{
    ManualClock, RejectionInfo,
    internal::{Deciding, ResponseGuard},
};

use super::entry::Entry;

pub(super) type Answer = Result<ResponseGuard, RejectionInfo>;

/// Requests are numbered as they arrive. The limiter bounds how many wait.
pub(super) struct WaitingRequests {
    clock: ManualClock,
    /// Each with the time at which it is next polled.
    requests: HashMap<u64, (Deciding, Entry, SystemTime)>,
    schedule: BTreeSet<(SystemTime, u64)>,
    /// Carries the numbers of the requests whose wakers are called.
    wakes: (mpsc::Sender<u64>, mpsc::Receiver<u64>),
    arrivals: u64,
}

struct RequestWaker(u64, mpsc::Sender<u64>);

impl Wake for RequestWaker {
    fn wake(self: Arc<Self>) {
        _ = self.1.send(self.0);
    }
}

impl WaitingRequests {
    pub(super) fn new(clock: ManualClock) -> Self {
        Self {
            clock,
            requests: HashMap::default(),
            schedule: BTreeSet::new(),
            wakes: mpsc::channel(),
            arrivals: 0,
        }
    }

    pub(super) fn add(&mut self, deciding: Deciding, entry: Entry) {
        self.arrivals += 1;
        let due = self.clock.now();
        self.requests.insert(self.arrivals, (deciding, entry, due));
        self.schedule.insert((due, self.arrivals));
    }

    /// Moves the clock to the next answer, if one comes by `end`.
    pub(super) fn next_answer(&mut self, end: Option<SystemTime>) -> Option<(Answer, Entry)> {
        while let Some(&(now, number)) = self.schedule.first()
            && end.is_none_or(|end| now <= end)
        {
            self.schedule.pop_first();
            // Setting the clock wakes every sleeper, due or not, so those wakes are ignored. It also
            // resets `next_wake`, which then gives the wake time of the one request polled next.
            self.clock.set(now);
            self.wakes.1.try_iter().for_each(drop);
            let answer = self.poll(number);
            while let Ok(next_in_line) = self.wakes.1.try_recv() {
                self.reschedule(next_in_line, now);
            }
            if answer.is_some() {
                return answer;
            }
        }
        None
    }

    fn poll(&mut self, number: u64) -> Option<(Answer, Entry)> {
        let (deciding, ..) = self.requests.get_mut(&number)?;
        let waker = Waker::from(Arc::new(RequestWaker(number, self.wakes.0.clone())));
        if let Poll::Ready(answer) = Pin::new(deciding).poll(&mut Context::from_waker(&waker)) {
            return Some((answer, self.requests.remove(&number)?.1));
        }
        self.reschedule(number, self.clock.next_wake()?);
        None
    }

    fn reschedule(&mut self, number: u64, time: SystemTime) {
        if let Some((.., due)) = self.requests.get_mut(&number) {
            self.schedule.remove(&(*due, number));
            self.schedule.insert((time, number));
            *due = time;
        }
    }
}
