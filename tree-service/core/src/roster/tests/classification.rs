use std::time::Duration;

use copse_proto::v1;

use super::fixture::{RosterFixture, build_rename_patch};
use crate::{
    roles::Domain,
    roster::commands::{Classification, SettingsPatch},
};

const MINUTE: Duration = Duration::from_mins(1);
const LIFE_CLASSIFICATION: Classification = Classification::Domain(Domain::Life);

impl RosterFixture {
    pub fn set_model_classify(&mut self, is_enabled: bool) {
        let patch = SettingsPatch {
            model_classify: Some(is_enabled),
            ..SettingsPatch::default()
        };
        self.update_settings(patch).unwrap();
    }

    pub fn claim_classification(&mut self) -> Option<v1::Bot> {
        self.run_transaction(|transaction| Ok(transaction.claim_classification()))
            .unwrap()
    }

    pub fn complete_classification(
        &mut self,
        claimed_bot: &v1::Bot,
        classification: Classification,
    ) {
        self.run_transaction(|transaction| {
            transaction.complete_classification(claimed_bot, classification)
        })
        .unwrap();
    }

    fn get_domain(&self, bot: &str) -> Option<Domain> {
        self.get_roster()
            .get_role_profile(self.get_bot(bot))
            .domain()
    }
}

#[test]
fn only_a_role_that_the_rules_cannot_classify_is_queued_and_only_once() {
    let mut fixture = RosterFixture::new("Zork{Tester, Xyzzy}; !Plugh");
    assert_eq!(fixture.claim_classification(), None);
    fixture.set_model_classify(true);
    let claimed_bot = fixture.claim_classification().unwrap();
    assert_eq!(
        (claimed_bot.name.as_str(), fixture.claim_classification()),
        ("Xyzzy", None)
    );
    fixture.complete_classification(&claimed_bot, LIFE_CLASSIFICATION);
    assert_eq!(fixture.get_domain("Xyzzy"), Some(Domain::Life));

    fixture.move_bot("", "Xyzzy", "Tester").unwrap();
    fixture.set_model_classify(false);
    fixture.set_model_classify(true);
    fixture.0.advance_clock(60 * MINUTE);
    assert_eq!(fixture.claim_classification(), None);

    fixture
        .update_profile("Xyzzy", build_rename_patch("Bug Tester"))
        .unwrap();
    assert_eq!(
        (fixture.get_domain("Xyzzy"), fixture.claim_classification()),
        (Some(Domain::Dev), None)
    );
}

#[test]
fn an_unclear_or_stale_result_never_replaces_a_valid_one() {
    let mut fixture = RosterFixture::new("Chief{Xyzzy}");
    fixture.set_model_classify(true);
    let first_claim = fixture.claim_classification().unwrap();
    fixture.complete_classification(&first_claim, LIFE_CLASSIFICATION);
    fixture
        .update_profile("Xyzzy", build_rename_patch("Plugh"))
        .unwrap();
    let second_claim = fixture.claim_classification().unwrap();
    fixture.complete_classification(&first_claim, Classification::NoDomain);
    fixture.complete_classification(&second_claim, Classification::Unclear);
    fixture.0.advance_clock(60 * MINUTE);
    assert_eq!(
        (fixture.get_domain("Plugh"), fixture.claim_classification()),
        (Some(Domain::Life), None)
    );
}

#[test]
fn a_task_without_a_result_is_retried_with_exponential_backoff() {
    let mut fixture = RosterFixture::new("Chief{Xyzzy}");
    fixture.set_model_classify(true);
    for backoff_minutes in [1, 2, 4] {
        assert!(fixture.claim_classification().is_some());
        fixture
            .0
            .advance_clock(backoff_minutes * MINUTE - Duration::from_millis(1));
        assert_eq!(fixture.claim_classification(), None);
        fixture.0.advance_clock(Duration::from_millis(1));
    }
    let claimed_bot = fixture.claim_classification().unwrap();
    fixture.remove_bot("Xyzzy");
    fixture.complete_classification(&claimed_bot, LIFE_CLASSIFICATION);
    assert_eq!(fixture.get_roster().get_next_claim_expiry(), None);
}
