use std::path::PathBuf;

use super::format::Format;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Access logs, plain or gzipped, in any order, or - for standard input. It knows the common
    /// and combined formats, JSON from nginx, Caddy, Traefik, Nginx Proxy Manager, AWS ALB and actix-web's Logger
    #[arg(required = true, value_name = "LOG")]
    pub(super) logs: Vec<PathBuf>,

    /// The fields of any other format, written as in nginx's log_format, such as
    /// '$time_iso8601 $remote_addr "$request" $status $http_x_api_key'
    #[arg(long, allow_hyphen_values = true)]
    pub(super) format: Option<Format>,

    /// The most counters to keep at once, one for each rule and uid. Each takes about 120 bytes
    #[arg(long, value_name = "N", default_value_t = 5_000_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) max_keys: u32,

    /// How many of the most refused clients to list
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u16).range(..=1_000))]
    pub(super) top: u16,
}
