//! `sessions/<name>.json`: how each session is reached. Outside `channels/`, where sandboxed
//! agents cannot write.

use super::Home;
use super::json::{self, Versioned};
use crate::Result;
use crate::protocol::{Session, SessionName};

const DIR: &str = "sessions";

impl Versioned for Session {}

fn file_name(name: &SessionName) -> String {
    format!("{name}.json")
}

impl Home {
    pub fn session(&self, name: &SessionName) -> Result<Option<Session>> {
        let Some(dir) = self.dir(DIR)? else { return Ok(None) };
        let session: Option<Session> = json::read(self, &dir, &file_name(name))?;
        // The file's name decides; a copied file may still hold another.
        Ok(session.map(|session| Session { name: name.clone(), ..session }))
    }

    pub fn session_names(&self) -> Result<Vec<SessionName>> {
        let names = self.dir(DIR)?.map_or(Ok(Vec::new()), |dir| dir.names())?;
        Ok(names.iter().filter_map(|name| name.strip_suffix(".json")?.parse().ok()).collect())
    }

    pub fn sessions(&self) -> Result<Vec<Session>> {
        let names = self.session_names()?;
        Ok(names.iter().filter_map(|name| self.or_report(self.session(name))?).collect())
    }

    pub fn save_session(&self, session: &Session) -> Result<()> {
        let bytes = json::encode(session)?;
        self.ensure_dir(DIR)?.write(&file_name(&session.name), &bytes)
    }

    pub fn remove_session(&self, name: &SessionName) -> Result<()> {
        let Some(dir) = self.dir(DIR)? else { return Ok(()) };
        dir.remove(&file_name(name))?;
        dir.sync()
    }
}
