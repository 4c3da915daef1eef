//! Desk's global files: `reactions.json`, `featured.json` and `views.json`.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::disk::lock_name;
use crate::fs::json::{self, Versioned};
use crate::protocol::marks::{Reaction, Star, View};
use crate::store::Home;
use crate::{Error, Result};

/// An item of one of these files.
pub trait MarkItem: Serialize + DeserializeOwned {
    const FILE: &str;
}

impl MarkItem for Reaction {
    const FILE: &str = "reactions.json";
}

impl MarkItem for Star {
    const FILE: &str = "featured.json";
}

impl MarkItem for View {
    const FILE: &str = "views.json";
}

/// The items stay untyped, so that one which we do not understand is written back whole.
#[derive(Default, Serialize, Deserialize)]
struct MarkFile {
    items: Vec<Value>,
}

impl Versioned for MarkFile {}

impl Home {
    fn list(&self, file: &str) -> Result<MarkFile> {
        let stored = self.dir("channels")?.map(|dir| json::read(self, &dir, file)).transpose()?;
        Ok(stored.flatten().unwrap_or_default())
    }

    pub fn marks<T: MarkItem>(&self) -> Result<Vec<T>> {
        let read = |(number, item): (u64, &Value)| {
            let unusable = |cause| {
                Error::failed(format!("item {number} of {} is passed over: {cause}", T::FILE))
            };
            self.or_report(T::deserialize(item).map_err(unusable))
        };
        Ok((1..).zip(&self.list(T::FILE)?.items).filter_map(read).collect())
    }

    /// Puts `new` in the place of the items that `is_it` picks. Returns whether there were any.
    pub fn replace_mark<T: MarkItem>(
        &self,
        is_it: impl Fn(&T) -> bool,
        new: Option<&T>,
    ) -> Result<bool> {
        let _lock = lock_name(self, T::FILE)?;
        let mut list = self.list(T::FILE)?;
        let before = list.items.len();
        list.items.retain(|item| !T::deserialize(item).is_ok_and(|item| is_it(&item)));
        let existed = list.items.len() < before;
        let new = new.map(serde_json::to_value).transpose();
        list.items.extend(new.map_err(|cause| Error::failed(cause.to_string()))?);
        json::write(&self.ensure_dir("channels")?, T::FILE, &list).map(|()| existed)
    }
}
