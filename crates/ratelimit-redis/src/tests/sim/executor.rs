//! One simulated process's tasks and timers.

use std::{
    future::poll_fn,
    mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use ratelimit_core::{engine::Micros, internal::lock};

use crate::{support::clock::micros, transport::Runtime};

/// The time since the simulation began.
pub(super) struct Time {
    pub(super) start: Instant,
    pub(super) now: AtomicU64,
}

pub(super) struct Executor {
    time: Arc<Time>,
    tasks: Mutex<Vec<(BoxFuture<'static, ()>, Arc<Woken>)>>,
    timers: Arc<Mutex<Vec<(Micros, Waker)>>>,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl Executor {
    pub(super) fn new(time: Arc<Time>) -> Self {
        let (tasks, timers) = Default::default();
        Self {
            time,
            tasks,
            timers,
        }
    }

    /// Polls each task that has been woken, and returns whether there was one.
    pub(super) fn turn(&self) -> bool {
        let now = self.time.now.load(SeqCst);
        let due: Vec<_> = lock(&self.timers)
            .extract_if(.., |(time, _)| *time <= now)
            .collect();
        due.into_iter().for_each(|(_, waker)| waker.wake());

        let (mut tasks, mut has_polled) = (mem::take(&mut *lock(&self.tasks)), false);
        tasks.retain_mut(|(task, woken)| {
            if !woken.0.swap(false, SeqCst) {
                return true;
            }
            has_polled = true;
            let waker = Waker::from(woken.clone());
            task.as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        });
        lock(&self.tasks).splice(..0, tasks);
        has_polled
    }

    pub(super) fn next_timer(&self) -> Option<Micros> {
        lock(&self.timers).iter().map(|(time, _)| *time).min()
    }

    /// Drops the tasks, which hold the executor in turn.
    pub(super) fn stop(&self) {
        let tasks = mem::take(&mut *lock(&self.tasks));
        drop(tasks);
    }
}

impl Runtime for Executor {
    fn now(&self) -> Instant {
        self.time.start + Duration::from_micros(self.time.now.load(SeqCst))
    }

    fn sleep(&self, span: Duration) -> BoxFuture<'static, ()> {
        let (time, timers) = (self.time.clone(), self.timers.clone());
        let end = time.now.load(SeqCst) + micros(span);
        Box::pin(poll_fn(move |cx| {
            if time.now.load(SeqCst) >= end {
                return Poll::Ready(());
            }
            lock(&timers).push((end, cx.waker().clone()));
            Poll::Pending
        }))
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        lock(&self.tasks).push((task, Arc::new(Woken(true.into()))));
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.spawn(Box::pin(async { work() }));
    }
}
