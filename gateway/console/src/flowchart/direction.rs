//! A chart's direction, and the node size and spacing that depend on it.

use super::geometry::{Point, point};

pub const NODE_SIZE: Point = Point { x: 144, y: 56 };

/// The direction in which ranks increase. Layout is always computed horizontally, and a vertical
/// chart is then transposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowDirection {
    Horizontal,
    /// For narrow containers. Ignores stored positions, which apply only to `Horizontal`.
    Vertical,
}

impl FlowDirection {
    /// Converts the displayed `size` to layout coordinates.
    pub fn to_layout_size(self, size: Point) -> Point {
        match self {
            Self::Horizontal => size,
            Self::Vertical => size.to_transposed(),
        }
    }

    pub fn get_node_size(self) -> Point {
        self.to_layout_size(NODE_SIZE)
    }

    /// Returns the offset between adjacent nodes in a row (`x`) and in a column (`y`).
    pub fn get_spacing(self) -> Point {
        match self {
            Self::Horizontal => point(200, 104),
            Self::Vertical => point(104, 168),
        }
    }

    pub fn get_column_gap(self) -> i32 {
        self.get_spacing().x - self.get_node_size().x
    }
}
