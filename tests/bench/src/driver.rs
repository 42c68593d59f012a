//! The one loop that loads every library.

use std::{
    iter,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::{runtime::Runtime, task::JoinSet};

/// An in-process check never waits. Without a yield, a few tasks would keep the rest from running.
const CHECKS_PER_YIELD: u64 = 128;

pub trait Library: Send + Sync + 'static {
    /// Whether one request is allowed.
    fn check(&self, uid: &Uid) -> impl Future<Output = Result<bool>> + Send;
}

/// A running library. Both methods fail on the first error or degraded decision, so neither can
/// count as work.
pub trait Subject: Sync {
    /// Makes `checks` checks, going through the uids in order.
    fn sweep(&self, load: Load, checks: u64) -> Result<Sample>;

    /// Draws uids at random for the given time.
    fn drive(&self, load: Load, time: Duration) -> Result<Sample>;
}

/// Closed-loop load: each task asks again as soon as it has an answer.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub uids: u32,
    pub tasks: usize,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Sample {
    pub allowed: u64,
    pub refused: u64,
    pub elapsed: Duration,
}

impl Sample {
    pub fn decisions(&self) -> u64 {
        self.allowed + self.refused
    }
}

/// A uid such as `user-0000042`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Uid(String);

impl Uid {
    const PREFIX: &str = "user-";

    /// Rewrites the uid in place. Formatting one, or fetching it from a large table, would cost
    /// about as much as the fastest contenders do, and so blur the differences between them.
    fn renumber(&mut self, number: u32) {
        self.0.truncate(Self::PREFIX.len());
        for place in [1_000_000, 100_000, 10_000, 1_000, 100, 10, 1] {
            self.0.push(char::from(b'0' + (number / place % 10) as u8));
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Builds a library on a runtime of its own, which takes its background tasks with it when it ends.
pub fn start<L: Library>(library: impl Future<Output = Result<L>>) -> Result<Box<dyn Subject>> {
    let runtime = Runtime::new()?;
    let library = Arc::new(runtime.block_on(library)?);
    Ok(Box::new(Driver { library, runtime }))
}

struct Driver<L> {
    library: Arc<L>,
    runtime: Runtime,
}

impl<L: Library> Subject for Driver<L> {
    fn sweep(&self, load: Load, checks: u64) -> Result<Sample> {
        self.run(load, |task| {
            (task..checks)
                .step_by(load.tasks)
                .map(move |check| (check % u64::from(load.uids)) as u32)
        })
    }

    fn drive(&self, load: Load, time: Duration) -> Result<Sample> {
        let stop = Arc::new(AtomicBool::new(false));
        let timer = stop.clone();
        self.runtime.spawn(async move {
            tokio::time::sleep(time).await;
            timer.store(true, Ordering::Relaxed);
        });
        self.run(load, |_| {
            let (stop, mut random) = (stop.clone(), fastrand::Rng::new());
            iter::from_fn(move || (!stop.load(Ordering::Relaxed)).then(|| random.u32(..load.uids)))
        })
    }
}

impl<L: Library> Driver<L> {
    fn run<U>(&self, load: Load, uids_of: impl Fn(u64) -> U) -> Result<Sample>
    where
        U: Iterator<Item = u32> + Send + 'static,
    {
        self.runtime.block_on(async {
            let started = Instant::now();
            let mut tasks: JoinSet<_> = (0..load.tasks as u64)
                .map(|task| client(self.library.clone(), uids_of(task)))
                .collect();
            let mut total = Sample::default();
            while let Some(sample) = tasks.join_next().await {
                let sample = sample??;
                total.allowed += sample.allowed;
                total.refused += sample.refused;
            }
            total.elapsed = started.elapsed();
            Ok(total)
        })
    }
}

async fn client<L: Library>(library: Arc<L>, uids: impl Iterator<Item = u32>) -> Result<Sample> {
    let mut sample = Sample::default();
    let mut uid = Uid(Uid::PREFIX.to_owned());
    for number in uids {
        uid.renumber(number);
        if library.check(&uid).await? {
            sample.allowed += 1;
        } else {
            sample.refused += 1;
        }
        if sample.decisions().is_multiple_of(CHECKS_PER_YIELD) {
            tokio::task::yield_now().await;
        }
    }
    Ok(sample)
}
