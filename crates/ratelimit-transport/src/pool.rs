//! A node's direct connections: one for each Tokio runtime of the application that checks.

use std::{
    pin::Pin,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use ratelimit_core::internal::lock;
use tokio::{
    runtime::{self, Handle},
    time::{Sleep, sleep},
};

use crate::{connection::Connection, url::Address};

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
    connection: Option<Box<Direct>>,
    used: Instant,
}

pub(crate) struct Direct {
    pub(crate) connection: Connection,
    /// Moving a timer later costs a check much less than setting a new one.
    pub(crate) alarm: Pin<Box<Sleep>>,
    address: Arc<Address>,
    runtime: runtime::Id,
}

pub(crate) enum Taken {
    Connection(Box<Direct>),
    /// The caller is to connect to this address.
    Room(Arc<Address>),
}

impl Direct {
    /// It belongs to the current runtime.
    pub(crate) fn new(connection: Connection, address: Arc<Address>) -> Box<Self> {
        Box::new(Self {
            connection,
            alarm: Box::pin(sleep(Duration::ZERO)),
            address,
            runtime: Handle::current().id(),
        })
    }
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
            for entry in &mut open.entries {
                entry.connection = None;
            }
        }
    }

    pub(crate) fn take(&self, runtime: runtime::Id, now: Instant) -> Option<Taken> {
        let mut open = lock(&self.0);
        let Open { address, entries } = open.as_mut()?;
        let room = || Taken::Room(address.clone());
        if let Some(entry) = entries.iter_mut().find(|entry| entry.runtime == runtime) {
            if entry.connection.is_none() && now < entry.used + RECONNECT_PAUSE {
                return None;
            }
            entry.used = now;
            return Some(entry.connection.take().map_or_else(room, Taken::Connection));
        }
        entries.retain(|entry| now < entry.used + MAX_IDLE);
        (entries.len() < MAX_CONNECTIONS).then(|| {
            entries.push(Entry {
                runtime,
                connection: None,
                used: now,
            });
            room()
        })
    }

    pub(crate) fn put(&self, direct: Box<Direct>) {
        if let Some(open) = &mut *lock(&self.0)
            && Arc::ptr_eq(&open.address, &direct.address)
            && let Some(entry) = open
                .entries
                .iter_mut()
                .find(|e| e.runtime == direct.runtime)
        {
            entry.connection = Some(direct);
        }
    }
}
