//! A node with the connections that callers drive themselves.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Mutex, mpsc};

use crate::{
    health::Outages, node::Node, pool::Pool, protocol::Request, settings::PolicyWatch, url::Address,
};

pub(crate) struct Member<R> {
    /// A Cluster's shard has one. Otherwise the URL says where to connect.
    pub(crate) shard: Option<Address>,
    pub(crate) node: Node<R>,
    pub(crate) pool: Pool,
    pub(crate) policy: Mutex<PolicyWatch>,
}

/// Each member as it is made, for whoever drives their sessions.
pub(crate) type NewMembers<R> = mpsc::UnboundedReceiver<Arc<Member<R>>>;

pub(crate) struct MemberFactory<R> {
    timeout: Duration,
    outages: Arc<Outages>,
    made: mpsc::UnboundedSender<Arc<Member<R>>>,
}

impl<R: Request> MemberFactory<R> {
    pub(crate) fn new(timeout: Duration) -> (Self, NewMembers<R>) {
        let (made, members) = mpsc::unbounded_channel();
        let outages = Arc::default();
        let factory = Self {
            timeout,
            outages,
            made,
        };
        (factory, members)
    }

    pub(crate) fn make(&self, name: String, shard: Option<Address>) -> Arc<Member<R>> {
        let mut node = Node::new(name, self.timeout, self.outages.clone());
        node.is_sharded = shard.is_some().into();
        let (pool, policy) = Default::default();
        let member = Arc::new(Member {
            shard,
            node,
            pool,
            policy,
        });
        _ = self.made.send(member.clone());
        member
    }
}
