//! Moves the selection and scrolls, whether a pane holds a list, a feed or a page of text.

use super::App;
use crate::ops::Spot;
use crate::tui::focus::Focus;
use crate::tui::panes::{MainPane, SidePane};
use crate::tui::picker::AnyPicker;
use crate::tui::scroll::Scroll;

/// The height that is assumed for the main pane while it is not on the screen.
const FALLBACK_PANE_HEIGHT: u16 = 12;

/// So many lines stay in view from one page to the next.
const PAGE_OVERLAP: u16 = 2;

impl App {
    fn list_at(&mut self, part: Focus) -> Option<&mut dyn AnyPicker> {
        match part {
            Focus::Sidebar | Focus::Filter => Some(&mut self.sidebar.list),
            Focus::Main | Focus::MainInput => self.main.list_mut(),
            Focus::Side => match &mut self.side {
                Some(SidePane::Members(list)) => Some(list),
                _ => None,
            },
            Focus::SideInput => None,
        }
    }

    pub(super) fn scroll_at(&mut self, part: Focus) -> Option<&mut Scroll> {
        if self.list_at(part).is_some() {
            return self.list_at(part).map(AnyPicker::scroll);
        }
        if part.is_in_side_pane()
            && let Some(SidePane::Thread(feed)) = &mut self.side
        {
            return Some(&mut feed.scroll);
        }
        match &mut self.main {
            MainPane::Channel(feed) => Some(&mut feed.scroll),
            MainPane::Agent(pane) => Some(&mut pane.scroll),
            MainPane::Board(board) => Some(&mut board.open_task.as_mut()?.scroll),
            _ => None,
        }
    }

    pub(super) fn selected_index(&mut self) -> Option<usize> {
        match self.list_at(self.focus) {
            Some(list) => Some(list.index()),
            None => self.focused_feed()?.selected_index(),
        }
    }

    /// Selecting an item of the sidebar also shows it in the main pane.
    pub(super) fn select(&mut self, index: usize) {
        if let Some(list) = self.list_at(self.focus) {
            list.select(index);
        } else if let Some(feed) = self.focused_feed() {
            feed.select(index);
        }

        if self.focus == Focus::Sidebar
            && let Some(destination) = self.sidebar.list.selected()
        {
            self.preview(destination.clone());
        }
    }

    /// Moves down, or up if `by` is negative. Below a feed's last message comes its composer.
    pub(super) fn step(&mut self, by: isize) {
        if let Some(list) = self.list_at(self.focus) {
            let index = list.index().saturating_add_signed(by);
            self.select(index);
        } else if let Some(feed) = self.focused_feed() {
            let is_within_feed = feed.step(by);
            if !is_within_feed {
                let composer = if self.focus == Focus::Side {
                    Focus::SideInput
                } else {
                    Focus::MainInput
                };
                self.move_focus(composer);
            }
        } else if let Some(scroll) = self.scroll_at(self.focus) {
            scroll.lines_up -= by;
        }
    }

    pub(super) fn scroll_pages(&mut self, pages_up: isize) {
        // The main pane's tallest region is its scrolling area. The other panes are about as tall.
        let main_regions = self
            .regions
            .iter()
            .filter(|region| region.focus == Focus::Main);
        let height = main_regions
            .map(|region| region.area.height)
            .max()
            .unwrap_or(FALLBACK_PANE_HEIGHT);
        let page_lines = height.saturating_sub(PAGE_OVERLAP).max(1) as isize;
        if let Some(scroll) = self.scroll_at(self.focus) {
            scroll.lines_up += pages_up * page_lines;
        }
    }

    pub(super) fn go_to_top(&mut self) {
        if self.list_at(self.focus).is_some() {
            self.select(0);
        } else if self.focused_feed().is_some() {
            self.jump_in_feed(&Spot::Start);
        } else if let Some(scroll) = self.scroll_at(self.focus) {
            *scroll = Scroll::at_top();
        }
    }

    pub(super) fn go_to_bottom(&mut self) {
        if self.list_at(self.focus).is_some() {
            // An index past the end selects the last item.
            self.select(usize::MAX);
        } else if self.focused_feed().is_some() {
            self.jump_in_feed(&Spot::End);
        } else if let Some(scroll) = self.scroll_at(self.focus) {
            *scroll = Scroll::at_end();
        }
    }

    pub(super) fn jump_in_feed(&mut self, spot: &Spot) {
        if let Some(feed) = self.focused_feed()
            && let Err(error) = feed.jump_to(spot)
        {
            self.show_error(&error);
        }
    }
}
