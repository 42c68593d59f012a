//! The process that runs under callgrind. It sends one row's requests, one at a time.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::{runtime, task::LocalSet, time};
use tower_ratelimit_redis::{Caller, Limiter, OnOutage, Quota, Rule, Uid};

use crate::{
    actix_app, axum_app,
    row::{Framework, Row, Work},
};

/// The variable that makes this program a sender. It holds a row, a count and Redis's URL.
pub const JOB: &str = "COST_JOB";

pub const UID_HEADER: &str = "x-api-key";
pub const UID: &str = "key-0123456789abcdef";

/// Long, so that a bucket refills next to nothing during a run.
pub const PERIOD: Duration = Duration::from_secs(24 * 60 * 60);

const RULE: &str = "api";
const OWN_COUNT: u64 = 2_000_000;

/// A new process is exact until the others have had time to count it.
const UNTIL_CREDIT: Duration = Duration::from_secs(3);

/// Replaces the default, which callgrind could exceed on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Job<'a> {
    pub work: Work,
    requests: u32,
    url: &'a str,
}

pub fn run(job: &str) -> Result<()> {
    let [name, requests, url] = job.split(' ').collect::<Vec<_>>()[..] else {
        bail!("{JOB} is not a row, a count and a URL");
    };
    let row = Row::all().find(|row| row.answers_to(name));
    let Row { framework, work } = row.context("there is no such row")?;
    let job = Job {
        work,
        requests: requests.parse()?,
        url,
    };
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    LocalSet::new().block_on(&runtime, async {
        match framework {
            Framework::Axum => axum_app::run(&job).await,
            Framework::Actix => actix_app::run(&job).await,
        }
    })
}

/// callgrind drops its counts here. governor calibrates a clock as it starts, for a varying time.
#[inline(never)]
fn begin_counting() {
    std::hint::black_box(());
}

impl Job<'_> {
    /// The requests allowed in each [`PERIOD`].
    pub fn count(&self) -> u32 {
        if self.work.is_refusal() { 1 } else { 1_000_000 }
    }

    pub async fn limiter(&self) -> Result<Limiter> {
        if !self.work.uses_redis() {
            return Ok(Limiter::memory());
        }
        let mut builder = Limiter::builder().prefix("ratelimit").timeout(TIMEOUT);
        // Only a 503 tells an outage's answer from the others that are made in the process.
        if self.work != Work::Exact {
            builder = builder.on_outage(OnOutage::Deny);
        }
        let limiter = builder.redis(self.url)?;
        limiter.ready().await?;
        Ok(limiter)
    }

    pub fn rule(&self) -> Rule {
        let rule = Rule::new(RULE, Quota::token_bucket(self.count().into(), PERIOD));
        match self.work {
            Work::Caller | Work::OwnQuota => rule.per(Uid::caller()),
            Work::Tolerance => rule.per(Uid::header(UID_HEADER)).tolerance(5.0),
            _ => rule.per(Uid::header(UID_HEADER)),
        }
    }

    /// What stands for an application's authentication, if the row has any.
    pub fn authentication(&self) -> Option<fn(&str) -> Caller> {
        match self.work {
            Work::Caller => Some(|key| Caller::new(key)),
            Work::OwnQuota => {
                Some(|key| Caller::new(key).quota(RULE, Quota::token_bucket(OWN_COUNT, PERIOD)))
            }
            _ => None,
        }
    }

    /// The header that shows the quota in force, and the start of its value.
    fn expected_header(&self) -> Option<(&'static str, String)> {
        let policy = |count: u64| ("ratelimit-policy", format!("\"{RULE}\";q={count};"));
        match self.work {
            Work::Bare => None,
            Work::Governor | Work::GovernorRefusal => {
                Some(("x-ratelimit-limit", self.count().to_string()))
            }
            Work::OwnQuota => Some(policy(OWN_COUNT)),
            _ => Some(policy(self.count().into())),
        }
    }

    /// Calls `send` for each request. It returns the status, and the value of the header that it is
    /// asked for.
    pub async fn send_all(
        &self,
        mut send: impl AsyncFnMut(Option<&str>) -> Result<(u16, Option<String>)>,
    ) -> Result<()> {
        let (status, _) = send(None).await?;
        ensure!(status == 200, "the first request got {status}");
        if self.work == Work::Tolerance {
            time::sleep(UNTIL_CREDIT).await;
        }

        begin_counting();
        let expected = if self.work.is_refusal() { 429 } else { 200 };
        for _ in 0..self.requests {
            let (status, _) = send(None).await?;
            ensure!(status == expected, "a request got {status}, not {expected}");
        }

        if let Some((name, start)) = self.expected_header() {
            let (_, value) = send(Some(name)).await?;
            ensure!(
                value
                    .as_ref()
                    .is_some_and(|value| value.starts_with(&start)),
                "the header {name} is {value:?}, and should start with {start}"
            );
        }
        Ok(())
    }
}
