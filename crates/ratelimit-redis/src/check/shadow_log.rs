//! Logs what shadows would have refused, at most once a minute for each.

use std::sync::Mutex;

use foldhash::HashMap;
use ratelimit_core::{engine::Micros, internal::lock};

use crate::Usage;

const MINUTE: Micros = 60_000_000;
/// A program can make names as it runs. A policy has no more rules than this.
const MAX_NAMES: usize = 10_000;

#[derive(Default)]
pub(super) struct ShadowLog(Mutex<HashMap<String, Unlogged>>);

#[derive(Default)]
struct Unlogged {
    count: u64,
    next_line: Micros,
}

impl ShadowLog {
    pub(super) fn note(&self, usage: &Usage, now: Micros) {
        let (rule, verdict) = (usage.limit().name(), usage.verdict());
        if let Some(count) = self.count(rule, now) {
            tracing::info!(target: "ratelimit_redis", rule, count, ?verdict, "a shadow would have refused");
        }
    }

    /// Counts one more, and gives the number since the last line if the next is due.
    fn count(&self, rule: &str, now: Micros) -> Option<u64> {
        let mut rules = lock(&self.0);
        if !rules.contains_key(rule) && rules.len() < MAX_NAMES {
            rules.insert(rule.into(), Unlogged::default());
        }
        let unlogged = rules.get_mut(rule)?;
        unlogged.count += 1;
        (now >= unlogged.next_line).then(|| {
            unlogged.next_line = now + MINUTE;
            std::mem::take(&mut unlogged.count)
        })
    }
}
