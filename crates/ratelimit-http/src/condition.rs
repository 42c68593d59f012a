use serde::{Deserialize, Serialize};

use crate::{Uid, published::uid_text};

/// A `when` or an `unless` of a rule, as it was given.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Condition {
    pub(crate) effect: Effect,
    #[serde(with = "uid_text")]
    pub(crate) source: Uid,
    /// With none, any value will do.
    pub(crate) values: Option<Vec<String>>,
    /// A value came from a variable, so none is printed or published, whatever the source.
    #[serde(skip)]
    pub(crate) is_secret: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Effect {
    /// The rule applies only if the condition holds.
    When,
    /// The rule is left out if the condition holds.
    Unless,
}

impl Effect {
    /// The key in a policy file.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::When => "when",
            Self::Unless => "unless",
        }
    }
}
