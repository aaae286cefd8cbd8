//! The fixed categories of roles: domains, and the areas that contain them.

use std::hash::Hash;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Domain {
    #[serde(rename = "Business")]
    Business,
    #[serde(rename = "Design")]
    Design,
    #[serde(rename = "Dev")]
    Dev,
    #[serde(rename = "Finance")]
    Finance,
    #[serde(rename = "Learning")]
    Learning,
    #[serde(rename = "Life")]
    Life,
    #[serde(rename = "Research")]
    Research,
    #[serde(rename = "Writing")]
    Writing,
}

impl Domain {
    pub const ALL: [Self; 8] = [
        Self::Business,
        Self::Design,
        Self::Dev,
        Self::Finance,
        Self::Learning,
        Self::Life,
        Self::Research,
        Self::Writing,
    ];

    /// Returns the domain whose label equals `id`, ignoring case.
    pub fn from_id(id: &str) -> Option<Self> {
        let has_label = |domain: &Self| domain.get_label().eq_ignore_ascii_case(id);
        Self::ALL.into_iter().find(has_label)
    }

    pub(crate) fn get_label(self) -> &'static str {
        match self {
            Self::Business => "Business",
            Self::Design => "Design",
            Self::Dev => "Dev",
            Self::Finance => "Finance",
            Self::Learning => "Learning",
            Self::Life => "Life",
            Self::Research => "Research",
            Self::Writing => "Writing",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Area {
    /// The area of bots that have no known domain.
    #[serde(rename = "General")]
    General,
    #[serde(rename = "Personal")]
    Personal,
    #[serde(rename = "Work")]
    Work,
}

impl Area {
    pub fn from_domain(domain: Option<Domain>) -> Self {
        match domain {
            None => Self::General,
            Some(Domain::Life | Domain::Learning) => Self::Personal,
            Some(_) => Self::Work,
        }
    }

    pub(super) fn get_label(self) -> &'static str {
        match self {
            Self::General => "General",
            Self::Personal => "Personal",
            Self::Work => "Work",
        }
    }
}
