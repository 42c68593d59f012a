//! What the options that all commands share lead to: a limiter, and the rules.

use std::{cell::OnceCell, path::PathBuf};

use ratelimit_http::{FleetStatus, Limiter, Policy};

use crate::{
    failure::{Exit, Failure, bad_argument},
    rules::Rules,
    store,
};

const DEFAULT_PREFIX: &str = "ratelimit";

#[derive(clap::Args)]
pub(crate) struct Shared {
    /// The policy file that the servers use [default: the rules that they have published in Redis]
    #[arg(long, global = true, value_name = "FILE")]
    policy: Option<PathBuf>,

    /// The Redis that the servers use
    #[arg(long, global = true, value_name = "URL")]
    #[arg(env = "REDIS_URL", hide_env_values = true)]
    redis: Option<String>,

    /// What the servers' keys start with [default: the policy's, or ratelimit]
    #[arg(long, global = true, env = "RATELIMIT_PREFIX")]
    prefix: Option<String>,

    /// Take UID as a client's own name, even if it looks like a handle
    #[arg(long, global = true)]
    literal: bool,
}

pub(crate) struct Context {
    file: Option<Policy>,
    url: Option<String>,
    prefix: Option<String>,
    is_literal: bool,
    limiter: OnceCell<Limiter>,
}

impl Context {
    pub(crate) fn new(options: Shared) -> Result<Self, Failure> {
        let file = options.policy.map(Policy::from_file).transpose();
        let url = options.redis.map(|url| url.trim().to_owned());
        Ok(Self {
            file: file.map_err(|error| Exit::BadFile.because(error))?,
            url: url.filter(|url| !url.is_empty()),
            prefix: options.prefix,
            is_literal: options.literal,
            limiter: OnceCell::new(),
        })
    }

    pub(crate) fn file(&self) -> Option<&Policy> {
        self.file.as_ref()
    }

    /// Whether a UID is never read as a handle.
    pub(crate) fn is_literal(&self) -> bool {
        self.is_literal
    }

    pub(crate) fn has_redis(&self) -> bool {
        self.url.is_some()
    }

    /// The option's, or else the file's.
    pub(crate) fn stated_prefix(&self) -> Option<&str> {
        self.prefix
            .as_deref()
            .or_else(|| self.file()?.store_settings()?.prefix.as_deref())
    }

    /// A limiter on the servers' Redis, with their prefix and secret.
    pub(crate) fn limiter(&self) -> Result<&Limiter, Failure> {
        if let Some(limiter) = self.limiter.get() {
            return Ok(limiter);
        }
        let missing = "this command needs Redis; pass --redis URL or set REDIS_URL";
        let url = self.url.as_ref().ok_or_else(|| bad_argument(missing))?;
        let settings = self.file().map_or_else(Limiter::builder, Policy::store);
        let settings = settings.prefix(self.stated_prefix().unwrap_or(DEFAULT_PREFIX));
        let limiter = store::open(settings, url)?;
        Ok(self.limiter.get_or_init(|| limiter))
    }

    pub(crate) fn fleet(&self) -> Result<FleetStatus, Failure> {
        let limiter = self.limiter()?;
        store::call(limiter, limiter.status())
    }

    /// The rules of the policy file, or else those that the fleet has published.
    pub(crate) fn rules(&self) -> Result<Rules, Failure> {
        if let Some(policy) = &self.file {
            return Ok(Rules::from_file(policy.settings(), self.is_literal));
        }
        if !self.has_redis() {
            return Err(bad_argument(
                "there is no policy; pass --policy FILE, or --redis URL for the rules that the servers have published",
            ));
        }
        let (limiter, fleet) = (self.limiter()?, self.fleet()?);
        if fleet.rules().is_empty() {
            return Err(bad_argument(format!(
                "no running process has published a rule under the prefix {:?}; pass the servers' --prefix, or --policy FILE",
                limiter.prefix()
            )));
        }
        Ok(Rules::published(&fleet, self.is_literal))
    }
}
