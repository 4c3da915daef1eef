//! Writing a repository's first team file.

use std::io::Write;
use std::path::PathBuf;

use serde::Serialize;

use crate::ops::agent::providers;
use crate::ops::session::find;
use crate::ops::{Context, Operation};
use crate::protocol::agent::ProviderName;
use crate::protocol::team::FILE;
use crate::work::repository::Repository;
use crate::work::starter::{self, StarterCommands};
use crate::{Error, Result};

/// For the repository that this folder is in.
pub struct InitTeam(pub PathBuf);

#[derive(Serialize)]
pub struct Started {
    pub path: PathBuf,
    /// `None` if no provider is installed.
    pub provider: Option<ProviderName>,
    /// `None` if no test command was found.
    pub check: Option<String>,
}

impl Operation for InitTeam {
    type Reply = Started;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let repository = Repository::at(cx.home, &self.0)?;
        let path = repository.dir.join(FILE);
        if path.symlink_metadata().is_ok() {
            return Err(Error::refused(format!("{} already exists", path.display()))
                .hint("start its team: desk up"));
        }
        let commands = StarterCommands::guess(&repository, &find::folder(&self.0)?)?;
        let (offers, _) = providers::list(cx.home)?;
        // A provider can be installed later, and `desk up` then takes the first that it finds.
        let provider = cx.home.or_report(providers::default(cx.home));
        let mut others: Vec<ProviderName> = offers.into_iter().map(|offer| offer.id).collect();
        others.retain(|id| Some(id) != provider.as_ref());

        let text = starter::text(&commands, provider.as_ref(), &others);
        let written =
            std::fs::File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
        written
            .map_err(|cause| Error::failed(format!("cannot write {}: {cause}", path.display())))?;
        Ok(Started {
            path,
            provider,
            check: (!commands.check.is_empty()).then(|| commands.check.join("\n")),
        })
    }
}
