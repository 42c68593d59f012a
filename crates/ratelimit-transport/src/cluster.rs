//! Reads a Cluster's map of slots, and keeps it current.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use redis::{Value, from_redis_value};
use tokio::time::{sleep, timeout};

use crate::{
    connection::Connection,
    connector::Connector,
    error::Error,
    node::Node,
    protocol::Request,
    router::{HASH_SLOTS, Router, SlotRange, announced},
    url::Address,
};

/// The map is read again after a redirect or in an outage, but no more often than this.
const MIN_REFRESH: Duration = Duration::from_millis(200);
const MAX_REFRESH: Duration = Duration::from_secs(5);

/// How long the node in use may take before the others are asked too.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(400);

/// A node that hangs delays the question to the next by no more than this.
const STAGGER: Duration = Duration::from_millis(50);

/// In an outage the node in use may be cut off from the rest, so another is asked. A whole fleet
/// does that at once, and its TLS handshakes must not swamp the nodes.
const MIN_CONNECTION_AGE: Duration = Duration::from_secs(1);

impl<R: Request> Router<R> {
    pub(crate) async fn follow(&self, connector: &Connector) {
        let mut in_use: Option<(Address, Connection, Instant)> = None;
        let mut had_gap = false;
        loop {
            let mut ranges = None;
            if let Some((address, connection, _)) = &mut in_use {
                let answer = timeout(ANSWER_TIMEOUT, ask(connection, address)).await;
                ranges = answer.ok().and_then(Result::ok);
            }
            if ranges.is_none() {
                in_use = None;
                match self.ask_any(connector).await {
                    Ok((found, address, connection)) => {
                        (ranges, in_use) =
                            (Some(found), Some((address, connection, Instant::now())));
                    }
                    Err(cause) => self.first.begin_outage(&cause, Instant::now()),
                }
            }
            if let Some(ranges) = ranges {
                let gap = coverage(&ranges).err();
                if let Some(gap) = gap.as_ref().filter(|_| !had_gap) {
                    tracing::warn!(target: "ratelimit_redis", "{gap}");
                }
                had_gap = gap.is_some();
                self.install(ranges, Instant::now());
            }

            let read = Instant::now();
            sleep(MIN_REFRESH).await;
            while read.elapsed() < MAX_REFRESH && !had_gap {
                if self.nodes().iter().any(|node| node.is_down()) {
                    in_use.take_if(|(.., since)| since.elapsed() >= MIN_CONNECTION_AGE);
                    break;
                }
                if timeout(MIN_REFRESH, self.outdated.notified()).await.is_ok() {
                    break;
                }
            }
            if had_gap {
                // The node in use may be the one that lacks the news.
                sleep(MIN_CONNECTION_AGE).await;
                in_use = None;
            }
        }
    }

    /// Every node that holds counters, as the Cluster names them now.
    pub(crate) async fn primaries(
        &self,
        connector: &Connector,
    ) -> Result<Vec<Arc<Node<R>>>, Error> {
        let (ranges, ..) = self.ask_any(connector).await?;
        let coverage = coverage(&ranges);
        let mut nodes = self.install(ranges, Instant::now());
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes.dedup_by(|a, b| a.name == b.name);
        coverage.map(|()| nodes)
    }

    /// Asks the known nodes and the seeds, those in an outage last, until one answers.
    async fn ask_any(
        &self,
        connector: &Connector,
    ) -> Result<(Vec<SlotRange>, Address, Connection), Error> {
        let known = |node: &Arc<Node<R>>| Some((node.is_down(), node.shard()?.clone()));
        let mut nodes: Vec<_> = self.nodes().iter().filter_map(known).collect();
        for seed in self.first.location.addresses() {
            if nodes.iter().all(|(_, address)| address != seed) {
                nodes.push((false, seed.clone()));
            }
        }
        fastrand::shuffle(&mut nodes);
        nodes.sort_by_key(|(is_down, _)| *is_down);

        let attempt = |(turn, (_, address)): (u32, (bool, Address))| async move {
            if turn > 0 {
                sleep(STAGGER * turn).await;
            }
            let asking = async {
                let mut connection = connector.to_node(&address).await?;
                let ranges = connector.in_time(ask(&mut connection, &address)).await?;
                Ok::<_, Error>((ranges, address.clone(), connection))
            };
            asking.await.map_err(|cause| cause.at(&address))
        };
        let mut attempts: FuturesUnordered<_> = (0..).zip(nodes).map(attempt).collect();
        let mut causes = Vec::new();
        while let Some(result) = attempts.next().await {
            match result {
                Ok(found) => return Ok(found),
                Err(cause) => causes.push(cause),
            }
        }
        let what = "no Cluster node gives its slots (for a sharded service with one endpoint and no CLUSTER command, use a plain redis:// URL)";
        Err(Error::of_all(what, causes))
    }
}

/// Names the slots that no node serves.
fn coverage(ranges: &[SlotRange]) -> Result<(), Error> {
    let starts = ranges.iter().map(|range| u32::from(*range.slots.start()));
    let ends = ranges.iter().map(|range| u32::from(*range.slots.end()) + 1);
    let pairs = [0]
        .into_iter()
        .chain(ends)
        .zip(starts.chain([HASH_SLOTS.into()]));
    let gaps: Vec<_> = pairs.filter(|(from, to)| from < to).collect();
    let Some((from, to)) = gaps.first() else {
        return Ok(());
    };
    let count: u32 = gaps.iter().map(|(from, to)| to - from).sum();
    Err(Error::unsuitable(format!(
        "{count} of the Cluster's {HASH_SLOTS} slots are unassigned, the first being {from}-{}, so their uids get the outage answer; assign them, as with `redis-cli --cluster fix`",
        to - 1
    )))
}

async fn ask(connection: &mut Connection, node: &Address) -> Result<Vec<SlotRange>, Error> {
    let reply = connection
        .ask(redis::cmd("CLUSTER").arg("SLOTS").take())
        .await?;
    let rows = reply.into_sequence().unwrap_or_default().into_iter();
    let mut ranges: Vec<_> = rows.filter_map(|row| read_range(row, node)).collect();
    if ranges.is_empty() {
        let text = "it knows of no slots; has the Cluster been created?";
        return Err(Error::unsuitable(text));
    }
    ranges.sort_by_key(|range| *range.slots.start());
    Ok(ranges)
}

/// A row is the first slot, the last, and then the primary's endpoint, port, id and other names.
fn read_range(row: Value, node: &Address) -> Option<SlotRange> {
    fn next<T: redis::FromRedisValue>(row: &mut impl Iterator<Item = Value>) -> Option<T> {
        from_redis_value(row.next()?).ok()
    }
    let mut row = row.into_sequence().ok()?.into_iter();
    let slots = next(&mut row)?..=next(&mut row)?;
    let mut primary = row.next()?.into_sequence().ok()?.into_iter();
    let (host, port): (Option<String>, u16) = (next(&mut primary)?, next(&mut primary)?);
    let names: Vec<(String, String)> = next(&mut primary.skip(1)).unwrap_or_default();
    let others = names
        .into_iter()
        .filter(|(key, _)| key == "hostname" || key == "ip");
    let mut hosts = [host.unwrap_or_default()]
        .into_iter()
        .chain(others.map(|(_, name)| name));
    let primary = hosts.find_map(|host| announced(&host, port, node))?;
    Some(SlotRange { slots, primary })
}
