//! `settings.json`. The user writes it, so an invalid file is an error. It is never moved aside, as
//! a damaged file of desk's own would be.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{self, Deserializer};
use serde_json::{Map, Value};

use crate::protocol::agent::{Policy, ProviderName};
use crate::protocol::channel::limits::{Budget, Usd};
use crate::protocol::{text, time};
use crate::store::Home;
use crate::{Error, Result};

const MAX_BYTES: u64 = 1024 * 1024;
const TEN_MINUTES: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    /// The settings of each provider. `false` in the file becomes `None`, and turns the provider
    /// off.
    #[serde(deserialize_with = "providers")]
    pub agents: BTreeMap<ProviderName, Option<ProviderSettings>>,
    pub default_provider: Option<ProviderName>,
    /// How long an agent may be silent in a turn.
    #[serde(deserialize_with = "duration")]
    pub idle_timeout: Duration,
    /// How long a permission request waits for a person.
    #[serde(deserialize_with = "duration")]
    pub permission_timeout: Duration,
    /// How long one tool call may take.
    #[serde(deserialize_with = "duration")]
    pub tool_timeout: Duration,
    /// How long a process stays up with no turn.
    #[serde(deserialize_with = "duration")]
    pub keep_warm: Duration,
    /// A shell command, run when something needs the operator.
    pub notify: Option<String>,
    /// What all headless agents together may spend in a day. 0 means no limit.
    budget_tokens: u64,
    budget_usd: Usd,
    /// The keys that desk does not know. They are reported, since they may be misspelt.
    #[serde(flatten)]
    unknown: BTreeMap<String, de::IgnoredAny>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            agents: BTreeMap::new(),
            default_provider: None,
            idle_timeout: TEN_MINUTES,
            permission_timeout: TEN_MINUTES,
            tool_timeout: 12 * TEN_MINUTES,
            keep_warm: TEN_MINUTES,
            notify: None,
            budget_tokens: 0,
            budget_usd: Usd(0),
            unknown: BTreeMap::new(),
        }
    }
}

impl Settings {
    pub fn budget(&self) -> Budget {
        Budget {
            tokens: self.budget_tokens,
            usd: self.budget_usd,
        }
    }
}

/// One provider's settings. Unknown fields are refused, so a misspelt `permissions` is noticed.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct ProviderSettings {
    pub name: Option<String>,
    pub command: Option<String>,
    pub args: Option<Vec<String>>,
    pub env: BTreeMap<String, String>,
    /// The sign-in command to show to the user.
    pub login: Option<String>,
    pub permissions: Option<Policy>,
    /// ACP session options, by id or category.
    pub options: Map<String, Value>,
    /// The `_meta` of the client's capabilities in the ACP handshake.
    pub client_meta: Option<Map<String, Value>>,
}

fn providers<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<ProviderName, Option<ProviderSettings>>, D::Error> {
    let mut providers = BTreeMap::new();
    for (name, value) in BTreeMap::<ProviderName, Value>::deserialize(input)? {
        let settings = match value {
            Value::Bool(false) => None,
            Value::Bool(true) => Some(ProviderSettings::default()),
            fields => match serde_json::from_value(fields) {
                Ok(settings) => Some(settings),
                Err(cause) => {
                    return Err(de::Error::custom(format_args!("agents.{name}: {cause}")));
                }
            },
        };
        providers.insert(name, settings);
    }
    Ok(providers)
}

fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let text = match Value::deserialize(input)? {
        Value::String(text) => text,
        other => other.to_string(),
    };
    time::parse_duration(&text).map_err(de::Error::custom)
}

/// Reads one byte more than is allowed, so that a longer file shows. A missing file is empty.
fn read_limited(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path) {
        Ok(file) => {
            file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        }
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
        Err(cause) => return Err(cause),
    }
    Ok(bytes)
}

impl Home {
    /// Reads `settings.json`. Symlinks are followed, since it may be a link into the user's
    /// dotfiles.
    pub fn settings(&self) -> Result<Settings> {
        let path = self.path().join("settings.json");
        let bytes = read_limited(&path).map_err(|cause| Error::io("read", &path, cause))?;

        let invalid = |cause: &dyn std::fmt::Display| {
            Error::refused(format!("{} is invalid: {cause}", path.display())).hint("mend that file")
        };
        if bytes.len() as u64 > MAX_BYTES {
            return Err(invalid(&"it is over 1 MiB"));
        }
        let content = text::decode(&bytes).map_err(|cause| invalid(&cause))?;
        let settings = match content.trim_end() {
            "" => Settings::default(),
            json => serde_json::from_str(json).map_err(|cause| invalid(&cause))?,
        };

        for key in settings.unknown.keys().map(|key| text::excerpt(key, 60)) {
            let problem = format!(
                "{} has the unknown key \"{key}\", which does nothing",
                path.display()
            );
            self.report(&Error::refused(problem).hint("mend its spelling and case, or remove it"));
        }
        Ok(settings)
    }
}
