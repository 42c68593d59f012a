//! `replay`: runs access logs through a policy, on the logs' own clock.
//!
//! It makes two passes. The first reads every line, sorts the requests by time and learns which
//! fields the logs have. The second puts the requests to the rules that those fields can feed.

mod address;
mod detail;
mod entry;
mod format;
mod input;
mod options;
mod plan;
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
mod warnings;

use std::io;

use ratelimit_http::{Limiter, LimiterBuilder, Policy};

pub(crate) use self::options::Options;
use self::{
    detail::Details,
    entry::Entry,
    format::{Field, QUOTE_IT},
    input::{Progress, Survey},
    plan::Plan,
    proxies::ProxyCheck,
    report::Report,
    request::Request,
    simulation::Simulation,
    sort::{Sorted, temporary_file_failure},
};
use crate::{
    failure::{Exit, Failure},
    store,
};

pub(crate) fn run(policy: &Policy, options: &Options) -> Result<Report, Failure> {
    Replay::read(policy, options)?.report(policy, options.top.into())
}

/// The logs' requests in the order of their times, with what one policy reads of them.
struct Replay<'a> {
    options: &'a Options,
    details: Details,
    survey: Survey,
    records: Sorted,
}

impl<'a> Replay<'a> {
    fn read(policy: &Policy, options: &'a Options) -> Result<Self, Failure> {
        let details = Details::needed_by(policy);
        if let Some(format) = &options.format
            && details.needs_address()
            && !format.has(&Field::Client)
            && !format.has(&Field::Detail(details.forwarding_header().clone()))
        {
            return Err(Exit::BadArguments.because(format!(
            "--format lacks the client's address, which a rule counts by; name it $remote_addr, and {QUOTE_IT}"
        )));
        }
        let (records, survey) = input::read(&options.logs, options.format.as_ref(), &details)?;
        Ok(Self {
            options,
            details,
            survey,
            records,
        })
    }

    /// With the servers' secret, the report's handles are theirs.
    fn limiter(&self) -> LimiterBuilder {
        store::with_secret(Limiter::builder()).max_keys(self.options.max_keys as usize)
    }

    /// `visit` fails only if a temporary file does.
    fn for_each(
        &mut self,
        verb: &'static str,
        mut visit: impl FnMut(&Request<'_>) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let mut progress = Progress::new(verb, "request");
        self.records.rewind();
        while let Some(record) = self.records.next().map_err(temporary_file_failure)? {
            Entry::decode(record)
                .and_then(|entry| visit(&Request::new(&entry, &self.details)))
                .map_err(temporary_file_failure)?;
            progress.advance(Some(self.survey.requests));
        }
        Ok(())
    }

    /// `policy` may differ in its quotas from the one that the logs were read for.
    fn report(&mut self, policy: &Policy, top: usize) -> Result<Report, Failure> {
        let plan = Plan::new(policy, &self.details, &self.survey);
        let Options {
            format, max_keys, ..
        } = self.options;
        let mut simulation = Simulation::new(&plan, self.limiter(), *max_keys as usize)
            .map_err(|error| Exit::BadFile.because(error))?;
        let mut proxies = ProxyCheck::new(policy);
        self.for_each("Replaying", |request| {
            proxies.add(request);
            simulation.add(request);
            Ok(())
        })?;
        let tally = simulation.finish();

        let mut warnings = Vec::from_iter(warnings::about_counters(&tally, *max_keys));
        if plan.reads_addresses {
            warnings.extend(proxies.warnings(&self.survey));
        }
        warnings.extend(warnings::about_logs(&self.survey, &self.details));
        warnings.extend(format.iter().flat_map(warnings::about_format));
        Ok(Report::new(plan, tally, &self.survey, warnings, top))
    }
}
