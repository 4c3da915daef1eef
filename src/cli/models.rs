//! `ta models`

use clap_complete::ArgValueCandidates;
use futures::future::join_all;
use serde::Serialize;

use super::context::Context;
use super::{complete, output};
use crate::ops::agent::providers;
use crate::protocol::agent::ProviderName;
use crate::store::Choice;
use crate::{Result, runtime};

/// List the models that providers offer
///
/// The list is kept from a provider's last run. `default` is the model set up in the provider.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this provider's
    #[arg(add = ArgValueCandidates::new(complete::providers))]
    provider: Option<ProviderName>,

    /// Start the provider and ask again
    #[arg(long)]
    refresh: bool,
}

#[derive(Serialize)]
struct ModelRow<'a> {
    provider: &'a ProviderName,
    #[serde(flatten)]
    model: Choice,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let home = cx.home()?;
        let names = match &self.provider {
            Some(name) => vec![name.clone()],
            None => providers::list(&home)?.0.into_iter().map(|offer| offer.id).collect(),
        };
        let spinner = output::spinner("asking for the models");
        let listed = runtime::new()?.block_on(join_all(
            names.iter().map(|name| providers::models(&home, name, self.refresh)),
        ));
        drop(spinner);
        let mut rows = Vec::new();
        for (provider, models) in names.iter().zip(listed) {
            let models =
                if self.provider.is_some() { Some(models?) } else { home.or_report(models) };
            rows.extend(models.into_iter().flatten().map(|model| ModelRow { provider, model }));
        }
        cx.out.list(&rows, ["PROVIDER", "MODEL", "NAME"], |ModelRow { provider, model }| {
            [provider.to_string(), model.id.clone(), model.name.clone()]
        })
    }
}
