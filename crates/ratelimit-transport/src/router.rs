//! Picks the node for a job. Each node has its own queue and its own outages.

use std::{
    collections::HashMap,
    ops::RangeInclusive,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use ratelimit_core::internal::lock;
use tokio::sync::{Notify, mpsc};

use crate::{
    error::Error,
    fault::Redirect,
    job::Job,
    node::Node,
    protocol::{Failure, HashTag, Request},
    url::{Address, Location},
};

/// How many hash slots a Cluster has.
pub const HASH_SLOTS: u16 = 16_384;

/// A node that serves no slot stays a node this long after a redirect to it.
const REDIRECT_GRACE: Duration = Duration::from_secs(5);

/// A row of a Cluster's map.
#[derive(Debug)]
pub struct SlotRange {
    /// Hash slots that follow one another.
    pub slots: RangeInclusive<u16>,
    /// The node that serves them.
    pub primary: Address,
}

/// Each node as it is made, for whoever drives their sessions.
pub(crate) type NewNodes<R> = mpsc::UnboundedReceiver<Arc<Node<R>>>;

pub(crate) struct Router<R> {
    /// What the URL names. It takes every job until there is a map, which only a Cluster gets.
    pub(crate) first: Arc<Node<R>>,
    /// The map: in order, and without overlap.
    ranges: ArcSwap<Vec<(SlotRange, Arc<Node<R>>)>>,
    shards: Mutex<HashMap<Address, Shard<R>>>,
    /// Notified when a node says that a slot has moved.
    pub(crate) outdated: Notify,
    made: mpsc::UnboundedSender<Arc<Node<R>>>,
}

struct Shard<R> {
    node: Arc<Node<R>>,
    redirected_to: Option<Instant>,
}

/// The hash slot of the keys with this hash tag.
pub fn hash_slot(hash_tag: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hash_tag) % HASH_SLOTS
}

impl<R: Request> Router<R> {
    pub(crate) fn new(location: Location) -> (Self, NewNodes<R>) {
        let (made, nodes) = mpsc::unbounded_channel();
        let first = Node::new(location, Arc::default());
        _ = made.send(first.clone());
        let router = Self {
            first,
            ranges: ArcSwap::default(),
            shards: Mutex::default(),
            outdated: Notify::new(),
            made,
        };
        (router, nodes)
    }

    /// Gives `visit` the node that serves a hash tag, if any does.
    pub(crate) fn with_node<T>(
        &self,
        hash_tag: impl FnOnce() -> HashTag,
        visit: impl FnOnce(&Arc<Node<R>>) -> T,
    ) -> Option<T> {
        if !self.first.is_retired() {
            return Some(visit(&self.first));
        }
        let (ranges, slot) = (self.ranges.load(), hash_slot(&hash_tag()));
        let index = ranges.partition_point(|(range, _)| *range.slots.end() < slot);
        let (range, node) = ranges.get(index)?;
        range.slots.contains(&slot).then(|| visit(node))
    }

    pub(crate) fn nodes(&self) -> Vec<Arc<Node<R>>> {
        let shards = lock(&self.shards);
        let nodes = shards.values().map(|shard| shard.node.clone());
        nodes.chain([self.first.clone()]).collect()
    }

    /// Queues a job with the node that serves its hash tag, or fails it if none does.
    pub(crate) fn push(&self, mut job: Job<R>) {
        job.is_asking = false;
        // A node leaves the map before it retires, so the next look finds another.
        while let Some(node) = self.with_node(|| job.request.hash_tag(), Arc::clone) {
            match node.push(job) {
                Some(refused) => job = refused,
                None => return,
            }
        }
        job.fail(Failure::Unavailable);
    }

    /// Queues a job with `node`, or by the map if that has retired.
    pub(crate) fn push_to(&self, node: &Node<R>, mut job: Job<R>, now: Instant) {
        job.queued = now;
        if let Some(job) = node.push(job) {
            self.push(job);
        }
    }

    /// Queues a job where the node `from` has said that it belongs.
    pub(crate) fn redirect(&self, mut job: Job<R>, to: &Redirect, from: &Node<R>, now: Instant) {
        job.queued = now;
        // A proxy may pass on a `TryAgain` from its shards.
        let (Redirect::Moved(named) | Redirect::Ask(named)) = to else {
            return self.push(job);
        };
        let Some(by) = from.shard() else {
            let cause = Error::unsuitable("this is a Cluster; use a redis+cluster:// URL");
            from.begin_outage(&cause, now);
            from.wake.notify_one();
            return self.push(job);
        };
        job.is_asking = matches!(to, Redirect::Ask(_));
        if !job.is_asking {
            self.outdated.notify_one();
        }
        let parts = named.rsplit_once(':');
        match parts.and_then(|(host, port)| announced(host, port.parse().ok()?, by)) {
            Some(address) => self.push_to(&self.node(&address, Some(now)), job, now),
            None => self.push(job),
        }
    }

    /// Puts `ranges`, which are in order, in force, and retires the nodes that they leave out.
    /// Returns the node of each.
    pub(crate) fn install(&self, ranges: Vec<SlotRange>, now: Instant) -> Vec<Arc<Node<R>>> {
        let with_node = |range: SlotRange| {
            let node = self.node(&range.primary, None);
            (range, node)
        };
        let ranges = Arc::new(ranges.into_iter().map(with_node).collect::<Vec<_>>());
        self.ranges.store(ranges.clone());

        let is_unused = |address: &Address, shard: &mut Shard<R>| {
            let is_recent = shard
                .redirected_to
                .is_some_and(|at| now < at + REDIRECT_GRACE);
            ranges.iter().all(|(range, _)| range.primary != *address)
                && (shard.node.is_down() || !is_recent)
        };
        let unused: Vec<_> = lock(&self.shards).extract_if(is_unused).collect();
        let unused = unused.iter().map(|(_, shard)| &shard.node);
        for node in unused.chain([&self.first]) {
            node.retire(now).into_iter().for_each(|job| self.push(job));
        }
        ranges.iter().map(|(_, node)| node.clone()).collect()
    }

    /// A hash tag whose slot `node` serves, if it serves any.
    pub(crate) fn tag_served_by(&self, node: &Address) -> Option<u32> {
        let ranges = self.ranges.load();
        let (range, _) = ranges.iter().find(|(range, _)| range.primary == *node)?;
        // The numbers below this one reach every slot.
        (0..110_000_u32).find(|tag| range.slots.contains(&hash_slot(tag.to_string().as_bytes())))
    }

    fn node(&self, address: &Address, redirected_to: Option<Instant>) -> Arc<Node<R>> {
        let mut shards = lock(&self.shards);
        let shard = shards.entry(address.clone()).or_insert_with(|| {
            let node = Node::new(Location::Shard(address.clone()), self.first.outages.clone());
            _ = self.made.send(node.clone());
            Shard {
                node,
                redirected_to,
            }
        });
        shard.redirected_to = shard.redirected_to.max(redirected_to);
        shard.node.clone()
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
