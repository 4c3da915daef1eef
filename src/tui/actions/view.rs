//! Saves a search as a view, and deletes a view.

use super::steps::{confirm_and_run, run_and_report};
use crate::client::Client;
use crate::ops::{RemoveView, SaveView};
use crate::protocol::Line;
use crate::protocol::message::marks::ViewFilter;
use crate::tui::dialog::{ChatEffect, Dialog, FormField};
use crate::tui::query;
use crate::{Error, Result};

/// If the search started from a saved view, the form offers that view's name.
pub fn save(typed: &str, started_from: Option<Line>, client: &Client) -> Result<ChatEffect> {
    let filter = query::to_view(typed, &client.speaker())?;
    if filter == ViewFilter::default() {
        return Err(Error::usage("type what the view is to find first"));
    }

    let field = FormField::new("Name")
        .text(started_from.as_ref().map_or("", Line::as_str))
        .placeholder("a view of this name is replaced");
    let form = Dialog::form("Save as a view", [field], move |[name]| {
        let save = SaveView {
            name: name.trim().parse()?,
            filter: filter.clone(),
        };
        Ok(run_and_report(|client| {
            let view = client.call(save)?;
            Ok(format!("Saved the view {}", view.name))
        }))
    });
    Ok(ChatEffect::Show(form))
}

pub fn remove(name: Line) -> ChatEffect {
    let question = format!("Delete the view {name}? Its messages stay.");
    confirm_and_run("Delete the view", question, move |client| {
        client.call(RemoveView(name.clone()))?;
        Ok(format!("Deleted the view {name}"))
    })
}
