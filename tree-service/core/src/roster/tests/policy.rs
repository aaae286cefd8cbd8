use copse_proto::v1::{
    SendKind, SendReason,
    SendReason::*,
    Verdict,
    Verdict::{Abstain, Allow, Deny},
};

use super::fixture::{RosterFixture, build_auto_root_patch};
use crate::roster::{
    commands::SettingsPatch,
    policy::{Principal, SendDecision, SendRequest},
};

impl RosterFixture {
    pub fn check_send(&self, sender: &str, target: &str, kind: SendKind) -> SendDecision {
        self.get_roster().check_send(SendRequest {
            sender: Principal::parse(sender),
            target: Principal::parse(target),
            kind,
        })
    }

    #[track_caller]
    fn assert_sends(&self, kind: SendKind, cases: &[(&str, &str, Verdict, SendReason)]) {
        for &(sender, target, verdict, reason) in cases {
            let decision = self.check_send(sender, target, kind);
            let actual = (decision.verdict, decision.reason);
            assert_eq!(actual, (verdict, reason), "{sender} to {target}");
            assert_eq!(decision.explanation.is_empty(), verdict != Deny);
        }
    }
}

fn build_fixture() -> RosterFixture {
    let mut fixture = RosterFixture::new("Chief{A{B}, C}; Lab{D}; ?Late{E}; ?Lone; !Solo; !Shared");
    for bot in ["B", "C", "D", "Shared"] {
        fixture.grant_bot(bot);
    }
    fixture.grant_lease("r1", 1, &["coder", "tester"]);
    fixture
}

#[test]
fn each_policy_row_returns_its_verdict_and_reason() {
    let cases = [
        ("Ghost", "Chief", Deny, UnknownBot),
        ("Chief", "a", Deny, UnknownBot),
        ("@friend", "Ghost", Deny, UnknownBot),
        ("Chief", "run:r1:planner", Deny, UnknownBot),
        ("Chief", "run:r1", Deny, UnknownBot),
        ("Chief", "run:r1:coder", Allow, RunBot),
        ("Lab", "run:r1:coder", Allow, RunBot),
        ("A", "run:r1:coder", Deny, RunBot),
        ("owner", "run:r1:coder", Deny, RunBot),
        ("run:r1:coder", "Chief", Deny, RunBot),
        ("run:r1:coder", "run:r1:tester", Deny, RunBot),
        ("run:r1:coder", "@friend", Deny, RunBot),
        ("@friend", "Chief", Deny, NotGranted),
        ("@friend", "E", Deny, NotGranted),
        ("@friend", "B", Abstain, RemoteOrOwner),
        ("@friend", "Solo", Abstain, RemoteOrOwner),
        ("A", "@friend", Abstain, RemoteOrOwner),
        ("owner", "B", Abstain, RemoteOrOwner),
        ("B", "owner", Abstain, RemoteOrOwner),
        ("Chief", "A", Allow, ParentAndChild),
        ("B", "A", Allow, ParentAndChild),
        ("Late", "E", Allow, ParentAndChild),
        ("Chief", "B", Deny, NotAdjacent),
        ("B", "C", Deny, NotAdjacent),
        ("A", "A", Deny, NotAdjacent),
        ("Solo", "Solo", Deny, NotAdjacent),
        ("Solo", "Shared", Abstain, NeitherIsMember),
        ("Solo", "Lone", Abstain, NeitherIsMember),
        ("B", "D", Abstain, BothGranted),
        ("Shared", "B", Abstain, BothGranted),
        ("Solo", "Chief", Allow, OutsiderToRoot),
        ("Lone", "Lab", Allow, OutsiderToRoot),
        ("Solo", "A", Deny, CrossesTree),
        ("Solo", "Late", Deny, CrossesTree),
        ("Late", "Chief", Deny, CrossesTree),
        ("Chief", "Solo", Deny, CrossesTree),
        ("Chief", "Lab", Deny, CrossesTree),
        ("A", "D", Deny, CrossesTree),
    ];
    build_fixture().assert_sends(SendKind::Message, &cases);
    build_fixture().assert_sends(SendKind::Unspecified, &cases);
}

#[test]
fn the_policy_abstains_on_a_host_notice_unless_an_earlier_row_denies_it() {
    let cases = [
        ("B", "Chief", Abstain, HostNotice),
        ("A", "Chief", Abstain, HostNotice),
        ("Ghost", "Chief", Deny, UnknownBot),
        ("run:r1:coder", "Chief", Deny, RunBot),
        ("@friend", "Chief", Deny, NotGranted),
    ];
    build_fixture().assert_sends(SendKind::Stopped, &cases);
    build_fixture().assert_sends(SendKind::Report, &cases);
}

#[test]
fn the_main_may_message_run_bots_even_when_it_is_not_a_root() {
    let mut fixture = RosterFixture::new("Chief{A}").with_settings(build_auto_root_patch(false));
    fixture.set_main("A");
    fixture.grant_lease("r1", 1, &["coder"]);
    fixture.assert_sends(SendKind::Message, &[("A", "run:r1:coder", Allow, RunBot)]);
}

#[test]
fn only_parent_and_child_bypass_social_checks_and_only_when_set() {
    let is_social_bypassed = |fixture: &RosterFixture, sender| {
        fixture
            .check_send(sender, "Chief", SendKind::Message)
            .bypass_social
    };
    let fixture = RosterFixture::new("Chief{A}; !Solo");
    assert!(!is_social_bypassed(&fixture, "A"));
    let fixture = fixture.with_settings(SettingsPatch {
        bypass_social: Some(true),
        ..SettingsPatch::default()
    });
    assert!(is_social_bypassed(&fixture, "A"));
    assert!(!is_social_bypassed(&fixture, "Solo"));
}
