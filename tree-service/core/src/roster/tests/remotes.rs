use copse_core::Result;
use copse_proto::v1::{BotPlace, ErrorReason, SendKind, Verdict};

use super::{
    activity::FULL_PAGE,
    fixture::{RosterFixture, assert_error, build_max_children_patch},
};
use crate::roster::{
    caller::Caller,
    state::{BotId, Remote},
};

impl RosterFixture {
    pub fn link_remote(&mut self, caller: &str, handle: &str, role: &str) -> Result<BotId> {
        let remote = Remote {
            handle: handle.into(),
            name: "Far".into(),
            role: role.into(),
        };
        self.run_transaction(|transaction| {
            transaction.link_remote(&Caller::Bot(caller.into()), None, &remote)
        })
    }

    pub fn unlink_remote(&mut self, parent: &str, handle: &str) -> Result<BotId> {
        self.run_transaction(|transaction| {
            transaction.unlink_remote(&Caller::Owner, Some(parent), handle)
        })
    }
}

#[test]
fn a_link_appears_in_lists_and_prompts_but_grants_no_send_permission() {
    let mut fixture = RosterFixture::new("Chief{A}");
    fixture.link_remote("Chief", "@far", "Guesses").unwrap();
    fixture.link_remote("Chief", "@far", "Translates").unwrap();
    let (_, page) = fixture
        .get_roster()
        .list_children(&Caller::Owner, None, FULL_PAGE)
        .unwrap();
    let child_entries: Vec<_> = page
        .bots
        .iter()
        .map(|bot| (&*bot.id, bot.place()))
        .collect();
    assert_eq!(
        child_entries,
        [("A", BotPlace::Child), ("@far", BotPlace::Remote)]
    );
    assert!(
        fixture
            .render_prompt("Chief")
            .contains(r#"- "Far" (remote, id "@far"): "Translates""#)
    );
    let get_verdict = |sender, target| {
        fixture
            .check_send(sender, target, SendKind::Message)
            .verdict
    };
    assert_eq!(get_verdict("Chief", "@far"), Verdict::Abstain);
    assert_eq!(get_verdict("@far", "Chief"), Verdict::Deny);
}

#[test]
fn a_link_occupies_a_slot_until_it_is_removed() {
    let mut fixture = RosterFixture::new("Chief").with_settings(build_max_children_patch(1));
    fixture.link_remote("Chief", "@far", "Translates").unwrap();
    let second_link_result = fixture.link_remote("Chief", "@other", "Reads");
    assert_error(second_link_result, ErrorReason::LevelFull, "limit reached");
    fixture.add_bot("Wanderer");
    assert_eq!(fixture.format_tree(), "Chief; ?Wanderer");
    fixture.unlink_remote("Chief", "@far").unwrap();
    assert_eq!(fixture.format_tree(), "Chief{Wanderer}");
    let retry_result = fixture.unlink_remote("Chief", "@far");
    assert_error(retry_result, ErrorReason::BotNotFound, "not linked");
}

#[test]
fn only_a_member_may_link() {
    let outcome = RosterFixture::new("Chief; !Solo").link_remote("Solo", "@far", "Translates");
    assert_error(outcome, ErrorReason::NotAMember, "not in a tree");
}
