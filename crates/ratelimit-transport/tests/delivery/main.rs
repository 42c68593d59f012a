//! What becomes of a request, seen through a protocol that only counts.

mod counter;
mod late_replies;
mod sessions;
