use crate::Result;
use crate::cli::args::text;
use crate::cli::invocation::Invocation;
use crate::cli::output::cell;
use crate::ops::{ListViews, RemoveView, SaveView};
use crate::protocol::message::marks::{View, ViewFilter};
use crate::protocol::{Handle, Line};

/// List, save and remove the filters of read --view
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
enum Verb {
    /// List the saved views
    List,
    /// Save a view, replacing any view with the same name
    Save {
        /// The view's name
        #[arg(value_parser = text::<Line>)]
        name: Line,

        /// Only messages with this text, whatever its case
        #[arg(long, value_parser = text::<Line>)]
        text: Option<Line>,

        /// Only by this author
        #[arg(long, value_name = "MEMBER")]
        author: Option<Handle>,

        /// Only messages that mention the reader
        #[arg(long)]
        mentions_me: bool,

        /// Only messages that have replies
        #[arg(long)]
        has_thread: bool,
    },
    /// Remove a view
    Remove {
        /// The view's name
        #[arg(value_parser = text::<Line>)]
        name: Line,
    },
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let (view, done) = match self.verb.unwrap_or(Verb::List) {
            Verb::Save {
                name,
                text,
                author,
                mentions_me,
                has_thread,
            } => {
                let text = text.map(|text| text.to_string());
                let author = author.as_ref().map(Into::into);
                let filter = ViewFilter {
                    text,
                    author,
                    mentions_me,
                    has_thread,
                };
                (cx.call(SaveView { name, filter })?, "saved")
            }
            Verb::Remove { name } => (cx.call(RemoveView(name))?, "removed"),
            Verb::List => {
                let headings = ["VIEW", "TEXT", "AUTHOR", "MENTIONS ME", "HAS THREAD"];
                return cx.out.list(
                    &cx.call(ListViews)?,
                    headings,
                    |View { name, filter, .. }| {
                        let [mentions, thread] = [filter.mentions_me, filter.has_thread]
                            .map(|on| cell(on.then_some("yes")));
                        [
                            name.to_string(),
                            cell(filter.text.as_ref()),
                            cell(filter.author.as_ref()),
                            mentions,
                            thread,
                        ]
                    },
                );
            }
        };
        cx.out
            .result(&view, format_args!("{done} the view \"{}\"", view.name))
    }
}
