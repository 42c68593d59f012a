//! `replay`: runs access logs through a policy, on the logs' own clock.
//!
//! It makes two passes. The first reads every line, sorts the requests by time and learns which
//! fields the logs have. The second puts the requests to the rules that those fields can feed.

mod detail;
mod entry;
mod format;
mod input;
mod plan;
mod progress;
mod proxies;
mod report;
mod request;
mod simulation;
mod sort;
pub(crate) mod suggest;
mod tally;
mod timeline;
mod top;
mod waiting;

use std::path::PathBuf;

use ratelimit_http::internal::PolicySettings;

use self::{
    detail::Details, entry::Entry, format::Format, input::Survey, plan::Plan, sort::Sorter,
    tally::Tally,
};
use crate::{
    context::Context,
    failure::{Failure, bad_argument},
    report::Report,
};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Access logs, plain or gzipped, in any order, or - for standard input. It knows the common
    /// and combined formats, JSON from nginx, Caddy, Traefik, Nginx Proxy Manager, AWS ALB and actix-web's Logger
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,

    /// The fields of any other format, written as in nginx's log_format, such as
    /// '$time_iso8601 $remote_addr "$request" $status $http_x_api_key'
    #[arg(long, allow_hyphen_values = true)]
    format: Option<Format>,

    /// The most counters to keep at once, one for each rule and uid. Each takes about 120 bytes
    #[arg(long, value_name = "N", default_value_t = 5_000_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_keys: u32,

    /// How many of the most refused clients to list
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u16).range(..=1_000))]
    top: u16,
}

pub(crate) fn run(context: &Context, options: &Options) -> Result<Report, Failure> {
    let policy = context.rules()?.whole_rules()?;
    let replay = Replay::read(&policy, options)?;
    let quotas = replay.plan.rules.iter().map(|one| one.rule.quota.clone());
    let tally = Tally::of(&replay, quotas.collect())?;
    Ok(report::report(&replay, &tally, options.top.into()))
}

/// The logs' requests in the order of their times, with what one policy reads of them.
struct Replay<'a> {
    policy: &'a PolicySettings,
    options: &'a Options,
    details: Details,
    entries: Sorter<Entry>,
    survey: Survey,
    plan: Plan<'a>,
}

impl<'a> Replay<'a> {
    fn read(policy: &'a PolicySettings, options: &'a Options) -> Result<Self, Failure> {
        let (details, format) = (Details::needed_by(policy), options.format.as_ref());
        if let Some(format) = format {
            format.check(&details).map_err(bad_argument)?;
        }
        let (entries, survey) = input::read(&options.logs, format, &details)?;
        Ok(Self {
            plan: Plan::new(policy, &survey),
            policy,
            options,
            details,
            entries,
            survey,
        })
    }
}
