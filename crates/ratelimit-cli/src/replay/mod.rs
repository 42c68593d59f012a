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
mod tally;
mod timeline;
mod top;
mod waiting;
mod warnings;

use ratelimit_http::Policy;

pub(crate) use self::options::Options;
use self::{
    detail::Details,
    entry::Entry,
    format::{Field, QUOTE_IT},
    input::Progress,
    plan::Plan,
    proxies::ProxyCheck,
    report::Report,
    request::Request,
    simulation::Simulation,
    sort::temporary_file_failure,
};
use crate::failure::{Exit, Failure};

pub(crate) fn run(policy: &Policy, options: &Options) -> Result<Report, Failure> {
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
    let (mut records, survey) = input::read(&options.logs, options.format.as_ref(), &details)?;

    let plan = Plan::new(policy, &details, &survey);
    let mut simulation = Simulation::new(&plan, options.max_keys as usize)
        .map_err(|error| Exit::BadFile.because(error))?;
    let mut proxies = ProxyCheck::new(policy);
    let mut progress = Progress::new("Replaying", "request");
    while let Some(record) = records.next().map_err(temporary_file_failure)? {
        let entry = Entry::decode(record).map_err(temporary_file_failure)?;
        let request = Request::new(&entry, &details);
        proxies.add(&request);
        simulation.add(&request);
        progress.advance(Some(survey.requests));
    }
    let tally = simulation.finish();

    let mut warnings = Vec::from_iter(warnings::about_counters(&tally, options.max_keys));
    if plan.reads_addresses {
        warnings.extend(proxies.warnings(&survey));
    }
    warnings.extend(warnings::about_logs(&survey, &details));
    warnings.extend(options.format.iter().flat_map(warnings::about_format));
    let top = usize::from(options.top);
    Ok(Report::new(plan, tally, survey, warnings, top))
}
