use std::fmt::Display;

/// How a run ends. Scripts rely on these numbers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Exit {
    #[default]
    Done = 0,
    BadFile = 1,
    /// clap uses this number too.
    BadArguments = 2,
    RedisFailed = 3,
    RedisEvicts = 4,
    PolicyWarnings = 5,
    GrantTooLarge = 6,
}

impl Exit {
    pub(crate) const HELP: &str = "\
Environment:
  RATELIMIT_SECRET  The secret that the servers' limiter is built with, if it has one

Exit codes:
  0  Done
  1  The policy or the log cannot be used, or the output cannot be written
  2  The arguments are wrong
  3  Redis cannot be reached, or refuses the password or a command
  4  `check` found an eviction policy that would drop counters
  5  `check --strict` found a warning about the policy
  6  A part of a grant did not fit under the cap";

    pub(crate) fn because(self, message: impl Display) -> Failure {
        Failure {
            exit: self,
            message: message.to_string(),
        }
    }
}

/// Why a command could not do its work.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) exit: Exit,
    pub(crate) message: String,
}

pub(crate) fn bad_argument(message: impl Display) -> Failure {
    Exit::BadArguments.because(message)
}
