mod client;
#[path = "../../../crates/ratelimit-http/tests/rules/direct.rs"]
mod direct;
mod grpc;
mod in_process;
mod process;
mod reply;
mod stack;

use std::time::{Duration, Instant};

pub(crate) use client::{Client, Request};
pub(crate) use direct::direct;
pub(crate) use grpc::GrpcClient;
pub(crate) use in_process::{App, serve_actix, serve_axum};
pub(crate) use process::Process;
pub(crate) use reply::Reply;
pub(crate) use stack::{Backend, Framework, Server, Stack};

/// How long a test waits for something that should happen, however loaded the machine is.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// Makes a module of tests from each named `async fn(Stack)`: one test for each stack listed.
macro_rules! on_stacks {
    ($stacks:tt $($test:ident),+ $(,)?) => { $(on_stacks!(@module $test $stacks);)+ };
    (@module $test:ident [$($name:ident: $framework:ident $backend:ident),+]) => {
        mod $test {
            use $crate::harness::{Backend, Framework, Stack};
            $(
                #[tokio::test]
                async fn $name() {
                    super::$test(Stack::new(Framework::$framework, Backend::$backend)).await;
                }
            )+
        }
    };
}

/// Runs each test on both frameworks and both backends.
macro_rules! on_every_stack {
    ($($test:ident),+ $(,)?) => {
        on_stacks!([
            axum_memory: Axum Memory, axum_redis: Axum Redis,
            actix_memory: Actix Memory, actix_redis: Actix Redis
        ] $($test),+);
    };
}

/// Runs each test on both frameworks, for what needs Redis: several processes, or an outage.
macro_rules! on_redis {
    ($($test:ident),+ $(,)?) => {
        on_stacks!([axum_redis: Axum Redis, actix_redis: Actix Redis] $($test),+);
    };
}

/// Runs each test on both frameworks, for what needs a manual clock or no store at all.
macro_rules! on_memory {
    ($($test:ident),+ $(,)?) => {
        on_stacks!([axum_memory: Axum Memory, actix_memory: Actix Memory] $($test),+);
    };
}

/// Waits for something that happens in the background.
pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// How many of `statuses` are 200, and how many 429.
pub(crate) fn passed_and_refused(statuses: &[u16]) -> (usize, usize) {
    let count = |wanted| statuses.iter().filter(|&&status| status == wanted).count();
    (count(200), count(429))
}
