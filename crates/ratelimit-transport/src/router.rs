//! Picks the node for a job.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

#[cfg(feature = "cluster")]
use crate::slot_map::SlotMap;
use crate::{
    error::Error,
    fault::Redirect,
    job::Job,
    member::{Member, MemberFactory, NewMembers},
    protocol::{Failure, HashTag, Request},
    url::Topology,
};

pub(crate) enum Router<R> {
    One(Arc<Member<R>>),
    #[cfg(feature = "cluster")]
    Cluster(Box<SlotMap<R>>),
}

impl<R: Request> Router<R> {
    pub(crate) fn new(topology: &Topology, timeout: Duration) -> (Self, NewMembers<R>) {
        let (factory, members) = MemberFactory::new(timeout);
        let router = match topology {
            Topology::Standalone(address) => Self::One(factory.make(address.to_string(), None)),
            #[cfg(feature = "sentinel")]
            Topology::Sentinel { name, .. } => Self::One(factory.make(name.clone(), None)),
            #[cfg(feature = "cluster")]
            Topology::Cluster(_) => Self::Cluster(Box::new(SlotMap::new(factory))),
        };
        (router, members)
    }

    /// Gives `visit` the member that serves a hash tag, if any does.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(crate) fn with_member<T>(
        &self,
        hash_tag: impl FnOnce() -> HashTag,
        visit: impl FnOnce(&Arc<Member<R>>) -> T,
    ) -> Option<T> {
        match self {
            Self::One(member) => Some(visit(member)),
            #[cfg(feature = "cluster")]
            Self::Cluster(map) => map.with_member(&hash_tag(), visit),
        }
    }

    pub(crate) fn members(&self) -> Vec<Arc<Member<R>>> {
        match self {
            Self::One(member) => vec![member.clone()],
            #[cfg(feature = "cluster")]
            Self::Cluster(map) => map.members(),
        }
    }

    /// Whether a call must keep to one hash tag.
    pub(crate) fn is_sharded(&self) -> bool {
        match self {
            Self::One(member) => member.node.is_sharded.load(Relaxed),
            #[cfg(feature = "cluster")]
            Self::Cluster(_) => true,
        }
    }

    pub(crate) fn push(&self, job: Job<R>) {
        let unserved = match self {
            Self::One(member) => member.node.push(job),
            #[cfg(feature = "cluster")]
            Self::Cluster(map) => map.push(job),
        };
        if let Some(job) = unserved {
            job.fail(Failure::Unavailable);
        }
    }

    /// Places a job that the session of `from` has given back.
    pub(crate) fn reroute(
        &self,
        job: Job<R>,
        redirect: Option<Redirect>,
        from: &Member<R>,
        now: Instant,
    ) {
        let unplaced = match (self, redirect) {
            (_, None) => from.node.push(job),
            // A proxy may pass this on from its shards.
            (Self::One(_), Some(Redirect::TryAgain)) => Some(job),
            (Self::One(_), Some(_)) => {
                let cause = Error::unsuitable("this is a Cluster; use a redis+cluster:// URL");
                from.node.begin_outage(&cause, now);
                from.node.wake.notify_one();
                Some(job)
            }
            #[cfg(feature = "cluster")]
            (Self::Cluster(map), Some(redirect)) => map.redirect(job, &redirect, from, now),
        };
        if let Some(job) = unplaced {
            self.push(job);
        }
    }
}
