//! The fleet's keys on the simulated server.

use std::collections::HashMap;

use ratelimit_core::engine::Micros;
use redis::{ConnectionLike, Value};

pub(super) enum FleetKeys {
    /// It counts the processes, and holds no overrides.
    Modelled {
        /// The millisecond at which each stops being counted.
        processes: HashMap<Vec<u8>, u64>,
        roster: u64,
    },
    /// A real server runs the real scripts, on the simulation's clock.
    Real(redis::Connection),
}

impl FleetKeys {
    pub(super) fn modelled() -> Self {
        Self::Modelled {
            processes: HashMap::new(),
            roster: 0,
        }
    }

    pub(super) fn run(&mut self, words: &[&[u8]], is_sync: bool, now: Micros) -> Value {
        let (processes, roster) = match self {
            Self::Modelled { processes, roster } => (processes, roster),
            Self::Real(connection) => {
                redis::Cmd::set("test:now", now).exec(connection).unwrap();
                return connection
                    .req_command(redis::Cmd::new().arg(words))
                    .unwrap();
            }
        };
        let number = |word: &[u8]| str::from_utf8(word).unwrap().parse::<u64>().unwrap();
        let text = |number: u64| Value::BulkString(number.to_string().into());
        let count = |processes: &HashMap<_, u64>, now| {
            Value::Int(processes.values().filter(|until| **until > now).count() as i64)
        };
        match words {
            [b"HMGET", ..] => Value::Array(vec![Value::Nil, text(*roster)]),
            [b"ZCOUNT", _, after, _] => count(processes, number(&after[1..])),
            [b"ZADD", .., until, id] => {
                let renewed = processes.get_mut(*id).map(|own| *own = number(until));
                Value::Int(renewed.is_some().into())
            }
            [.., id, lifetime, _] if is_sync => {
                let (now, lifetime) = (now / 1_000, number(lifetime));
                let is_new = processes.insert(id.to_vec(), now + lifetime).is_none();
                if is_new || lifetime == 0 {
                    processes.retain(|_, until| *until > now);
                    *roster += 1;
                }
                let (is_new, no_head) = (Value::Int(is_new.into()), Value::BulkString(Vec::new()));
                Value::Array(vec![
                    count(processes, now),
                    text(now),
                    is_new,
                    text(*roster),
                    no_head,
                    Value::Int(0),
                ])
            }
            _ => Value::Nil,
        }
    }
}
