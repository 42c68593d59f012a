//! Rules as an adapter drives them, with no framework and a manual clock.

mod after_the_handler;
mod by_name;
mod changes;
mod client_ip;
mod conditions;
mod direct;
mod headers;
mod log;
mod mistakes;
mod rejections;
mod selection;
mod start_up;
mod support;
mod uids;
mod warnings;
