//! What the operator has typed and not sent.

use crate::Result;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::store::DraftTarget;

pub struct LoadDraft(pub DraftTarget);

impl Operation for LoadDraft {
    type Reply = String;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.home.draft(&self.0)
    }
}

pub struct SaveDraft {
    pub to: DraftTarget,
    pub text: String,
}

impl Operation for SaveDraft {
    type Reply = ();

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.home.save_draft(&self.to, &self.text)
    }
}
