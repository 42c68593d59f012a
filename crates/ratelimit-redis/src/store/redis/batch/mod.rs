//! The requests that travel in one call of the script.

mod call;
mod reply;

use std::ops::Range;

use foldhash::HashMap;
use ratelimit_core::{
    Algorithm,
    engine::{Action, Outcome},
};
use smallvec::SmallVec;

use super::{
    codec::{Operation, Place},
    keys::{self, Keys},
};
use crate::{Limit, Usage, store::op::Op, transport::Added, uid::digest::Digest};

/// The work that one call may take on, in plain keys. It keeps a call well under 2 ms.
pub(super) const MAX_WEIGHT: usize = 128;

/// Identical requests weigh nothing, so their number has a bound of its own.
const MAX_MEMBERS: usize = 2_048;

/// Terms are looked for among this many of the latest, and else sent again.
const TERMS_SEARCHED: usize = 16;

/// The batch of a lone check allocates none of these.
type List<T> = SmallVec<[T; 1]>;

#[derive(Default)]
pub(crate) struct Batch {
    members: List<Member>,
    requests: List<Request>,
    /// The operations of `requests`, end to end.
    operations: List<Operation>,
    accounts: HashMap<Digest, Seen>,
    terms: List<Limit>,
    /// The keys' names, end to end, and where each ends.
    key_bytes: Vec<u8>,
    key_ends: List<usize>,
    weight: usize,
    /// Those in the reply, once it has been read. A key that holds a foreign value has none.
    answers: List<Option<Outcome>>,
    /// The key of some thresholds holds another program's value.
    pub(in crate::store::redis) has_foreign_marks: bool,
}

struct Member {
    request: usize,
    /// Its place among the identical requests, from 0.
    rank: u16,
}

/// One request, or several identical ones.
#[derive(Default)]
struct Request {
    operations: Range<usize>,
    times: u16,
    is_dry: bool,
    /// How many of them the reply admits.
    admitted: u16,
    /// Where its answers start.
    first_answer: usize,
}

/// An account that the batch holds.
#[derive(Clone, Copy)]
struct Seen {
    place: Place,
    last_request: usize,
}

impl Batch {
    pub(super) fn with_capacity(members: usize) -> Self {
        let distinct = members.min(MAX_WEIGHT);
        Self {
            members: List::with_capacity(members.min(MAX_MEMBERS)),
            requests: List::with_capacity(distinct),
            operations: List::with_capacity(distinct),
            accounts: HashMap::with_capacity_and_hasher(distinct, Default::default()),
            key_bytes: Vec::with_capacity(distinct * 64),
            key_ends: List::with_capacity(distinct),
            ..Self::default()
        }
    }

    /// Takes a request, unless it is full or holds one of the request's accounts under other terms.
    /// An empty batch takes any.
    pub(super) fn add(&mut self, usages: &[Usage], is_dry: bool, keys: &Keys) -> Added {
        let ops = || usages.iter().map(|usage| &usage.op);
        let is_half_full = 2 * self.weight > MAX_WEIGHT;
        let no_room = if is_half_full {
            Added::Full
        } else {
            Added::Conflict
        };
        if self.members.len() >= MAX_MEMBERS {
            return Added::Full;
        }
        let (mut twin, mut has_twin) = (None, true);
        for (index, op) in ops().enumerate() {
            let Some(account) = self.accounts.get(&op.account()) else {
                has_twin = false;
                continue;
            };
            if !self.terms_at(account.place).has_terms_of(&op.limit) {
                return no_room;
            }
            // Joining an earlier request changes no order if nothing since has touched its accounts.
            let request = *twin.get_or_insert(account.last_request);
            let operations = &self.operations[self.requests[request].operations.clone()];
            has_twin &= request == account.last_request
                && operations.len() == usages.len()
                && operations[index] == Operation::of(op, account.place)
                && self.requests[request].is_dry == is_dry
                && can_multiply(op);
        }

        let twin = twin.filter(|_| has_twin);
        let weight = twin.map_or_else(|| ops().map(weight).sum(), |_| 0);
        if weight > 0 && self.weight + weight > MAX_WEIGHT && !self.members.is_empty() {
            return no_room;
        }
        self.weight += weight;
        let request = twin.unwrap_or_else(|| self.add_request(usages, is_dry, keys));
        let rank = self.requests[request].times;
        self.requests[request].times += 1;
        self.members.push(Member { request, rank });
        Added::Weight(weight)
    }

    fn add_request(&mut self, usages: &[Usage], is_dry: bool, keys: &Keys) -> usize {
        let (last_request, first) = (self.requests.len(), self.operations.len());
        for Usage { op, .. } in usages {
            let known = self.accounts.get(&op.account()).map(|known| known.place);
            let place = known.unwrap_or_else(|| self.add_account(op, keys));
            self.accounts.insert(
                op.account(),
                Seen {
                    place,
                    last_request,
                },
            );
            self.operations.push(Operation::of(op, place));
        }
        self.requests.push(Request {
            operations: first..self.operations.len(),
            is_dry,
            ..Request::default()
        });
        last_request
    }

    fn add_account(&mut self, op: &Op, keys: &Keys) -> Place {
        let mut latest = self.terms.iter().enumerate().rev().take(TERMS_SEARCHED);
        let known =
            latest.find_map(|(index, limit)| limit.has_terms_of(&op.limit).then_some(index));
        let terms = known.unwrap_or_else(|| {
            self.terms.push(op.limit.clone());
            self.terms.len() - 1
        });
        // The largest request has 10,000 accounts of five keys, which fits.
        let place = Place {
            terms: terms as u16 + 1,
            key: self.key_ends.len() as u16 + 1,
        };
        for kind in keys::kinds(&op.limit) {
            keys.write(op, kind, &mut self.key_bytes);
            self.key_ends.push(self.key_bytes.len());
        }
        place
    }

    fn terms_at(&self, place: Place) -> &Limit {
        &self.terms[place.terms_index()]
    }

    #[cfg(feature = "metrics")]
    pub(super) fn len(&self) -> usize {
        self.members.len()
    }
}

/// Whether several such takes, made as one, get the very answers that each would get alone.
fn can_multiply(op: &Op) -> bool {
    let limit = &op.limit;
    op.cost() > 0
        && !limit.lends()
        && limit.is_enforced()
        && !limit.counts_refusals() && limit.overdraft() == 0 && op.claimant == 0
        // Its wait for the next token depends on the count.
        && limit.quota().algorithm() != Algorithm::SlidingCounter
}

/// The script's time for an operation, in plain keys.
fn weight(op: &Op) -> usize {
    let counter = match (op.limit.quota().algorithm(), op.action) {
        (Algorithm::SlidingLog, Action::Refund { .. }) => 24,
        (algorithm, _) => algorithm.spec().script_weight,
    };
    counter
        + 3 * usize::from(op.limit.lends())
        + usize::from(op.limit.ban_rule().is_some())
        + usize::from(op.limit.longest_wait().is_some())
        + usize::from(op.limit.notifies())
}
