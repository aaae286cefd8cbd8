//! Decides which bots are queued for the model classifier, and applies its results.

use std::time::Duration;

use copse_core::Result;
use copse_proto::v1;
use sha2::{Digest, Sha256};

use crate::{
    roles::{Domain, RoleProfile, RoleText},
    roster::state::{
        Bot, BotId, ClassificationState, ClassificationTask, MAX_EXPIRIES_PER_COMMIT, Roster,
        RosterTransaction, Serial, TreePosition, WRITE_COST,
    },
};

/// The duration of a task's first claim. It doubles after each claim that expires without a result.
const INITIAL_CLAIM_DURATION: Duration = Duration::from_mins(1);
const MAX_BACKOFF_EXPONENT: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Classification {
    Domain(Domain),
    NoDomain,
    /// The model's response did not contain exactly one category.
    Unclear,
}

impl Roster {
    /// Returns whether `bot` needs the model classifier: it is placed by role, and the keyword
    /// rules, which take precedence, assign it no domain.
    fn needs_model(&self, bot: &Bot) -> bool {
        let get_rule_based_profile = || {
            RoleProfile::from_text(RoleText {
                model_domain: None,
                ..bot.get_role_text()
            })
        };
        matches!(
            bot.position,
            TreePosition::Child { .. } | TreePosition::Waiting
        ) && bot.lead.is_none()
            && self.get_role_profile(bot).domain() == bot.model_domain
            && (bot.model_domain.is_none() || get_rule_based_profile().domain().is_none())
    }
}

impl RosterTransaction<'_> {
    /// Claims the next open task for this replica, and returns the bot to classify.
    pub fn claim_classification(&mut self) -> Option<v1::Bot> {
        let id = self.get_next_unclassified_bot()?.clone();
        let mut task = self.classification_queue().by_bot[&id];
        let expires_at = self.cx.now()
            + INITIAL_CLAIM_DURATION * (1 << task.claim_count.min(MAX_BACKOFF_EXPONENT));
        task.claim_count += 1;
        task.state = ClassificationState::Claimed { until: expires_at };
        self.write_classification_task(&id, Some(task));
        Some(self.build_bot_view(self.expect_bot(&id)))
    }

    /// Stores `classification` for the bot. `claimed_bot` is the bot at the time of the claim; the
    /// result is discarded if its role has changed since.
    pub fn complete_classification(
        &mut self,
        claimed_bot: &v1::Bot,
        classification: Classification,
    ) -> Result<()> {
        let id = BotId::new(&claimed_bot.id);
        let role_hash =
            hash_role_fields([&claimed_bot.name, &claimed_bot.label, &claimed_bot.role]);
        let task = self.classification_queue().by_bot.get(&id).copied();
        let is_current = |task: &ClassificationTask| {
            task.role_hash == role_hash && self.settings().model_classify
        };
        let Some(mut task) = task.filter(is_current) else {
            return Ok(());
        };
        task.state = ClassificationState::Completed;
        self.write_classification_task(&id, Some(task));
        let domain = match classification {
            Classification::Domain(domain) => Some(domain),
            Classification::NoDomain => None,
            Classification::Unclear => return Ok(()),
        };
        self.update_bot(&id, |bot| bot.model_domain = domain);
        self.admit_waiting_bots()
    }

    pub(crate) fn expire_claims(&mut self) {
        let (claims, now) = (
            self.classification_queue().claimed_tasks.clone(),
            self.cx.now(),
        );
        let expired_claims = claims
            .iter()
            .take_while(|(expires_at, _)| *expires_at <= now);
        for (_, id) in expired_claims.take(MAX_EXPIRIES_PER_COMMIT) {
            let mut task = self.classification_queue().by_bot[id];
            task.state = ClassificationState::Open;
            self.write_classification_task(id, Some(task));
        }
    }

    /// Updates the classification tasks after a command that wrote the bots in `written_ids`.
    pub(crate) fn reconcile_classification_tasks<'a>(
        &mut self,
        previous_roster: &Roster,
        written_ids: impl Iterator<Item = &'a BotId>,
    ) {
        written_ids.for_each(|id| self.update_classification_task(id));
        if self.settings().model_classify && !previous_roster.settings().model_classify {
            self.update_classification_tasks_from(0);
        }
    }

    /// Updates the tasks of the bots whose serial is at least `start_serial`. Defers the bots
    /// beyond the work budget to the backlog.
    pub(crate) fn update_classification_tasks_from(&mut self, start_serial: Serial) {
        let mut next_serial = None;
        let spent_before = self.work.get_spent_units();
        for id in self.index().all_bots.clone().iter_from(start_serial) {
            if !self.settings().model_classify {
                break;
            }
            if self.work.is_exhausted_since(spent_before) {
                next_serial = Some(self.expect_bot(id).serial);
                break;
            }
            self.work.charge(WRITE_COST / 3);
            self.update_classification_task(id);
        }
        self.update_backlog(|backlog| backlog.classification_cursor = next_serial);
    }

    fn update_classification_task(&mut self, id: &BotId) {
        let Some(bot) = self.bots().get(id) else {
            return self.write_classification_task(id, None);
        };
        if !self.settings().model_classify {
            return;
        }
        let role_hash = hash_role_fields([bot.get_name(), &bot.profile.label, &bot.profile.role]);
        let existing_task = self
            .classification_queue()
            .by_bot
            .get(id)
            .filter(|task| task.role_hash == role_hash);
        match existing_task.map(|task| task.state) {
            Some(ClassificationState::Completed) => {}
            _ if !self.needs_model(bot) => self.write_classification_task(id, None),
            Some(_) => {}
            None => {
                let task = ClassificationTask {
                    role_hash,
                    claim_count: 0,
                    state: ClassificationState::Open,
                };
                self.write_classification_task(id, Some(task));
            }
        }
    }
}

/// Hashes `fields`: the name, label and role. Names and labels contain no newline, so the separator
/// is unambiguous.
fn hash_role_fields(fields: [&str; 3]) -> u64 {
    let digest = Sha256::digest(fields.join("\n"));
    u64::from_le_bytes(*digest.first_chunk().expect("a digest has 32 bytes"))
}
