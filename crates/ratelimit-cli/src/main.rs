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
mod rules;
mod standing;
mod status;
mod store;
mod text;
mod top;
mod uid;

use std::process::ExitCode;

use clap::Parser;
use ratelimit_http::{Policy, internal::summaries};

use crate::{
    args::{Adjustment, Args, Command},
    context::Context,
    counter::Action,
    failure::{Exit, Failure},
    output::Output,
};

fn main() -> ExitCode {
    let args = Args::try_parse().unwrap_or_else(|error| output::hide_urls(error).exit());
    let output = if args.json {
        Output::Json
    } else {
        Output::Text
    };
    let exit = run(args, output).unwrap_or_else(|failure| {
        output.failure(&failure);
        failure.exit
    });
    ExitCode::from(exit as u8)
}

fn run(args: Args, output: Output) -> Result<Exit, Failure> {
    let context = Context::new(args.shared)?;
    if !context.is_literal() && args.command.uid().is_some_and(uid::is_nearly_a_handle) {
        output.warning(
            "the UID is nearly a handle, but is taken as a client's name; copy the @ and all 22 characters that follow it, or pass --literal if it is a name",
        );
    }
    let (action, Adjustment { target, note }) = match args.command {
        Command::Check { strict } => {
            let report = check::run(&context)?;
            output.report(&report)?;
            return Ok(report.exit(strict));
        }
        Command::Replay(options) => {
            let policy = policy_to_replay(&context, output)?;
            return output.finish(&replay::run(&policy, &options)?);
        }
        Command::Suggest(options) => {
            let policy = if context.file().is_some() || context.has_redis() {
                policy_to_replay(&context, output)?
            } else {
                replay::suggest::default_policy()
            };
            return output.finish(&replay::suggest::run(&policy, &options)?);
        }
        Command::Status => return output.finish(&status::run(&context)?),
        Command::Top { rule } => return output.finish(&top::run(&context, rule.as_deref())?),
        Command::Override(options) if options.all => {
            return output.finish(&overrides::for_all::run(&context, &options, output)?);
        }
        Command::Override(options) => {
            return output.finish(&overrides::quota::run(&context, &options, output)?);
        }
        Command::Block(options) if options.target.caller.is_some() => {
            return output.finish(&overrides::caller::block(&context, &options, output)?);
        }
        Command::Unblock(target) if target.caller.is_some() => {
            return output.finish(&overrides::caller::unblock(&context, &target)?);
        }
        Command::Block(options) => {
            return output.finish(&overrides::block::block(&context, &options, output)?);
        }
        Command::Unblock(target) => {
            return output.finish(&overrides::block::unblock(&context, &target)?);
        }
        Command::Overrides => return output.finish(&overrides::list::run(&context)?),
        Command::Inspect { target, all: true } => {
            return output.finish(&inspect_all::run(&context, &target)?);
        }
        Command::Inspect { target, .. } => {
            return output.finish(&counter::inspect(&context, &target)?);
        }
        Command::History => return output.finish(&history::run(&context)?),
        Command::Reset(adjustment) => (Action::Reset, adjustment),
        Command::Grant {
            mut adjustment,
            amount,
        } => {
            // With no uid, the amount stands in its place.
            let amount = amount.or_else(|| adjustment.target.uid.take());
            (Action::grant(amount.as_deref())?, adjustment)
        }
        Command::Ban(adjustment) => (Action::Ban, adjustment),
        Command::Unban(adjustment) => (Action::Unban, adjustment),
    };
    output.finish(&counter::adjust(&context, action, &target, &note, output)?)
}

fn policy_to_replay(context: &Context, output: Output) -> Result<Policy, Failure> {
    let rules = context.rules()?;
    let (policy, left_out) = rules.whole_rules();
    if !left_out.is_empty() && summaries(&policy).next().is_none() {
        return Err(Exit::BadArguments.because(
                    "no rule can be replayed, since each has a closure or a condition whose values are not published; pass --policy FILE",
                ));
    }
    for name in left_out {
        output.warning(&format!(
                    "the rule {name:?} is left out, since its closures and the values of its conditions are not published; pass --policy FILE if it is in one"
                ));
    }
    Ok(policy)
}
