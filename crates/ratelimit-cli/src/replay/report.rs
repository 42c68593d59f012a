//! What a replay prints.

use serde_json::json;

use super::{Replay, entry::LogTime, plan::LeftOut, tally::Tally, timeline::Bin};
use crate::{
    report::{Report, Row},
    text::{counted, grouped, percent},
};

pub(super) const EMPTY: &str = "The log is empty.";

pub(super) fn report(replay: &Replay<'_>, tally: &Tally, top: usize) -> Report {
    let mut report = start(replay);
    write_totals(&mut report, replay.survey.requests, tally);
    write_caveats(&mut report, replay, tally);
    write_rules(&mut report, replay, tally);
    report.rows("timeline", tally.timeline.rows());

    let ranking = tally.clients.ranking().into_iter().take(top);
    let clients = ranking.map(|((client, index), refused)| {
        let rule = &replay.plan.rules[*index];
        Row::default()
            .field("MOST REFUSED", "client", String::from_utf8_lossy(client))
            .text("RULE", rule.label())
            .json("rule", &rule.rule.name)
            .json("shadow", rule.rule.options.shadow)
            .field("REFUSED", "refused", refused)
    });
    report.rows("clients", clients);
    write_exactness(&mut report, tally);
    if replay.survey.requests == 0 {
        report.only(EMPTY);
    }
    report
}

/// A report that says what the logs span.
pub(super) fn start(Replay { survey, .. }: &Replay<'_>) -> Report {
    let show = |time: LogTime| time.strftime(LogTime::ISO_8601);
    let (from, to) = survey.span.map(|(a, b)| (show(a), show(b))).unzip();
    let mut report = Report::new(json!({ "from": from, "to": to }));
    report.set("lines", survey.lines);
    report.set("requests", survey.requests);
    if let (Some(from), Some(to)) = (from, to) {
        let requests = counted(survey.requests, "request");
        report.line(format!("{requests} from {from} to {to}"));
    }
    report
}

fn write_totals(report: &mut Report, requests: u64, tally: &Tally) {
    report.set("clients_refused", tally.clients_refused);
    if tally.clients_refused > 0 {
        let clients = counted(tally.clients_refused, "client");
        report.line(format!("{clients} had a request refused"));
    }
    report.set("lower_bound", tally.is_lower_bound);
    let mut total = |key: &str, count: u64, what: &str| {
        report.set(key, count);
        let share = format!("{} {what} ({})", grouped(count), percent(count, requests));
        match key == "refused" {
            true if tally.is_lower_bound => report.line(share + ", a lower bound"),
            false if count == 0 => {}
            _ => report.line(share),
        }
    };
    let sum = |count: fn(&Bin) -> u64| tally.timeline.bins.iter().map(count).sum();
    total("refused", sum(|bin| bin.refused), "refused");
    let in_shadow = sum(|bin| bin.shadow_refused);
    total("shadow_refused", in_shadow, "more refused only in shadow");
    total("blocked", tally.blocked, "blocked with 403");
    total("delayed", tally.delayed, "let through after a wait");
    let bad_uid = "answered 400 for a missing or ambiguous uid";
    total("bad_uid", tally.bad_uid, bad_uid);
    let undecided = "not decided, for lack of room";
    total("undecided", tally.undecided, undecided);
}

/// Every reason why a server's totals could differ.
pub(super) fn write_caveats(report: &mut Report, replay: &Replay<'_>, tally: &Tally) {
    report.set("warnings", &tally.warnings);
    for warning in &tally.warnings {
        report.line(format!("Warning: {warning}."));
    }

    let (mut left_out, mut notes) = (replay.plan.left_out.clone(), Vec::new());
    for (index, one) in replay.plan.rules.iter().enumerate() {
        match one.left_out(&tally.rules[index]) {
            Some(reason) => left_out.push(reason),
            None => {
                let own = replay.plan.notes(index, tally, &replay.survey);
                notes.extend(own.iter().map(|note| format!("{}: {note}", one.rule.name)));
            }
        }
    }
    report.set("not_replayed", &left_out);
    let left_out = left_out.iter().map(LeftOut::in_words);
    report.list("Rules that the log cannot feed:", left_out);
    report.list("Where the replay differs from a server:", notes);

    let causes = &replay.survey.skipped;
    let skipped = causes.iter().map(|cause| cause.count).sum();
    report.set("skipped", skipped);
    report.set("skipped_lines", causes);
    let heading = format!("Skipped {} as unreadable:", counted(skipped, "line"));
    report.list(&heading, causes.iter().map(|cause| cause.in_words()));
}

fn write_rules(report: &mut Report, replay: &Replay<'_>, tally: &Tally) {
    let (mut rows, mut overages, mut alerts) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (one, counts)) in replay.plan.rules.iter().zip(&tally.rules).enumerate() {
        if one.left_out(counts).is_some() {
            continue;
        }
        let (name, options, over) = (&one.rule.name, &one.rule.options, counts.overage_requests);
        let row = Row::default()
            .text("RULE", one.label())
            .json("name", name)
            .json("shadow", options.shadow)
            .json("soft", options.soft)
            .field("CHECKED", "checked", counts.checked)
            .field("REFUSED", "refused", counts.refused)
            .number("SHARE", percent(counts.refused, counts.checked))
            .field("BY A BAN", "banned", counts.banned)
            .field("CLIENTS REFUSED", "clients_refused", counts.clients_refused)
            .json("overage_requests", over)
            .json("alerts", &counts.alerts)
            .json("notes", replay.plan.notes(index, tally, &replay.survey));
        rows.push(row);
        if options.soft {
            let (requests, share) = (counted(over, "request"), percent(over, counts.checked));
            overages.push(format!("{name}: {requests} ({share})"));
        }
        for (percent, count) in &counts.alerts {
            alerts.push(format!("{name}: {} at {percent}%", grouped(*count)));
        }
    }
    report.rows("rules", rows);
    report.list("Let through past a soft quota:", overages);
    report.list("Alerts:", alerts);
}

/// It follows a list of clients.
pub(super) fn write_exactness(report: &mut Report, tally: &Tally) {
    report.set("clients_exact", tally.clients.is_exact());
    if !tally.clients.is_exact() {
        report.line(
            "So many clients were refused that their list is approximate: a count may be too low.",
        );
    }
}
