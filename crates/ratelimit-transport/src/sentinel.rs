//! Finds the primary that most sentinels name, and notices when it changes.

use std::{pin::pin, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use redis::Value;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{connection::Connection, connector::Connector, error::Error, url::Address};

/// A demoted primary may keep its socket open and go on taking writes, so the sentinels are polled.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A whole fleet reconnects to a sentinel that fails, and its TLS handshakes must not swamp it.
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// How long a sentinel may take before it counts as silent.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(400);

/// At start, how long the first answer waits for the other sentinels' answers.
const QUORUM_WAIT: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(crate) struct Sentinels {
    pub(crate) name: String,
    pub(crate) addresses: Vec<Address>,
    votes: watch::Sender<Vec<Vote>>,
}

#[derive(Debug, Default)]
struct Vote {
    /// The primary that the sentinel named last.
    primary: Option<Address>,
    /// Why it has not answered since.
    failure: Option<String>,
}

impl Sentinels {
    pub(crate) fn new(addresses: Vec<Address>, name: String) -> Self {
        let votes = watch::Sender::new(addresses.iter().map(|_| Vote::default()).collect());
        Self {
            name,
            addresses,
            votes,
        }
    }

    /// Polls every sentinel, for good.
    pub(crate) async fn follow(&self, connector: &Connector) {
        let polls = (0..self.addresses.len()).map(|index| self.poll(index, connector));
        polls.collect::<FuturesUnordered<_>>().count().await;
    }

    /// The primary to connect to. While no sentinel answers, it is the one that they last named.
    pub(crate) async fn primary(&self) -> Result<Address, Error> {
        let mut votes = self.votes.subscribe();
        let all_spoke = |votes: &[Vote]| votes.iter().all(Vote::has_spoken);
        let is_named = |votes: &[Vote]| votes.iter().any(|vote| vote.primary.is_some());
        _ = votes
            .wait_for(|votes| is_named(votes) || all_spoke(votes))
            .await;
        let is_settled = |votes: &Vec<Vote>| {
            all_spoke(votes) || tally(votes).any(|(_, live, _)| 2 * live > votes.len())
        };
        _ = timeout(QUORUM_WAIT, votes.wait_for(is_settled)).await;

        let votes = votes.borrow();
        let mut candidates: Vec<_> = tally(&votes).collect();
        // Each attempt breaks a tie anew, and the probe turns down a server that is no primary.
        fastrand::shuffle(&mut candidates);
        let leader = candidates
            .into_iter()
            .max_by_key(|&(_, live, all)| (live, all));
        leader.map(|(primary, ..)| primary.clone()).ok_or_else(|| {
            let failures = self.addresses.iter().zip(&*votes);
            let causes = failures.filter_map(|(address, vote)| {
                Some(Error::unsuitable(vote.failure.as_deref()?).at(address))
            });
            Error::of_all("no sentinel names the primary", causes)
        })
    }

    /// Resolves once the sentinels prefer another primary to `current`. A silent sentinel's last
    /// vote counts here, so that a stale one that is left alone cannot undo a failover.
    pub(crate) async fn failover_from(&self, current: &Address) {
        let successor = |votes: &[Vote]| {
            let own = tally(votes).find(|(primary, ..)| *primary == current);
            let (_, own_live, own_all) = own.unwrap_or((current, 0, 0));
            let is_ahead = |&(_, live, all): &_| live > own_live && all >= own_all;
            tally(votes)
                .find(is_ahead)
                .map(|(primary, ..)| primary.clone())
        };
        let mut votes = self.votes.subscribe();
        let changed = votes.wait_for(|votes| successor(votes).is_some()).await;
        if let Some(primary) = changed.ok().and_then(|votes| successor(&votes)) {
            tracing::info!(target: "ratelimit_redis", %primary, "following a Sentinel failover");
        }
    }

    async fn poll(&self, index: usize, connector: &Connector) {
        let fail = |cause: Error| {
            self.votes
                .send_modify(|votes| votes[index].failure = Some(cause.to_string()));
        };
        loop {
            let polling = async {
                let mut connection = connector.to_sentinel(&self.addresses[index]).await?;
                loop {
                    let mut asking = pin!(connector.in_time(self.ask(&mut connection)));
                    let primary = Some(match timeout(ANSWER_TIMEOUT, &mut asking).await {
                        Ok(answer) => answer?,
                        Err(_) => {
                            fail(Error::NoAnswer(ANSWER_TIMEOUT));
                            asking.await?
                        }
                    });
                    let failure = None;
                    self.votes
                        .send_modify(|votes| votes[index] = Vote { primary, failure });
                    sleep(POLL_INTERVAL).await;
                }
            };
            let Err::<std::convert::Infallible, _>(cause) = polling.await;
            fail(cause);
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn ask(&self, connection: &mut Connection) -> Result<Address, Error> {
        let mut command = redis::cmd("SENTINEL");
        command.arg("GET-MASTER-ADDR-BY-NAME").arg(&self.name);
        let (host, port) =
            redis::from_redis_value(connection.ask(command).await?).map_err(|_| {
                let name = &self.name;
                Error::unsuitable(format!("it knows no primary named {name:?}; check the URL"))
            })?;
        Ok(Address::Tcp { host, port })
    }
}

impl Vote {
    fn has_spoken(&self) -> bool {
        self.primary.is_some() || self.failure.is_some()
    }
}

/// For each vote: its primary, how many answering sentinels name that, and how many last did.
fn tally(votes: &[Vote]) -> impl Iterator<Item = (&Address, usize, usize)> {
    votes.iter().filter_map(|vote| {
        let alike = votes.iter().filter(|other| other.primary == vote.primary);
        let live = alike.clone().filter(|other| other.failure.is_none());
        Some((vote.primary.as_ref()?, live.count(), alike.count()))
    })
}

/// Turns down a replica, even one that takes writes. Unlike `ROLE`, `HELLO` needs no permission.
pub(crate) async fn check_role(connection: &mut Connection) -> Result<(), Error> {
    let reply = connection.ask(redis::cmd("HELLO").arg(2).take()).await;
    let fields = reply.ok().and_then(|reply| reply.into_sequence().ok());
    let is = |value: &Value, text: &[u8]| matches!(value, Value::BulkString(own) if own == text);
    let is_replica = |field: &[Value]| is(&field[0], b"role") && is(&field[1], b"replica");
    if fields.unwrap_or_default().chunks_exact(2).any(is_replica) {
        let text = "the sentinels name it as the primary, but it is a replica";
        return Err(Error::unsuitable(text));
    }
    Ok(())
}
