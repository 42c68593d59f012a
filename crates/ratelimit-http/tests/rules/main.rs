//! Rules as an adapter drives them, with no framework and a manual clock.

mod after_the_handler;
mod changes;
mod client_ip;
mod conditions;
mod headers;
mod log;
mod mistakes;
mod rejections;
mod selection;
mod support;
mod uids;
mod warnings;
