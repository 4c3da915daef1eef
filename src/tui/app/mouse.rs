//! Handles clicks and the wheel.

use ratatui::crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::App;
use crate::tui::canvas::Region;
use crate::tui::focus::Focus;

const LINES_PER_NOTCH: isize = 3;

impl App {
    pub(super) fn handle_mouse(&mut self, event: MouseEvent) {
        let position = Position::new(event.column, event.row);
        match event.kind {
            MouseEventKind::ScrollUp => self.turn_wheel(position, 1),
            MouseEventKind::ScrollDown => self.turn_wheel(position, -1),
            MouseEventKind::Down(MouseButton::Left) => self.click(position),
            _ => {}
        }
    }

    fn region_at(&self, position: Position) -> Option<Region> {
        self.regions
            .iter()
            .rfind(|region| region.area.contains(position))
            .copied()
    }

    /// Over a part that cannot scroll, the wheel acts as a click.
    fn turn_wheel(&mut self, position: Position, notches_up: isize) {
        if let Some(dialog) = &mut self.dialog {
            dialog.step(-notches_up);
        } else if let Some(region) = self.region_at(position) {
            match self.scroll_at(region.focus) {
                Some(scroll) => scroll.lines_up += notches_up * LINES_PER_NOTCH,
                None => self.click_region(region),
            }
        }
    }

    fn click(&mut self, position: Position) {
        if let Some(dialog) = &mut self.dialog {
            if let Some(next) = dialog.click(position) {
                self.close_dialog(next);
            }
        } else if let Some(region) = self.region_at(position) {
            self.click_region(region);
        }
    }

    /// The first click on an item selects it, and the second opens it. The sidebar needs only one.
    fn click_region(&mut self, region: Region) {
        let had_focus = self.focus == region.focus;
        self.focus = region.focus;
        let Some(index) = region.item else {
            return;
        };

        if region.focus == Focus::Sidebar {
            if let Some(destination) = self.sidebar.list.items.get(index) {
                self.enter(destination.clone());
            }
        } else if had_focus && self.selected_index() == Some(index) {
            self.open_selected();
        } else {
            self.select(index);
        }
    }
}
