//! Lends out a list that changes through a shared reference, by keeping each version that it has lent.

use std::sync::OnceLock;

use ratelimit_redis::Usage;

#[derive(Default)]
pub(crate) struct Snapshots(OnceLock<Box<Snapshot>>);

struct Snapshot {
    version: u64,
    usages: Vec<Usage>,
    later: Snapshots,
}

impl Snapshots {
    /// The usages of this version or a later one. If there are none yet, they are what `take` gives.
    pub(crate) fn get(&self, version: u64, take: impl Fn() -> Vec<Usage>) -> &[Usage] {
        let mut rest = self;
        loop {
            let new = || {
                Box::new(Snapshot {
                    version,
                    usages: take(),
                    later: Self::default(),
                })
            };
            let snapshot = rest.0.get_or_init(new);
            if snapshot.version >= version {
                return &snapshot.usages;
            }
            rest = &snapshot.later;
        }
    }
}

impl Drop for Snapshot {
    // A loop, since a long list would overflow the stack.
    fn drop(&mut self) {
        let mut next = self.later.0.take();
        while let Some(mut snapshot) = next {
            next = snapshot.later.0.take();
        }
    }
}
