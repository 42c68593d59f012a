//! Blocks change at random while Redis loses data and processes freeze, start and die.

use std::{
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use ratelimit_core::engine::Micros;

use super::{
    MILLI, SECOND,
    fleet::FleetKeys,
    for_each_seed,
    world::{Fault, World},
};
use crate::{Limiter, transport::Runtime};

const ADDRESSES: usize = 6;
const LONGEST_PAUSE: Micros = 10 * SECOND;
const KEYS: [&str; 3] = ["overrides:entries", "overrides:index", "processes"];

struct Schedule {
    world: World,
    redis: test_servers::Redis,
    /// Until when each address is blocked.
    expected: [Micros; ADDRESSES],
    /// Each key's contents at some earlier time.
    snapshot: [Option<Vec<u8>>; KEYS.len()],
}

fn address(number: usize) -> IpAddr {
    [192, 0, 2, number as u8].into()
}

fn key(name: &str) -> String {
    format!("ratelimit:1:{{fleet}}:{name}")
}

impl Schedule {
    fn new(seed: u64) -> Self {
        let (mut world, redis) = (World::new(seed, 1, &[]), test_servers::Redis::start());
        world.server.fleet = FleetKeys::Real(redis.connection());
        let mut schedule = Self {
            world,
            redis,
            expected: [0; ADDRESSES],
            snapshot: Default::default(),
        };
        (0..3).for_each(|_| _ = schedule.start());
        schedule
    }

    fn start(&mut self) -> usize {
        let delay = self.world.rng.u64(MILLI..30 * MILLI);
        self.world.start(Limiter::builder(), delay)
    }

    fn alive(&self) -> Vec<usize> {
        let numbers = 0..self.world.processes.len();
        numbers
            .filter(|number| self.world.processes[*number].is_some())
            .collect()
    }

    fn any(&mut self) -> usize {
        let alive = self.alive();
        self.world.rng.choice(alive).unwrap()
    }

    /// Blocks or unblocks an address, and repeats that until a process reports it done.
    fn change(&mut self) {
        let number = self.world.rng.usize(..ADDRESSES);
        let length = self
            .world
            .rng
            .choice([0, 20 * SECOND, Micros::MAX])
            .unwrap();
        loop {
            let (process, result) = (self.any(), Arc::new(OnceLock::new()));
            let (process, own) = (self.world.process(process), result.clone());
            let (limiter, range) = (process.limiter.clone(), address(number).to_string());
            process.executor.spawn(Box::pin(async move {
                let duration = (length < Micros::MAX).then(|| Duration::from_micros(length));
                _ = own.set(match length {
                    0 => limiter.unblock(range).await.is_ok(),
                    _ => limiter.block(range, duration).await.is_ok(),
                });
            }));
            while result.get().is_none() {
                self.world.run_for(10 * MILLI);
            }
            if result.get() == Some(&true) {
                self.expected[number] = self.world.now.saturating_add(length);
                return;
            }
        }
    }

    fn load_snapshot(&self) {
        for (name, contents) in KEYS.iter().zip(&self.snapshot) {
            self.redis.run(&format!("DEL {}", key(name)));
            if let Some(contents) = contents {
                let mut restore = redis::cmd("RESTORE");
                restore
                    .arg((key(name), 0, contents))
                    .exec(&mut self.redis.connection())
                    .unwrap();
            }
        }
    }

    fn step(&mut self) {
        let (process, span) = (self.any(), self.world.rng.u64(MILLI..2 * SECOND));
        match self.world.rng.u8(..14) {
            0 => self.snapshot = KEYS.map(|name| self.redis.query(&format!("DUMP {}", key(name)))),
            1 => {
                self.world.inject(Fault::Down(0, span));
                self.redis.run("FLUSHALL");
            }
            2 => {
                self.world.inject(Fault::Down(0, span));
                self.load_snapshot();
            }
            // A failover that no process notices.
            3 => self.load_snapshot(),
            4 => self.redis.run(&format!(
                "DEL {}",
                key(self.world.rng.choice(KEYS).unwrap())
            )),
            5 => {
                let span = self.world.rng.u64(..LONGEST_PAUSE);
                self.world.inject(Fault::Pause(process, span));
            }
            6 => self.world.inject(Fault::LoseReply(process)),
            7 => _ = self.start(),
            _ => self.change(),
        }
        let pause = self.world.rng.choice([0, span / 50, span]).unwrap();
        self.world.run_for(pause);
    }

    #[track_caller]
    fn assert_knows(&mut self, process: usize, seed: u64) {
        let now = self.world.now;
        for (number, end) in self.expected.into_iter().enumerate() {
            // A change is reported done some time after Redis has made it.
            if !(now..now + LONGEST_PAUSE + 2 * SECOND).contains(&end) {
                let is_blocked = self
                    .world
                    .process(process)
                    .limiter
                    .is_blocked(address(number));
                assert_eq!(
                    is_blocked,
                    now < end,
                    "seed {seed}, process {process}, address {number}"
                );
            }
        }
    }
}

#[test]
fn no_change_is_lost_while_a_process_that_knows_it_lives() {
    for_each_seed(20, |seed| {
        let mut schedule = Schedule::new(seed);
        for _ in 0..3 {
            (0..15).for_each(|_| schedule.step());
            let frozen = schedule
                .world
                .processes
                .iter()
                .flatten()
                .map(|one| one.paused_until);
            let all_run = frozen.fold(schedule.world.now, Micros::max);
            // Redis may be down for 2 s. Then one sync writes back, and the next spreads that.
            schedule.world.run_until(all_run + 5 * SECOND);
            let alive = schedule.alive();
            alive
                .iter()
                .for_each(|process| schedule.assert_knows(*process, seed));

            // Redis has it all too, so every process can be replaced.
            alive
                .iter()
                .for_each(|process| schedule.world.processes[*process] = None);
            let new = [schedule.start(), schedule.start()];
            schedule.world.run_for(500 * MILLI);
            new.into_iter()
                .for_each(|process| schedule.assert_knows(process, seed));
        }
    });
}
