//! A hold in its public JSON form.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HoldView {
    /// Names the kind of hold, and never changes.
    pub code: String,
    pub text: String,
    /// The command that ends the hold, or that shows how to.
    pub remedy: String,
}
