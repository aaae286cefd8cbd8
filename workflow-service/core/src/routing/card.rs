//! Validation of a card, and its conversion to a task.

use copse_core::{Error, Identity, Result, limit, text};
use copse_proto::v1::{Card, SavedCard, Task};

use crate::graph::MAX_PARAMS;

const MAX_TITLE_LENGTH: usize = 500;
const MAX_NOTE_LENGTH: usize = 100_000;
const MAX_CRITERION_LENGTH: usize = 2_000;
const MAX_LABEL_LENGTH: usize = 200;
const MAX_ENTRIES: usize = 100;

pub fn check_card(card: Option<Card>) -> Result<Card> {
    let card = card.ok_or_else(|| Error::invalid_field("card", "is missing"))?;
    text::validate_id("card.id", &card.id)?;
    for (field, value, max_length) in [
        ("card.title", &card.title, MAX_TITLE_LENGTH),
        ("card.note", &card.note, MAX_NOTE_LENGTH),
        ("card.status", &card.status, MAX_LABEL_LENGTH),
        ("card.assignee", &card.assignee, MAX_LABEL_LENGTH),
        ("card.workflow_id", &card.workflow_id, MAX_LABEL_LENGTH),
        ("card.workflow", &card.workflow, MAX_LABEL_LENGTH),
    ] {
        text::check_length(field, value, max_length)?;
    }
    check_list("card.criteria", &card.criteria, MAX_CRITERION_LENGTH)?;
    limit::check_entry_count("card.params", card.params.len(), MAX_PARAMS)?;
    for (name, value) in &card.params {
        text::check_length("card.params", name, MAX_LABEL_LENGTH)?;
        text::check_length("card.params", value, MAX_NOTE_LENGTH)?;
    }
    check_list("card.tags", &card.tags, MAX_LABEL_LENGTH)?;
    Ok(card)
}

fn check_list(field: &str, entries: &[String], max_entry_length: usize) -> Result<()> {
    limit::check_entry_count(field, entries.len(), MAX_ENTRIES)?;
    for (index, entry) in entries.iter().enumerate() {
        text::check_length(&format!("{field}[{index}]"), entry, max_entry_length)?;
    }
    Ok(())
}

pub fn is_open(card: &Card) -> bool {
    let status = card.status.trim();
    status.is_empty() || status.eq_ignore_ascii_case("open")
}

pub fn build_task(card: &Card) -> Result<Task> {
    let mut brief = card.note.trim().to_owned();
    if !card.criteria.is_empty() {
        brief.push_str("\n\nCriteria:");
    }
    for criterion in &card.criteria {
        brief.extend(["\n- ", criterion.trim()]);
    }
    if card.title.trim().is_empty() && brief.is_empty() {
        let message = "is open, so it needs a title, a note or criteria";
        return Err(Error::invalid_field("card", message));
    }
    Ok(Task {
        id: card.id.clone(),
        title: card.title.clone(),
        brief: brief.trim_start().into(),
        params: card.params.clone(),
    })
}

/// Returns `saved_card` without its routing state.
pub fn clear_route(saved_card: SavedCard) -> SavedCard {
    SavedCard {
        card: saved_card.card,
        seen_at: saved_card.seen_at,
        ..SavedCard::default()
    }
}

/// Returns the bot that `saved_card` is assigned to, or an empty identity if there is none.
pub fn get_claimant(saved_card: &SavedCard) -> Identity {
    Identity::new(&saved_card.bot_id, &saved_card.bot_incarnation)
}
