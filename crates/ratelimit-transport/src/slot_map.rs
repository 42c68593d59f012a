//! Which node of a Cluster serves which hash slot. Each has its own queue and its own outages.

use std::{
    ops::RangeInclusive,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use ratelimit_core::internal::lock;
use tokio::sync::Notify;

use crate::{
    fault::Redirect,
    job::Job,
    member::{Member, MemberFactory},
    protocol::{Failure, Request},
    url::Address,
};

/// How many hash slots a Cluster has.
pub const HASH_SLOTS: u16 = 16_384;

/// A node that serves no slot stays a member this long after a redirect to it.
const REDIRECT_GRACE: Duration = Duration::from_secs(5);

/// A row of a Cluster's map.
#[derive(Debug)]
pub struct SlotRange {
    /// Hash slots that follow one another.
    pub slots: RangeInclusive<u16>,
    /// The node that serves them.
    pub primary: Address,
}

pub(crate) struct SlotMap<R> {
    /// In order, and without overlap. It is empty until the Cluster has first been asked.
    ranges: ArcSwap<Vec<(SlotRange, Arc<Member<R>>)>>,
    shards: Mutex<HashMap<Address, Shard<R>>>,
    /// Holds the jobs that come before the first map. It never connects.
    pub(crate) bootstrap: Arc<Member<R>>,
    /// Notified when a node says that a slot has moved.
    pub(crate) outdated: Notify,
    factory: MemberFactory<R>,
}

struct Shard<R> {
    member: Arc<Member<R>>,
    redirected_to: Option<Instant>,
}

/// The hash slot of the keys with this hash tag.
pub fn hash_slot(hash_tag: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hash_tag) % HASH_SLOTS
}

impl<R: Request> SlotMap<R> {
    pub(crate) fn new(factory: MemberFactory<R>) -> Self {
        Self {
            ranges: ArcSwap::default(),
            shards: Mutex::default(),
            bootstrap: factory.make("cluster".into(), None),
            outdated: Notify::new(),
            factory,
        }
    }

    pub(crate) fn with_member<T>(
        &self,
        hash_tag: &[u8],
        visit: impl FnOnce(&Arc<Member<R>>) -> T,
    ) -> Option<T> {
        let (ranges, slot) = (self.ranges.load(), hash_slot(hash_tag));
        if ranges.is_empty() {
            return Some(visit(&self.bootstrap));
        }
        let index = ranges.partition_point(|(range, _)| *range.slots.end() < slot);
        let (range, member) = ranges.get(index)?;
        range.slots.contains(&slot).then(|| visit(member))
    }

    pub(crate) fn members(&self) -> Vec<Arc<Member<R>>> {
        let shards = lock(&self.shards);
        let members = shards.values().map(|shard| shard.member.clone());
        members.chain([self.bootstrap.clone()]).collect()
    }

    /// Queues a job by the map, or hands it back if no node serves its slot.
    pub(crate) fn push(&self, mut job: Job<R>) -> Option<Job<R>> {
        job.is_asking = false;
        let (hash_tag, mut job) = (job.request.hash_tag(), Some(job));
        // A node leaves the map before it retires, so the next look finds another.
        let mut offer = |member: &Arc<Member<R>>| {
            job = job.take().and_then(|job| member.node.push(job));
            job.is_some()
        };
        while self.with_member(&hash_tag, &mut offer) == Some(true) {}
        job
    }

    /// Queues a job with the node that a redirect names, or hands it back to go by the map.
    pub(crate) fn redirect(
        &self,
        mut job: Job<R>,
        redirect: &Redirect,
        from: &Member<R>,
        now: Instant,
    ) -> Option<Job<R>> {
        let (Redirect::Moved(node) | Redirect::Ask(node)) = redirect else {
            return Some(job);
        };
        job.is_asking = matches!(redirect, Redirect::Ask(_));
        if !job.is_asking {
            self.outdated.notify_one();
        }
        let parts = node.rsplit_once(':').zip(from.shard.as_ref());
        match parts.and_then(|((host, port), by)| announced(host, port.parse().ok()?, by)) {
            Some(address) => self.member(&address, Some(now)).node.push(job),
            None => Some(job),
        }
    }

    /// Puts `ranges`, which are in order, in force, and retires the nodes that they leave out.
    pub(crate) fn install(&self, ranges: Vec<SlotRange>, now: Instant) {
        let with_member = |range: SlotRange| {
            let member = self.member(&range.primary, None);
            (range, member)
        };
        let ranges = Arc::new(ranges.into_iter().map(with_member).collect::<Vec<_>>());
        self.ranges.store(ranges.clone());

        let is_unused = |address: &Address, shard: &mut Shard<R>| {
            let is_recent = shard
                .redirected_to
                .is_some_and(|at| now < at + REDIRECT_GRACE);
            ranges.iter().all(|(range, _)| range.primary != *address)
                && (shard.member.node.is_down() || !is_recent)
        };
        let unused: Vec<_> = lock(&self.shards).extract_if(is_unused).collect();
        let unused = unused.iter().map(|(_, shard)| &shard.member);
        for member in unused.chain([&self.bootstrap]) {
            let jobs = member.node.retire(now).into_iter();
            let unserved = jobs.filter_map(|job| self.push(job));
            unserved.for_each(|job| job.fail(Failure::Unavailable));
        }
    }

    /// A hash tag whose slot `node` serves, if it serves any.
    pub(crate) fn tag_served_by(&self, node: &Address) -> Option<u32> {
        let ranges = self.ranges.load();
        let (range, _) = ranges.iter().find(|(range, _)| range.primary == *node)?;
        // The numbers below this one reach every slot.
        (0..110_000_u32).find(|tag| range.slots.contains(&hash_slot(tag.to_string().as_bytes())))
    }

    fn member(&self, address: &Address, redirected_to: Option<Instant>) -> Arc<Member<R>> {
        let mut shards = lock(&self.shards);
        let shard = shards.entry(address.clone()).or_insert_with(|| Shard {
            member: self
                .factory
                .make(address.to_string(), Some(address.clone())),
            redirected_to,
        });
        shard.redirected_to = shard.redirected_to.max(redirected_to);
        shard.member.clone()
    }
}

/// The address that the node at `by` means. No host is its own, and `?` is one that it does not know.
pub(crate) fn announced(host: &str, port: u16, by: &Address) -> Option<Address> {
    let host = match (host, by) {
        ("?", _) => return None,
        ("", Address::Tcp { host, .. }) => host,
        _ => host,
    };
    let host = host.trim_matches(['[', ']']).into();
    Some(Address::Tcp { host, port })
}
