use clap::{Parser, Subcommand};

use crate::{context::Shared, failure::Exit, history::Note, overrides, replay};

/// Check a rate-limiting policy, replay a log through it, see who is limited, and adjust live counters
#[derive(Parser)]
#[command(name = "ratelimit", version, after_help = Exit::HELP)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(crate) shared: Shared,

    /// Print the result as JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,

    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Validate the policy and list its rules; given Redis, test that too
    Check {
        /// Fail if the policy has a warning, such as a rule that can never apply
        #[arg(long)]
        strict: bool,
    },
    /// List the running processes, their versions and their rules
    Status,
    /// Show the most refused and the busiest uids of the last five minutes
    Top {
        /// Show this rule only
        #[arg(long)]
        rule: Option<String>,
    },
    /// Show what a uid has used, and what it has left
    #[command(
        override_usage = "ratelimit inspect [OPTIONS] <RULE> [UID]\n       ratelimit inspect [OPTIONS] --all <UID>"
    )]
    Inspect {
        #[command(flatten)]
        target: Target,
        /// Show the uid under every rule; give no RULE
        #[arg(long)]
        all: bool,
    },
    /// Make a uid's quota whole, or fill a stock; a ban stays
    Reset(Adjustment),
    /// Add tokens to a token bucket or a stock, up to its cap
    #[command(override_usage = "ratelimit grant [OPTIONS] <RULE> [UID] <AMOUNT>")]
    Grant {
        #[command(flatten)]
        adjustment: Adjustment,
        /// How many tokens to add
        #[arg(allow_negative_numbers = true)]
        amount: Option<String>,
    },
    /// Ban a uid for the length of the rule's ban
    Ban(Adjustment),
    /// Lift a ban; the usage stays
    Unban(Adjustment),
    /// Give one uid, or everybody, another quota under one rule
    #[command(
        override_usage = "ratelimit override [OPTIONS] <RULE> [UID] <QUOTA>\n       ratelimit override [OPTIONS] <RULE> [UID] --clear\n       ratelimit override [OPTIONS] <RULE> --all [--tier <TIER>] <QUOTA | --clear>"
    )]
    Override(overrides::quota::Options),
    /// Refuse an address, a range or a caller with 403, on every route that is not excepted
    Block(overrides::block::Options),
    /// End a block
    Unblock(overrides::block::Target),
    /// List the overrides and blocks in force, with their time left
    Overrides,
    /// List the last 1,000 changes: when, who, what and why
    History,
    /// Show whom the policy would have refused in an access log
    Replay(replay::Options),
    /// Find the smallest quota for each rule that would have spared most clients in an access log
    Suggest(replay::suggest::Options),
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The rule's name
    pub(crate) rule: String,

    /// The client: VALUE, SOURCE=VALUE for a fallback source, A+B for both together, or a
    /// handle from `top`. A global rule needs none
    #[arg(allow_negative_numbers = true)]
    pub(crate) uid: Option<String>,

    /// Go by this tier's quota
    #[arg(long)]
    pub(crate) tier: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Adjustment {
    #[command(flatten)]
    pub(crate) target: Target,
    #[command(flatten)]
    pub(crate) note: Note,
}
