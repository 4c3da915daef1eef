//! The parts of the screen that can have the keyboard focus.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Focus {
    /// The field that narrows the sidebar.
    Filter,
    Sidebar,
    Main,
    /// The main pane's composer or search field.
    MainInput,
    Side,
    /// The composer of a thread.
    SideInput,
}

impl Focus {
    pub fn is_in_sidebar(self) -> bool {
        matches!(self, Self::Sidebar | Self::Filter)
    }

    pub fn is_in_side_pane(self) -> bool {
        matches!(self, Self::Side | Self::SideInput)
    }

    pub fn is_text_field(self) -> bool {
        matches!(self, Self::Filter | Self::MainInput | Self::SideInput)
    }

    /// Returns the side pane's input from within the side pane, and otherwise the main pane's.
    pub fn input(self) -> Self {
        if self.is_in_side_pane() {
            Self::SideInput
        } else {
            Self::MainInput
        }
    }
}
