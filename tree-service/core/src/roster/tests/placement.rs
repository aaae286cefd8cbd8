use super::fixture::{RosterFixture, build_max_children_patch, build_max_depth_patch};
use crate::roster::{activity::ActivityKind, commands::BotPatch, state::Trigger};

fn add_bots(mut fixture: RosterFixture, names: &[&str]) -> RosterFixture {
    for name in names {
        fixture.add_bot(name);
    }
    fixture
}

fn list_triggers(fixture: &RosterFixture) -> Vec<Trigger> {
    fixture
        .get_roster()
        .list_reorgs()
        .map(|reorg| reorg.trigger)
        .collect()
}

#[test]
fn nothing_is_regrouped_while_the_level_has_capacity() {
    let fixture = add_bots(
        RosterFixture::new("Chief{Life, Kitchen Manager}"),
        &["Cooking", "Shopping"],
    );
    assert_eq!(
        fixture.format_tree(),
        "Chief{Life, Kitchen Manager, Cooking, Shopping}"
    );
    assert_eq!(list_triggers(&fixture), []);
}

#[test]
fn a_full_level_is_regrouped_by_domain_and_by_project() {
    let fixture = RosterFixture::new("Chief{Cooking, Shopping, Garden, Travel}")
        .with_settings(build_max_children_patch(4));
    let fixture = add_bots(
        fixture,
        &["FlyBot Dev", "FlyBot Test", "FlyBot Maint", "FlyBot Repo"],
    );
    assert_eq!(
        fixture.format_tree(),
        "Chief{Life Lead{Cooking, Shopping, Garden, Travel}, \
         FlyBot Lead{FlyBot Dev, FlyBot Test, FlyBot Maint, FlyBot Repo}}"
    );
    assert_eq!(list_triggers(&fixture), [Trigger::Placement; 2]);
    let lead = fixture
        .get_roster()
        .build_bot_view(fixture.get_bot("FlyBot Lead"));
    assert_eq!(lead.lead.unwrap().key, "project:flybot");
    assert!(
        lead.role.contains("FlyBot Dev, FlyBot Test"),
        "{}",
        lead.role
    );
}

#[test]
fn a_member_named_as_a_lead_becomes_the_groups_lead() {
    let fixture = RosterFixture::new("Chief{Kitchen Manager, Shopping, Budget}")
        .with_settings(build_max_children_patch(3));
    assert_eq!(
        add_bots(fixture, &["Cooking", "Translator"]).format_tree(),
        "Chief{Kitchen Manager{Shopping, Cooking}, Budget, Translator}"
    );
}

#[test]
fn an_existing_lead_is_preferred_to_a_new_one() {
    for (initial_tree, new_bot, expected) in [
        (
            "Chief{Life, Budget, Garden}",
            "Tester",
            "Chief{Life{Garden}, Budget, Tester}",
        ),
        (
            "Chief{Travel{X}, Budget, Garden}",
            "Tester",
            "Chief{Travel{X, Garden}, Budget, Tester}",
        ),
        (
            "Chief{Travel, Budget, Garden}",
            "Life",
            "Chief{Budget, Life{Travel, Garden}}",
        ),
        (
            "Chief{厨房负责人, 记账, 买菜}",
            "翻译",
            "Chief{厨房负责人{买菜}, 记账, 翻译}",
        ),
    ] {
        let fixture = add_bots(
            RosterFixture::new(initial_tree).with_settings(build_max_children_patch(3)),
            &[new_bot],
        );
        assert_eq!(fixture.format_tree(), expected);
    }
}

#[test]
fn a_manager_leads_only_if_its_role_is_to_direct() {
    for (role, expected) in [
        (
            "Cuts versions",
            "Chief{Poet, Dev Lead{Release Manager, Tester}}",
        ),
        ("Oversees the work", "Chief{Release Manager{Tester}, Poet}"),
        (
            "Supervises and delegates",
            "Chief{Release Manager{Tester}, Poet}",
        ),
    ] {
        let mut fixture = RosterFixture::new("Chief").with_settings(build_max_children_patch(2));
        fixture.add_bot_with_role("Release Manager", role);
        assert_eq!(
            add_bots(fixture, &["Tester", "Poet"]).format_tree(),
            expected
        );
    }
}

#[test]
fn groups_of_equal_breadth_rank_by_new_bot_then_existing_lead_then_size() {
    for (initial_tree, new_bot, lead) in [
        (
            "Chief{Tax, Budget, Payroll, Garden, Poet}",
            "Travel",
            "Life Lead",
        ),
        ("Chief{Tax, Budget, Payroll, Garden, Life}", "Poet", "Life"),
        (
            "Chief{Tax, Budget, Garden, Travel, Cooking}",
            "Poet",
            "Life Lead",
        ),
        (
            "Chief{Garden, Travel, Tax, Budget, Tester}",
            "Poet",
            "Finance Lead",
        ),
    ] {
        let fixture = add_bots(
            RosterFixture::new(initial_tree).with_settings(build_max_children_patch(5)),
            &[new_bot],
        );
        let bots = fixture.get_roster().bots().values();
        let leads: Vec<_> = bots
            .filter(|bot| bot.lead.is_some())
            .map(|bot| bot.get_name())
            .collect();
        assert_eq!(leads, [lead], "{initial_tree}");
    }
}

#[test]
fn a_new_bot_is_placed_under_the_lead_of_its_most_specific_group() {
    let fixture = RosterFixture::new("Chief{Dev Lead, FlyBot Lead}");
    let fixture = add_bots(fixture, &["FlyBot Test", "Debugger", "Poet"]);
    assert_eq!(
        fixture.format_tree(),
        "Chief{Dev Lead{Debugger}, FlyBot Lead{FlyBot Test}, Poet}"
    );
    assert!(fixture.get_bot("Dev Lead").lead.is_some());
}

#[test]
fn a_lead_inside_a_project_gets_only_bots_of_that_project() {
    let fixture = add_bots(
        RosterFixture::new("Chief{FlyBot Lead{Dev Lead}}"),
        &["FlyBot Test", "Debugger"],
    );
    assert_eq!(
        fixture.format_tree(),
        "Chief{FlyBot Lead{Dev Lead{FlyBot Test}}, Debugger}"
    );
}

#[test]
fn a_bot_is_placed_under_a_bot_with_the_same_role() {
    let fixture = add_bots(RosterFixture::new("Chief{A{Tester}}"), &["Tester Bot"]);
    assert_eq!(fixture.format_tree(), "Chief{A{Tester{Tester Bot}}}");
}

#[test]
fn a_full_lead_is_regrouped_by_a_narrower_group() {
    let fixture = RosterFixture::new("Chief{Dev Lead{Tester 1, Deploys, Android}}")
        .with_settings(build_max_children_patch(3));
    assert_eq!(
        add_bots(fixture, &["Tester 2", "Tester 3"]).format_tree(),
        "Chief{Dev Lead{Deploys, Android, Testing Lead{Tester 1, Tester 2, Tester 3}}}"
    );
}

#[test]
fn without_a_narrower_group_the_most_similar_members_of_a_full_lead_get_a_lead() {
    let mut fixture =
        RosterFixture::new("Chief{Life Lead}").with_settings(build_max_children_patch(2));
    fixture.add_bot_with_role("Yoga", "Stretches");
    fixture.add_bot_with_role("Travel", "Finds and compares what is good");
    fixture.add_bot_with_role("Shopping", "Compares what is good");
    assert_eq!(
        fixture.format_tree(),
        "Chief{Life Lead{Yoga, Shopping and Travel Lead{Travel, Shopping}}}"
    );
}

#[test]
fn bots_that_share_no_narrower_group_are_grouped_by_area() {
    let fixture = RosterFixture::new("Chief{Budget, Garden, Poet}")
        .with_settings(build_max_children_patch(3));
    assert_eq!(
        add_bots(fixture, &["X", "Tester"]).format_tree(),
        "Chief{Garden, X, Work Lead{Budget, Poet, Tester}}"
    );
}

#[test]
fn a_bot_that_matches_no_group_waits_and_is_never_placed_under_an_unrelated_bot() {
    let fixture =
        RosterFixture::new("Chief{Budget, Garden}").with_settings(build_max_children_patch(2));
    let mut fixture = add_bots(fixture, &["Wanderer"]);
    assert_eq!(fixture.format_tree(), "Chief{Budget, Garden}; ?Wanderer");
    fixture.add_bot("Cooking");
    assert_eq!(
        fixture.format_tree(),
        "Chief{Budget, Life Lead{Garden, Cooking}}; ?Wanderer"
    );
    fixture.remove_bot("Budget");
    assert_eq!(
        fixture.format_tree(),
        "Chief{Wanderer, Life Lead{Garden, Cooking}}"
    );
}

#[test]
fn regrouping_never_exceeds_max_depth() {
    let fixture = RosterFixture::new("Chief{Cooking, Garden}")
        .with_settings(build_max_children_patch(2))
        .with_settings(build_max_depth_patch(2));
    assert_eq!(
        add_bots(fixture, &["Travel"]).format_tree(),
        "Chief{Cooking, Garden}; ?Travel"
    );
}

#[test]
fn a_level_that_a_deletion_overfills_is_regrouped_in_the_same_commit() {
    let mut fixture = RosterFixture::new("Chief{A{Cooking, Tester, Garden}, Budget}")
        .with_settings(build_max_children_patch(3));
    fixture.remove_bot("A");
    assert_eq!(
        fixture.format_tree(),
        "Chief{Tester, Budget, Life Lead{Cooking, Garden}}"
    );
    assert_eq!(list_triggers(&fixture), [Trigger::Repair]);
}

#[test]
fn a_freed_slot_does_not_move_any_bot_up() {
    let fixture =
        RosterFixture::new("Chief{Cooking, Budget}").with_settings(build_max_children_patch(2));
    let mut fixture = add_bots(fixture, &["Garden"]);
    fixture.remove_bot("Budget");
    assert_eq!(fixture.format_tree(), "Chief{Life Lead{Cooking, Garden}}");
}

#[test]
fn a_registered_bot_replaces_a_generated_lead_with_the_same_name() {
    let fixture =
        RosterFixture::new("Chief{Cooking, Budget}").with_settings(build_max_children_patch(2));
    let fixture = add_bots(fixture, &["Garden"]);
    let generated_lead_id = fixture.get_bot("Life Lead").id.clone();
    let fixture = add_bots(fixture, &["life lead"]);
    assert!(
        fixture
            .format_tree()
            .starts_with("Chief{Budget, life lead{Cooking, Garden}}")
    );
    assert!(fixture.get_bot("life lead").lead.is_some());
    assert!(fixture.get_bot(generated_lead_id.as_str()).is_archived());
}

#[test]
fn a_thousand_bots_of_one_group_are_all_placed() {
    let mut fixture = RosterFixture::new("Chief");
    for number in 0..1000 {
        fixture.add_bot(&format!("Tester {number}"));
    }
    assert!(fixture.get_roster().index().waiting_bots.is_empty());
}

#[test]
fn a_granted_or_busy_generated_lead_is_renamed_instead_of_replaced() {
    let setups: [fn(&mut RosterFixture, &str); 3] = [
        RosterFixture::grant_bot,
        |fixture, lead| fixture.report_activity(lead, ActivityKind::Start(None)),
        |fixture, _| fixture.report_activity("Cooking", ActivityKind::Start(None)),
    ];
    for setup in setups {
        let mut fixture = RosterFixture::new("Chief{Cooking, Shopping, Grocery, Budget}");
        fixture.run_tidy();
        let generated_lead_id = fixture.get_bot("Life Lead").id.clone();
        setup(&mut fixture, generated_lead_id.as_str());
        fixture.add_bot("Life Lead");
        assert_eq!(fixture.get_bot("Life Lead 2").id, generated_lead_id);
        assert_eq!(
            fixture.get_bot("Cooking").get_parent(),
            Some(&generated_lead_id)
        );
        assert!(fixture.get_bot("Life Lead").get_root().is_some());
    }
}

#[test]
fn placement_of_a_waiting_bot_is_retried_when_its_role_changes() {
    let fixture =
        RosterFixture::new("Chief{Budget, Garden}").with_settings(build_max_children_patch(2));
    let mut fixture = add_bots(fixture, &["Wanderer"]);
    let patch = BotPatch {
        role: Some("Plans trips".into()),
        ..BotPatch::default()
    };
    fixture.update_profile("Wanderer", patch).unwrap();
    assert_eq!(
        fixture.format_tree(),
        "Chief{Budget, Life Lead{Garden, Wanderer}}"
    );
}

#[test]
fn clusters_form_around_rare_words_and_are_not_named_for_filler() {
    let mut fixture =
        RosterFixture::new("Chief{Dev Lead}").with_settings(build_max_children_patch(4));
    for (name, subject) in [
        ("Alpha", "GraphQL"),
        ("Beta", "WebGL"),
        ("Gamma", "GraphQL"),
        ("Delta", "WebGL"),
        ("Kappa", "NLP"),
        ("Sigma", "GraphQL"),
    ] {
        let role = format!("Engineer specializing in {subject} with {subject} tooling");
        fixture.add_bot_with_role(&format!("{name} Pro"), &role);
    }
    let tree = fixture.format_tree();
    let get_parent = |name| fixture.get_bot(name).get_parent();
    assert_eq!(get_parent("Alpha Pro"), get_parent("Gamma Pro"), "{tree}");
    assert_eq!(get_parent("Alpha Pro"), get_parent("Sigma Pro"), "{tree}");
    assert_ne!(get_parent("Alpha Pro"), get_parent("Beta Pro"), "{tree}");
    assert!(
        !tree.contains("Specializing") && !tree.contains("Pro Lead"),
        "{tree}"
    );
}

#[test]
fn a_director_leads_neither_an_inferred_domain_nor_an_executive() {
    let mut fixture = RosterFixture::new("Chief").with_settings(build_max_children_patch(3));
    fixture.add_bot_with_role("Audio Director", "Directs the music");
    fixture.add_bot_with_role("CEO", "Decides which game to make");
    assert_eq!(
        add_bots(fixture, &["Playlist", "Budget"]).format_tree(),
        "Chief{CEO, Budget, Life Lead{Audio Director, Playlist}}"
    );
}

#[test]
fn the_third_bot_of_a_project_gathers_the_others_from_their_domains() {
    let names = ["Zorb Tester", "Zorb Illustrator"];
    let fixture = add_bots(RosterFixture::new("Chief{Dev Lead, Design Lead}"), &names);
    assert_eq!(
        fixture.format_tree(),
        "Chief{Dev Lead{Zorb Tester}, Design Lead{Zorb Illustrator}}"
    );
    assert_eq!(
        add_bots(fixture, &["Zorb Poet"]).format_tree(),
        "Chief{Dev Lead{Zorb Lead{Zorb Tester, Zorb Illustrator, Zorb Poet}}, Design Lead}"
    );
}
