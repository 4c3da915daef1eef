//! A markdown table whose rows have goals.

use std::fmt::Display;
use std::process::ExitCode;

#[derive(Default)]
pub struct Report {
    missed: bool,
}

impl Report {
    pub fn table(&self, headings: &[&str]) {
        println!(
            "\n| {} | Goal | Met |\n|{}",
            headings.join(" | "),
            "---|".repeat(headings.len() + 2)
        );
    }

    pub fn row(&mut self, cells: impl Display, goal: impl Display, is_met: bool) {
        println!(
            "| {cells} | {goal} | {} |",
            if is_met { "yes" } else { "**no**" }
        );
        self.missed |= !is_met;
    }

    pub fn at_most(&mut self, name: &str, value: f64, goal: f64, unit: &str) {
        self.row(
            format!("{name} | {value:.2} {unit}"),
            format!("{goal} {unit}"),
            value <= goal,
        );
    }

    pub fn verdict(self) -> ExitCode {
        if self.missed {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        }
    }
}
