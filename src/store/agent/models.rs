//! A cache of the models that each provider listed when it last ran.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::agent::ProviderName;
use crate::store::Home;

const DIR: &str = "state/models";

/// One value that an agent's option can take.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    pub id: String,
    pub name: String,
}

#[derive(Serialize, Deserialize)]
struct Models {
    models: Vec<Choice>,
}

impl Versioned for Models {}

impl Home {
    pub fn models(&self, provider: &ProviderName) -> Option<Vec<Choice>> {
        let dir = self.dir(DIR).ok()??;
        let file: Models = json::read_cache(&dir, &format!("{provider}.json"))?;
        Some(file.models)
    }

    pub fn save_models(&self, provider: &ProviderName, models: &[Choice]) -> Result<()> {
        if self.models(provider).as_deref() == Some(models) {
            return Ok(());
        }
        let dir = self.ensure_dir(DIR)?;
        let models = models.to_vec();
        json::write(&dir, &format!("{provider}.json"), &Models { models })
    }
}
