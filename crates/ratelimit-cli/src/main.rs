//! The `ratelimit` command.

mod args;
mod check;
mod context;
mod counter;
mod failure;
mod history;
mod inspect_all;
mod output;
mod overrides;
mod replay;
mod report;
mod rules;
mod standing;
mod status;
mod store;
mod text;
mod top;
mod uid;

use std::process::ExitCode;

use clap::Parser;

use crate::{
    args::{Args, Command},
    context::Context,
    counter::Action,
    failure::Failure,
    report::Report,
};

fn main() -> ExitCode {
    let args = Args::try_parse().unwrap_or_else(|error| output::hide_urls(error).exit());
    let exit = Context::new(args.shared)
        .and_then(|context| run(&context, args.command))
        .and_then(|report| output::report(&report, args.json))
        .unwrap_or_else(|failure| output::failure(failure, args.json));
    ExitCode::from(exit as u8)
}

fn run(context: &Context, command: Command) -> Result<Report, Failure> {
    match command {
        Command::Check { strict } => check::run(context, strict),
        Command::Status => status::run(context),
        Command::Top { rule } => top::run(context, rule.as_deref()),
        Command::Inspect { target, all: true } => inspect_all::run(context, &target),
        Command::Inspect { target, .. } => counter::inspect(context, &target),
        Command::Reset(adjustment) => counter::adjust(context, Action::Reset, &adjustment),
        Command::Grant { adjustment, amount } => counter::grant(context, adjustment, amount),
        Command::Ban(adjustment) => counter::adjust(context, Action::Ban, &adjustment),
        Command::Unban(adjustment) => counter::adjust(context, Action::Unban, &adjustment),
        Command::Override(options) => overrides::quota::run(context, &options),
        Command::Block(options) => overrides::block::block(context, &options),
        Command::Unblock(target) => overrides::block::unblock(context, &target),
        Command::Overrides => overrides::list::run(context),
        Command::History => history::run(context),
        Command::Replay(options) => replay::run(context, &options),
        Command::Suggest(options) => replay::suggest::run(context, &options),
    }
}
