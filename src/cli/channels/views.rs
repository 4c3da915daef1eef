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
    verb: Option<ViewCommand>,
}

#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
enum ViewCommand {
    /// List the saved views
    #[command(alias = "ls")]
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
    #[command(aliases = ["rm", "delete"])]
    Remove {
        /// The view's name
        #[arg(value_parser = text::<Line>)]
        name: Line,
    },
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        match self.verb.unwrap_or(ViewCommand::List) {
            ViewCommand::List => {
                let views = cx.call(ListViews)?;
                let headings = ["VIEW", "TEXT", "AUTHOR", "MENTIONS ME", "HAS THREAD"];
                cx.out.list(&views, headings, cells)
            }
            ViewCommand::Save {
                name,
                text,
                author,
                mentions_me,
                has_thread,
            } => {
                let filter = ViewFilter {
                    text: text.map(|text| text.to_string()),
                    author: author.as_ref().map(Into::into),
                    mentions_me,
                    has_thread,
                };
                let view = cx.call(SaveView { name, filter })?;
                cx.out
                    .result(&view, format_args!("saved the view \"{}\"", view.name))
            }
            ViewCommand::Remove { name } => {
                let view = cx.call(RemoveView(name))?;
                cx.out
                    .result(&view, format_args!("removed the view \"{}\"", view.name))
            }
        }
    }
}

fn cells(view: &View) -> [String; 5] {
    let filter = &view.filter;
    [
        view.name.to_string(),
        cell(filter.text.as_ref()),
        cell(filter.author.as_ref()),
        cell(filter.mentions_me.then_some("yes")),
        cell(filter.has_thread.then_some("yes")),
    ]
}
