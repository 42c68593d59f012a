use std::{
    process::{Child, Stdio},
    time::Instant,
};

use test_servers::Redis;

/// Waits for the outbound example to end, and returns how many seconds it says that its calls took.
fn seconds_of_outbound_calls(workers: Child) -> f64 {
    let output = workers.wait_with_output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");
    assert!(text.contains("pausing every worker for 1s"), "{text}");
    let (_, time) = text.split_once("40 calls succeeded in ").expect(&text);
    time.trim().trim_end_matches('s').parse().unwrap()
}

#[test]
fn the_workers_keep_their_pace_and_sit_out_a_429() {
    let workers = example!("outbound").stdout(Stdio::piped()).spawn();
    // 41 calls at 19 a second, with a pause of a second in place of one interval.
    assert!(seconds_of_outbound_calls(workers.unwrap()) >= 3.0);
}

#[test]
fn the_workers_of_two_processes_share_the_pace() {
    let redis = Redis::start();
    let start = || {
        example!("outbound")
            .env("REDIS_URL", redis.url())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let began = Instant::now();
    let times = [start(), start()].map(seconds_of_outbound_calls);
    // 82 calls and at least one pause, where one process alone takes 3 s.
    assert!(began.elapsed().as_secs_f64() >= 5.0, "{times:?}");
}
