//! Derives a bot's role profile from the text that describes it. Pure and deterministic.
//!
//! ```text
//!   name, label, role,  ─▶ words ─▶ RoleProfile ─┬─▶ keys            group membership
//!   prompt, tools       (vocabulary)             ├─▶ is_same_role    duplicate detection
//!                                                └─▶ features        search and clustering, by rarity
//! ```

mod domain;
mod equivalence;
mod features;
mod group;
mod identity;
mod naming;
mod profile;
mod rarity;
mod search;
mod stem;
#[cfg(test)]
mod tests;
mod text;
mod tokenizer;
mod vocabulary;

pub use self::domain::Domain;
pub(crate) use self::{
    domain::Area,
    equivalence::{Bucket, is_same_role},
    group::GroupKey,
    naming::rank_topics,
    profile::RoleProfile,
    rarity::{RarityIndex, RoleVector},
    search::{Query, Relevance, TermFilter},
    text::RoleText,
};
