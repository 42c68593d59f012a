//! A node's direct connections: one for each Tokio runtime of the application that checks.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use ratelimit_core::internal::lock;
use tokio::runtime;

use crate::{alarm::Alarm, connection::Connection, url::Address};

const MAX_CONNECTIONS: usize = 16;

/// How long a runtime that has no usable connection waits before it makes another.
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// After this long unused, a connection may make room for another runtime's.
const MAX_IDLE: Duration = Duration::from_secs(60);

/// It is open while the node's own session is connected.
#[derive(Default)]
pub(crate) struct Pool(Mutex<Option<Open>>);

struct Open {
    /// Its allocation tells connections of this opening from those of an earlier one.
    address: Arc<Address>,
    entries: Vec<Entry>,
}

struct Entry {
    runtime: runtime::Id,
    /// Absent while it is being made or used, or if it was lost.
    connection: Option<Box<Pooled>>,
    used: Instant,
}

/// A connection, with a timer of the same runtime. Keeping the timer spares each check setting one.
pub(crate) struct Pooled {
    pub(crate) connection: Connection,
    pub(crate) alarm: Alarm,
}

/// A runtime's place in the pool.
pub(crate) struct Place {
    pub(crate) address: Arc<Address>,
    pub(crate) runtime: runtime::Id,
}

impl Pool {
    pub(crate) fn open(&self, address: Address) {
        let (address, entries) = (Arc::new(address), Vec::new());
        *lock(&self.0) = Some(Open { address, entries });
    }

    pub(crate) fn close(&self) {
        *lock(&self.0) = None;
    }

    pub(crate) fn is_open(&self) -> bool {
        lock(&self.0).is_some()
    }

    /// Drops every connection, those in use included. Each is made again after the usual pause.
    pub(crate) fn clear(&self) {
        if let Some(open) = &mut *lock(&self.0) {
            open.address = Arc::new(Address::clone(&open.address));
            open.entries
                .iter_mut()
                .for_each(|entry| entry.connection = None);
        }
    }

    /// Takes out `runtime`'s connection. A place without one is for the caller to fill.
    pub(crate) fn take(
        &self,
        runtime: runtime::Id,
        now: Instant,
    ) -> Option<(Place, Option<Box<Pooled>>)> {
        let mut open = lock(&self.0);
        let Open { address, entries } = open.as_mut()?;
        let place = || Place {
            address: address.clone(),
            runtime,
        };
        if let Some(entry) = entries.iter_mut().find(|entry| entry.runtime == runtime) {
            if entry.connection.is_none() && now < entry.used + RECONNECT_PAUSE {
                return None;
            }
            entry.used = now;
            return Some((place(), entry.connection.take()));
        }
        entries.retain(|entry| now < entry.used + MAX_IDLE);
        (entries.len() < MAX_CONNECTIONS).then(|| {
            entries.push(Entry {
                runtime,
                connection: None,
                used: now,
            });
            (place(), None)
        })
    }

    pub(crate) fn put(&self, place: &Place, connection: Box<Pooled>) {
        if let Some(open) = &mut *lock(&self.0)
            && Arc::ptr_eq(&open.address, &place.address)
            && let Some(entry) = open.entries.iter_mut().find(|e| e.runtime == place.runtime)
        {
            entry.connection = Some(connection);
        }
    }
}
