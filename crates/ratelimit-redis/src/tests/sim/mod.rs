//! Real limiters, with their real sessions, against a simulated link and Redis on a simulated clock.
//!
//! Only the drivers' I/O is replaced. A schedule follows from its seed, so a failure names the seed.
//! `SIM_SEEDS=100000` makes for a longer search.

mod credits;
mod executor;
mod faults;
mod fleet;
mod outbox;
mod overrides;
mod process;
mod server;
mod timelines;
mod tolerance;
mod world;

use ratelimit_core::engine::Micros;

const MILLI: Micros = 1_000;
const SECOND: Micros = 1_000_000;

/// Runs `schedule` on each seed, on every core.
fn for_each_seed(seeds: u64, schedule: impl Fn(u64) + Sync) {
    let seeds = std::env::var("SIM_SEEDS").map_or(seeds, |seeds| seeds.parse().unwrap());
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let test = std::thread::current().name().unwrap().to_owned();
    std::thread::scope(|scope| {
        for first in 0..threads as u64 {
            let schedule = &schedule;
            let run = move || (first..seeds).step_by(threads).for_each(schedule);
            let thread = std::thread::Builder::new().name(test.clone());
            thread.spawn_scoped(scope, run).unwrap();
        }
    });
}
