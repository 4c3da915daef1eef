//! Divides the screen among the panes, and draws one frame.

use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Color;
use ratatui::widgets::Paragraph;

use super::app::App;
use super::canvas::{Canvas, HEADING_HEIGHT};
use super::hints;
use super::links::Hyperlinks;
use super::render::RenderContext;

const MIN_SIDEBAR_WIDTH: u16 = 26;
const MAX_SIDEBAR_GROWTH: u16 = 8;

/// The sidebar grows by one column for this many that the screen has beyond [`WIDE_SCREEN`].
const COLUMNS_PER_SIDEBAR_GROWTH: u16 = 5;

/// The main pane and the side pane share their room in this ratio.
const MAIN_PANE_SHARE: u16 = 6;
const SIDE_PANE_SHARE: u16 = 5;

/// The least width of a pane that is beside another.
const MIN_PANE_WIDTH: u16 = 38;

/// On a narrower screen, a diff or a terminal's screen takes the sidebar's room. On a wider screen,
/// the sidebar grows.
const WIDE_SCREEN: u16 = 110;

const MAX_HINT_LINES: usize = 5;

pub fn draw(frame: &mut Frame<'_>, app: &mut App) {
    let screen = frame.area();
    let links = Hyperlinks::default();
    let cx = RenderContext {
        snapshot: &app.snapshot,
        has_colour: app.has_colour,
        width: screen.width.into(),
        links: &links,
        is_animation_shifted: app.is_animation_shifted(),
    };

    let hints = hints::render(cx, app);
    let hint_height = hints.len().min(MAX_HINT_LINES) as u16;
    let [panes_area, hint_area] = Layout::vertical([Fill(1), Length(hint_height)]).areas(screen);
    frame.render_widget(Paragraph::new(hints), hint_area);

    let [sidebar_area, main_area, side_area] =
        VisiblePanes::choose(app, screen.width).split(panes_area);
    let mut canvas = Canvas {
        frame,
        cx,
        focus: app.dialog.is_none().then_some(app.focus),
        regions: Vec::new(),
    };
    if !sidebar_area.is_empty() {
        app.sidebar.draw(&mut canvas, sidebar_area);
    }
    if !main_area.is_empty() {
        app.main.draw(&mut canvas, main_area);
    }
    if !side_area.is_empty()
        && let Some(side) = &mut app.side
        && let Some(channel) = app.main.channel()
        && let Some(overview) = app.snapshot.channels.get(channel)
    {
        side.draw(&mut canvas, side_area, &overview.channel);
    }
    app.regions = canvas.regions;

    // A hidden sidebar ends at column 0. The subtraction then wraps to a column that is off the
    // screen, where nothing is drawn.
    join_borders(frame.buffer_mut(), sidebar_area.right().wrapping_sub(1));
    join_borders(frame.buffer_mut(), side_area.x);
    if let Some(dialog) = &mut app.dialog {
        dialog.draw(frame, cx);
    }

    links.apply(frame.buffer_mut());
    if !app.has_colour {
        for cell in &mut frame.buffer_mut().content {
            cell.fg = Color::Reset;
        }
    }
}

/// Draws a cross if a vertical border in this column meets the rule below the headings.
fn join_borders(buffer: &mut Buffer, column: u16) {
    let rule_row = HEADING_HEIGHT - 1;
    if let Some(cell) = buffer.cell_mut((column, rule_row))
        && cell.symbol() == "│"
    {
        cell.set_symbol("┼");
    }
}

struct VisiblePanes {
    sidebar: bool,
    main: bool,
    side: bool,
}

impl VisiblePanes {
    /// The panes without the focus give way when there is no room for all.
    fn choose(app: &App, width: u16) -> Self {
        let has_side = app.side.is_some();
        let is_in_sidebar = app.focus.is_in_sidebar();
        let pane_count = if has_side { 2 } else { 1 };
        let needs_whole_width = width < WIDE_SCREEN && app.shows_full_width_text();
        let fits_all = width >= MIN_SIDEBAR_WIDTH + pane_count * MIN_PANE_WIDTH;

        if needs_whole_width && !has_side && !is_in_sidebar {
            Self {
                sidebar: false,
                main: true,
                side: false,
            }
        } else if fits_all {
            Self {
                sidebar: true,
                main: true,
                side: has_side,
            }
        } else if is_in_sidebar {
            Self {
                sidebar: true,
                main: width >= MIN_SIDEBAR_WIDTH + MIN_PANE_WIDTH,
                side: false,
            }
        } else if width >= 2 * MIN_PANE_WIDTH {
            // A side pane must be open, or else everything would have fitted in this width.
            Self {
                sidebar: false,
                main: true,
                side: true,
            }
        } else {
            Self {
                sidebar: false,
                main: !app.focus.is_in_side_pane(),
                side: app.focus.is_in_side_pane(),
            }
        }
    }

    /// Returns the areas of the sidebar, the main pane and the side pane. A hidden one is empty.
    fn split(&self, area: Rect) -> [Rect; 3] {
        let hidden = Length(0);
        let growth = (area.width.saturating_sub(WIDE_SCREEN) / COLUMNS_PER_SIDEBAR_GROWTH)
            .min(MAX_SIDEBAR_GROWTH);
        let sidebar = if !self.sidebar {
            hidden
        } else if self.main {
            Length(MIN_SIDEBAR_WIDTH + growth)
        } else {
            Fill(1)
        };
        let main = if self.main {
            Fill(MAIN_PANE_SHARE)
        } else {
            hidden
        };
        let side = if self.side {
            Fill(SIDE_PANE_SHARE)
        } else {
            hidden
        };
        Layout::horizontal([sidebar, main, side]).areas(area)
    }
}
