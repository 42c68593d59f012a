//! Redis's clock steps back, as it can in a failover.

use std::{io, sync::Mutex};

use ratelimit_core::{Quota, internal::lock};
use tracing::Level;

use super::rig::*;

static STEPS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Keeps the log lines about steps. The other tests in this process log through it too.
struct StepLog;

impl io::Write for StepLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        if line.contains("stepped back") {
            lock(&STEPS).push(line.into());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_step_back_mints_nothing_and_is_named_in_the_log() {
    // Global, because the limiter's own thread may read the reply.
    let subscriber = tracing_subscriber::fmt().with_max_level(Level::WARN);
    subscriber.with_writer(|| StepLog).init();

    let (rig, limit) = (Rig::redis(), limit(Quota::per_second(5)));
    assert_eq!(rig.at(7_000_050.0).admitted(&limit, 4).await, 4);
    assert_eq!(rig.at(0.0).admitted(&limit, 4).await, 1);

    // The real time between the two replies changes the last digits.
    let steps = lock(&STEPS);
    let own = steps.iter().filter(|line| line.contains("step=70000"));
    assert_eq!(own.count(), 1, "{steps:?}");
}
