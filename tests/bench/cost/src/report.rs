//! The output, a Markdown table.

use std::collections::BTreeMap;

use crate::{
    callgrind::Cost,
    row::{Row, Target, Work},
};

/// `costs` has each row's rival and bare server too.
pub fn print(costs: &BTreeMap<Row, Cost>) {
    let added = |row: Row, count: fn(&Cost) -> f64| {
        count(&costs[&row]) - count(&costs[&row.with(Work::Bare)])
    };
    let instructions = |row| added(row, |cost| cost.instructions);

    println!(
        "| row                        | instructions | allocations | Redis calls | at most | result     |"
    );
    println!(
        "| -------------------------- | -----------: | ----------: | ----------: | ------: | ---------- |"
    );
    for (&row, cost) in costs.iter().filter(|(row, _)| row.work != Work::Bare) {
        let most = row.work.target().map(|target| match target {
            Target::Times(times, rival) => times * instructions(row.with(rival)),
            Target::Instructions(most) => most,
        });
        let result = match most {
            Some(most) if instructions(row) <= most => "met",
            Some(_) => "**missed**",
            None => "",
        };
        println!(
            "| {row:<26} | {:>12.0} | {:>11.1} | {:>11.3} | {:>7} | {result:<10} |",
            instructions(row),
            added(row, |cost| cost.allocations),
            cost.redis_calls,
            most.map_or_else(String::new, |most| format!("{most:.0}")),
        );
    }
    println!("\nEach figure is for one request, less that of the same app with no limiter:");
    for (row, cost) in costs.iter().filter(|(row, _)| row.work == Work::Bare) {
        println!(
            "- {row}: {:.0} instructions, {:.1} allocations",
            cost.instructions, cost.allocations
        );
    }
}
