//! A bar chart of the main throughput results, as an SVG with light and dark color schemes.

use std::{cell::RefCell, fmt};

use super::table::format_count;
use crate::store::Store;

const WIDTH: usize = 720;
const LINE_HEIGHT: usize = 28;
const BAR_X: f64 = 170.0;
const MAX_BAR_WIDTH: f64 = 470.0;
const STYLE: &str = "text{font:14px system-ui,sans-serif;fill:#24302a}.title{font-weight:600}\
    rect{fill:#aab3ae}.copse{fill:#2f8558}\
    @media(prefers-color-scheme:dark){text{fill:#dde5e0}rect{fill:#5d6862}.copse{fill:#4fb37f}}";

#[derive(Default)]
pub struct Chart(RefCell<Vec<Bar>>);

struct Bar {
    panel: &'static str,
    name: String,
    class: &'static str,
    rate: f64,
}

impl Chart {
    pub fn add_copse_bar(&self, panel: &'static str, store: Store, rate: f64) {
        self.add_bar(panel, store.to_string(), "copse", rate);
    }

    pub fn add_other_bar(&self, panel: &'static str, name: &str, rate: f64) {
        self.add_bar(panel, name.into(), "other", rate);
    }

    fn add_bar(&self, panel: &'static str, name: String, class: &'static str, rate: f64) {
        self.0.borrow_mut().push(Bar {
            panel,
            name,
            class,
            rate,
        });
    }
}

impl fmt::Display for Chart {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let bars = self.0.borrow();
        let panels: Vec<_> = bars
            .chunk_by(|left, right| left.panel == right.panel)
            .collect();
        let height =
            (bars.len() + 2 * panels.len()) * LINE_HEIGHT - panels.len().min(1) * LINE_HEIGHT / 2;
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}">"#
        )?;
        writeln!(f, "<style>{STYLE}</style>")?;
        let mut baselines = (20..).step_by(LINE_HEIGHT);
        for panel in panels {
            let (y, title) = (baselines.next().unwrap_or_default(), panel[0].panel);
            writeln!(f, r#"<text class="title" y="{y}">{title}</text>"#)?;
            let max_rate = panel.iter().map(|bar| bar.rate).fold(0.0, f64::max);
            // `zip` consumes one extra item of `baselines`, which leaves an empty line after
            // `panel`.
            for (y, bar) in baselines.by_ref().zip(panel) {
                let Bar { name, class, .. } = bar;
                let (bar_y, width) = (y - 15, MAX_BAR_WIDTH * bar.rate / max_rate);
                let (label_x, rate) = (BAR_X + width + 8.0, format_count(bar.rate));
                writeln!(
                    f,
                    r#"<text y="{y}">{name}</text><rect class="{class}" x="{BAR_X}" y="{bar_y}" width="{width:.0}" height="20" rx="3"/><text x="{label_x:.0}" y="{y}">{rate}</text>"#
                )?;
            }
        }
        writeln!(f, "</svg>")
    }
}
