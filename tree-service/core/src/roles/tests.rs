//! Tests of role profiles. Roles are written as "Name: description".

use copse_core::case_fold::fold_case;
use fastrand::Rng;

use super::{
    domain::Domain,
    equivalence::is_same_role,
    group::GroupKey,
    profile::RoleProfile,
    rarity::{RarityIndex, RoleVector},
    text::RoleText,
};

fn parse_role_text(role: &str) -> RoleText<'_> {
    let (name, role) = role.split_once(": ").unwrap_or((role, ""));
    RoleText {
        name,
        role,
        ..RoleText::default()
    }
}

fn build_profile(role: &str) -> RoleProfile {
    RoleProfile::from_text(parse_role_text(role))
}

fn format_keys(role: &str) -> String {
    let keys: Vec<_> = build_profile(role)
        .keys()
        .iter()
        .map(GroupKey::to_string)
        .collect();
    keys.join(" ")
}

/// Returns the role pairs in one `section` of `pairs.txt`.
fn read_pairs(section: &str) -> Vec<(&'static str, &'static str)> {
    let (_, rest) = include_str!("pairs.txt").split_once(section).unwrap();
    let lines = rest.lines().take_while(|line| !line.starts_with('['));
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| line.split_once(" | ").unwrap()).collect()
}

fn find_misclassified_pairs(section: &str, expected: bool) -> Vec<(&str, &str)> {
    let mut pairs = read_pairs(section);
    assert!(pairs.len() > 10);
    pairs.retain(|(a, b)| {
        let (a, b) = (build_profile(a), build_profile(b));
        is_same_role(&a, &b) != expected || is_same_role(&b, &a) != expected
    });
    pairs
}

#[test]
fn paraphrased_roles_are_equivalent() {
    assert_eq!(find_misclassified_pairs("[same]", true), []);
}

#[test]
fn similar_but_distinct_roles_are_not_equivalent() {
    assert_eq!(find_misclassified_pairs("[different]", false), []);
}

#[test]
fn roles_with_different_labels_or_prompts_are_not_equivalent() {
    let create_profile = |name, label, prompt| {
        RoleProfile::from_text(RoleText {
            label,
            prompt,
            ..parse_role_text(name)
        })
    };
    let (a, b) = ("Tutor: Sets exercises", "Tutor Bot: Sets exercises");
    assert!(is_same_role(
        &create_profile(a, "Maths", "Be kind"),
        &create_profile(b, "maths", "")
    ));
    assert!(!is_same_role(
        &create_profile(a, "Maths", ""),
        &create_profile(b, "Physics", "")
    ));
    assert!(!is_same_role(
        &create_profile(a, "", "Be kind"),
        &create_profile(b, "", "Be strict")
    ));
    assert!(!is_same_role(
        &create_profile("Tutor", "", "Teach piano"),
        &build_profile(b)
    ));
}

#[test]
fn equivalence_is_symmetric_and_implies_a_shared_bucket() {
    const NAMES: [&str; 6] = ["Tester", "QA", "Test Bot", "Dev", "Helper", "测试"];
    const WORDS: [&str; 9] = [
        "tests", "code", "runs", "bugs", "the", "to", "api", "2", "fixes",
    ];
    let mut different_name_count = 0;
    for seed in 0..3_000 {
        let mut rng = Rng::with_seed(seed);
        let words: Vec<_> = WORDS.into_iter().filter(|_| rng.u8(..4) > 0).collect();
        let [a, b] = [(); 2].map(|()| {
            let sampled_words: Vec<_> = words.iter().copied().filter(|_| rng.u8(..8) > 0).collect();
            format!(
                "{}: {}",
                rng.choice(NAMES).unwrap(),
                sampled_words.join(" ")
            )
        });
        let (x, y) = (build_profile(&a), build_profile(&b));
        assert!(is_same_role(&x, &x), "seed {seed}: {a}");
        assert_eq!(is_same_role(&x, &y), is_same_role(&y, &x), "seed {seed}");
        if is_same_role(&x, &y) {
            let has_shared_bucket = x
                .get_buckets()
                .any(|bucket| y.get_buckets().any(|other| bucket == other));
            assert!(has_shared_bucket, "seed {seed}: {a} | {b}");
            different_name_count +=
                usize::from(parse_role_text(&a).name != parse_role_text(&b).name);
        }
    }
    assert!(different_name_count > 50, "{different_name_count}");
}

#[test]
fn keys_are_ordered_from_project_to_area() {
    let flybot_keys = "project:flybot domain:dev word:testing word:flybot word:test area:work";
    assert_eq!(format_keys("FlyBot Test"), flybot_keys);
    assert_eq!(format_keys("ＦＬＹＢＯＴ　test bot"), flybot_keys);
    assert_eq!(
        format_keys("Cooking"),
        "domain:life word:food word:cooking area:personal"
    );
    assert_eq!(format_keys("Worker 2"), "area:general");
    assert_eq!(format_keys("Wrangler"), "word:wrangler area:general");
    assert_eq!(
        format_keys("飞鸟项目测试助手"),
        "project:飞鸟 domain:dev word:testing word:飞鸟 word:测试 area:work"
    );
}

#[test]
fn a_stem_matches_whole_words_only() {
    for (word, domain) in [
        ("Repos", Some(Domain::Dev)),
        ("Report", None),
        ("Reporter", Some(Domain::Writing)),
        ("Homework", Some(Domain::Learning)),
        ("Coding", Some(Domain::Dev)),
        ("Groceries", Some(Domain::Life)),
        ("Movies", Some(Domain::Life)),
        ("Translations", Some(Domain::Writing)),
        ("Billing", Some(Domain::Finance)),
        ("Caring", None),
        ("Serving", None),
    ] {
        assert_eq!(build_profile(word).domain(), domain, "{word}");
    }
    for domain in Domain::ALL {
        assert_eq!(build_profile(domain.get_label()).domain(), Some(domain));
    }
}

#[test]
fn the_name_has_the_most_weight_and_the_model_domain_is_a_fallback() {
    let tools = ["git_commit".into(), "deploy".into(), "sql".into()];
    let get_domain = |role, prompt, tools, model_domain| {
        let text = RoleText {
            prompt,
            tools,
            model_domain,
            ..parse_role_text(role)
        };
        RoleProfile::from_text(text).domain().unwrap()
    };
    let (design_domain, finance_prompt) =
        (Some(Domain::Design), "Watch tax, bills, loans and stocks");
    assert_eq!(
        get_domain("Cook: Keeps a budget", "", &[], None),
        Domain::Life
    );
    assert_eq!(
        get_domain("Cook", finance_prompt, &tools, design_domain),
        Domain::Life
    );
    assert_eq!(
        get_domain("Ada", finance_prompt, &[], design_domain),
        Domain::Finance
    );
    assert_eq!(get_domain("Ada", "", &tools, design_domain), Domain::Dev);
    assert_eq!(get_domain("Ada", "", &[], design_domain), Domain::Design);
}

#[test]
fn a_lead_name_is_detected_by_the_position_of_its_lead_word() {
    for name in [
        "Kitchen Manager",
        "Head of Sales",
        "测试负责人",
        "Dev Lead 2",
    ] {
        assert!(build_profile(name).has_lead_name(), "{name}");
    }
    for name in ["Lead Generation", "Head Office", "Headline", "Tester"] {
        assert!(!build_profile(name).has_lead_name(), "{name}");
    }
}

#[test]
fn a_job_title_does_not_match_its_domains_name() {
    let design_domain = GroupKey::Domain(Domain::Design);
    assert!(build_profile("Design Team Lead").is_named_for(&design_domain));
    assert!(!build_profile("Designer").is_named_for(&design_domain));
}

#[test]
fn a_rare_shared_word_makes_roles_more_similar_than_a_common_one() {
    let roles = [
        "Ada: zebra yak",
        "Bo: zebra",
        "Cy: yak",
        "Di: yak",
        "Ed: yak",
        "Flo: emu",
    ]
    .map(build_profile);
    let mut rarity = RarityIndex::default();
    roles.iter().for_each(|role| rarity.add_role(role));
    let vector = RoleVector::new(&roles[0], &rarity);
    let similarities = [5, 2, 1, 0].map(|index| vector.get_similarity(&roles[index]));
    assert!(similarities.is_sorted_by(|a, b| a < b), "{similarities:?}");
    assert!(similarities[0] == 0.0 && (similarities[3] - 1.0).abs() < 1e-5);

    roles.iter().for_each(|role| rarity.remove_role(role));
    assert_eq!(rarity, RarityIndex::default());
}

#[test]
fn name_folding_ignores_case_width_and_extra_whitespace() {
    for variant in [
        "fly bot",
        "ＦＬＹ　ＢＯＴ",
        " Fly  Bot",
        "Fly\u{a0}B\u{200b}ot",
    ] {
        assert_eq!(fold_case(variant), fold_case("Fly Bot"), "{variant:?}");
    }
    assert_ne!(fold_case("FlyBot"), fold_case("Fly Bot"));
}
