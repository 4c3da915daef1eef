pub mod error;
pub mod prompts;
pub mod protocol;
pub mod routing;
pub use error::{Error, Result};
