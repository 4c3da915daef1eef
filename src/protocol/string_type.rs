//! The conversions that every validated string has.

/// Gives a string newtype that has `FromStr` its other conversions.
macro_rules! string_type {
    ($name:ident) => {
        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl TryFrom<String> for $name {
            type Error = $crate::Error;
            fn try_from(text: String) -> $crate::Result<Self> {
                text.parse()
            }
        }
    };
}
pub(super) use string_type;

/// Defines a string newtype whose text must pass a test. `$what` ends the sentence "… is not".
macro_rules! checked {
    ($(#[$doc:meta])* $name:ident, $what:expr, $test:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);
        $crate::protocol::string_type::string_type!($name);

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                let test: fn(&str) -> bool = $test;
                if test(text) && !text.contains('\0') {
                    return Ok(Self(text.into()));
                }
                let text = $crate::protocol::text::excerpt(text, 80);
                Err($crate::Error::usage(format!("\"{text}\" is not {}", $what)))
            }
        }
    };
}
pub(super) use checked;
