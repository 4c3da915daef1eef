//! `ta models`

use clap_complete::ArgValueCandidates;

use super::invocation::Invocation;
use super::{complete, output};
use crate::Result;
use crate::ops::{ListModels, Model};
use crate::protocol::agent::ProviderName;

/// List the models that providers offer
///
/// The list is cached from a provider's last run. `default` is the model set up in the provider.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this provider's models
    #[arg(add = ArgValueCandidates::new(complete::providers))]
    provider: Option<ProviderName>,

    /// Start the provider to fetch a fresh list
    #[arg(long)]
    refresh: bool,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let spinner = output::spinner("asking for the models");
        let models = cx.call(ListModels {
            provider: self.provider,
            refresh: self.refresh,
        })?;
        drop(spinner);

        cx.out.list(&models, ["PROVIDER", "MODEL", "NAME"], cells)
    }
}

fn cells(model: &Model) -> [String; 3] {
    [
        model.provider.to_string(),
        model.choice.id.clone(),
        model.choice.name.clone(),
    ]
}
