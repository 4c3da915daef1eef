//! Where everything goes.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Color;
use ratatui::widgets::Paragraph;

use super::app::App;
use super::canvas::Canvas;
use super::hints;
use super::links::Hyperlinks;
use super::panes::Focus;
use super::style::Brush;

const SIDEBAR_WIDTH: u16 = 26;
/// The least that a pane beside another may have.
const PANE_WIDTH: u16 = 38;
/// Below this, code needs the sidebar's room.
const REVIEW_WIDTH: u16 = 110;

pub fn draw(frame: &mut Frame<'_>, app: &mut App) {
    let focus = app.dialog.is_none().then_some(app.focus);
    let screen = frame.area();
    let members = app.mentionable();
    let links = Hyperlinks::default();
    let needs_room = screen.width < REVIEW_WIDTH && app.shows_code();
    let brush = Brush {
        snapshot: &app.snapshot,
        has_colour: app.has_colour,
        width: screen.width.into(),
        links: &links,
        is_offbeat: app.is_offbeat(),
    };
    let hints = hints::draw(brush, app);
    let [panes, bottom] =
        Layout::vertical([Fill(1), Length(hints.len().min(5) as u16)]).areas(screen);
    frame.render_widget(Paragraph::new(hints), bottom);

    let mut canvas = Canvas {
        frame,
        brush,
        focus,
        regions: Vec::new(),
    };
    let [left, middle, right] = columns(panes, app.focus, app.side.is_some(), needs_room);
    if !left.is_empty() {
        canvas.sidebar(left, &mut app.sidebar);
    }
    if !middle.is_empty() {
        canvas.main(middle, &mut app.main, &members);
    }
    let overview = app
        .main
        .channel()
        .and_then(|name| app.snapshot.channels.get(name));
    if let Some((side, overview)) = app
        .side
        .as_mut()
        .zip(overview)
        .filter(|_| !right.is_empty())
    {
        canvas.side(right, side, &overview.channel);
    }
    app.regions = canvas.regions;
    for x in [left.right().wrapping_sub(1), right.x] {
        let cell = frame.buffer_mut().cell_mut((x, 1));
        cell.filter(|cell| cell.symbol() == "│")
            .map(|cell| cell.set_symbol("┼"));
    }
    app.dialog
        .iter_mut()
        .for_each(|dialog| dialog.draw(frame, brush));
    links.write(frame.buffer_mut());
    if !app.has_colour {
        frame
            .buffer_mut()
            .content
            .iter_mut()
            .for_each(|cell| cell.fg = Color::Reset);
    }
}

/// The sidebar, the main pane and the side pane. Those without the focus give way when there is no room.
fn columns(area: Rect, focus: Focus, has_side: bool, needs_room: bool) -> [Rect; 3] {
    let panes = if has_side { 2 } else { 1 };
    let shown = match area.width {
        _ if needs_room && !has_side && !focus.is_in_sidebar() => [false, true, false],
        width if width >= SIDEBAR_WIDTH + panes * PANE_WIDTH => [true, true, has_side],
        width if focus.is_in_sidebar() => [true, width >= SIDEBAR_WIDTH + PANE_WIDTH, false],
        width if width >= 2 * PANE_WIDTH => [false, true, true],
        _ => [false, !focus.is_beside(), focus.is_beside()],
    };
    let sidebar = Length(SIDEBAR_WIDTH + (area.width.saturating_sub(110) / 5).min(8));
    let sizes = [if shown[1] { sidebar } else { Fill(1) }, Fill(6), Fill(5)];
    let sizes = sizes.into_iter().zip(shown);
    Layout::horizontal(sizes.map(|(size, is_shown)| if is_shown { size } else { Length(0) }))
        .areas(area)
}
