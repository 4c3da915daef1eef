//! Saved filters for reading.

use jiff::Timestamp;

use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::Line;
use crate::protocol::message::marks::{View, ViewFilter};
use crate::protocol::nearest;
use crate::{Error, Result};

pub struct ListViews;

impl Operation for ListViews {
    type Reply = Vec<View>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.parts.views.views()
    }
}

/// Replaces any view of that name.
pub struct SaveView {
    pub name: Line,
    pub filter: ViewFilter,
}

impl Operation for SaveView {
    type Reply = View;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        if self.name.is_empty() {
            return Err(Error::usage("a view needs a name"));
        }
        let view = View {
            name: self.name,
            filter: self.filter,
            created_at: Timestamp::now(),
        };
        cx.parts.views.replace(&view.name, Some(&view))?;
        Ok(view)
    }
}

pub struct RemoveView(pub Line);

impl Operation for RemoveView {
    type Reply = View;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let view = find(cx, &self.0)?;
        cx.parts.views.replace(&self.0, None)?;
        Ok(view)
    }
}

pub fn find(cx: &Context<'_>, name: &Line) -> Result<View> {
    let views = cx.parts.views.views()?;
    if let Some(view) = views.iter().find(|view| view.is_named(name)) {
        return Ok(view.clone());
    }
    let meant = nearest(name.as_str(), views.iter().map(|view| &view.name));
    Err(Error::not_found(format!("there is no view \"{name}\""))
        .hint("see desk channels views")
        .or_meant(meant))
}
