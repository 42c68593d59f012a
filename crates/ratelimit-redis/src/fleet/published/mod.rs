//! What each process publishes of itself, for `status` and `top`.
//!
//! | | Rules | Traffic |
//! |---|---|---|
//! | Collected by | `direct_limits` and the HTTP layer | `recorder`, into `periods` |
//! | Sent by `publisher` as | `document` | `traffic`, of two `sketch`es |
//! | Read by | `status` | `top` |

mod direct_limits;
mod document;
mod periods;
mod publisher;
mod recorder;
mod sketch;
mod status;
mod top;
mod traffic;

pub(super) use self::{document::HOST_NAME, publisher::RENEWAL};
pub use self::{
    publisher::Publication,
    status::{FleetStatus, ProcessStatus, RuleStatus},
    top::{RuleTop, TopEntry},
};
pub(crate) use self::{publisher::Publisher, recorder::Recording, top::read_top};
