use super::steps::{run, run_if_sure};
use crate::client::Client;
use crate::ops::{RemoveView, SaveView};
use crate::protocol::Line;
use crate::tui::dialog::{Dialog, DialogStep};
use crate::tui::query;
use crate::{Error, Result};

/// `from` is the view that the search has started from, whose name is offered.
pub fn save(typed: &str, from: Option<Line>, client: &Client) -> Result<DialogStep> {
    let filter = query::to_view(typed, &client.speaker())?;
    if filter == Default::default() {
        return Err(Error::usage("type what the view is to find first"));
    }
    let field = (
        "Name",
        from.as_ref().map_or("", Line::as_str),
        "a view of this name is replaced",
    );
    Ok(DialogStep::Show(Dialog::form(
        "Save as a view",
        [field],
        move |[name]| {
            let save = SaveView {
                name: name.trim().parse()?,
                filter: filter.clone(),
            };
            Ok(run(|client| {
                Ok(format!("Saved the view {}", client.call(save)?.name))
            }))
        },
    )))
}

pub fn remove(name: Line) -> DialogStep {
    run_if_sure(
        "Delete the view",
        format!("Delete the view {name}? Its messages stay."),
        move |client| {
            client
                .call(RemoveView(name.clone()))
                .map(|_| format!("Deleted the view {name}"))
        },
    )
}
