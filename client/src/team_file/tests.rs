use copse_proto::v1::{Bot, ErrorReason};

use super::*;
use crate::BotForest;

fn parse_file(text: &str) -> Result<TeamFile, FileDiagnostics> {
    TeamFile::parse("team.yaml".into(), text)
}

#[test]
fn a_file_lists_parents_first_and_distinguishes_omitted_from_empty_fields() {
    let text =
        "name: Chief\nchildren:\n- name: 007\n  role: ''\n  children: [{name: B}]\n- name: C";
    let bots = parse_file(text).unwrap().bots;
    let pairs: Vec<_> = bots.iter().map(|bot| (&*bot.name, &*bot.parent)).collect();
    assert_eq!(
        pairs,
        [
            ("Chief", ""),
            ("007", "Chief"),
            ("B", "007"),
            ("C", "Chief")
        ]
    );
    assert_eq!(
        (bots[0].role.as_deref(), bots[1].role.as_deref()),
        (None, Some(""))
    );
}

#[test]
fn errors_have_their_lines() {
    let error = parse_file("name: Chief\nchildren:\n- name: A\n  rolle: x\n- B").unwrap_err();
    let lines: Vec<_> = error.format_lines().collect();
    assert_eq!(
        lines[0],
        r#"team.yaml:4:3: children[0].rolle: unknown field (did you mean "role"?)"#
    );
    assert!(lines[1].starts_with("team.yaml:5:3: children[1]: is \"B\", and must be a map"));
    assert!(
        parse_file("")
            .unwrap_err()
            .to_string()
            .contains("a team needs")
    );

    let file = parse_file("name: Chief\nchildren:\n- name: A\n  role: x").unwrap();
    let violations = vec![Violation::new("bots[1].role", "is too long")];
    let status = Error::from_violations(ErrorReason::InvalidRequest, violations).into();
    assert_eq!(
        file.convert_apply_error(status).to_string(),
        "team.yaml:4:3: children[0].role: is too long"
    );
}

#[test]
fn an_export_of_any_text_and_the_greatest_depth_parses_to_the_same_bots() {
    const FRAGMENTS: [&str; 20] = [
        "null",
        "~",
        " ",
        "\n",
        "\n\n",
        "\t",
        "\r",
        ": ",
        " #",
        "- ",
        "---",
        "'",
        "\"",
        "\\",
        "周报",
        "\u{1b}",
        "\u{2028}",
        "\u{feff}",
        "\u{ffff}",
        "a sentence that is long enough to be folded ",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let mut generate_text = || -> String {
            (0..rng.usize(1..9))
                .map(|_| FRAGMENTS[rng.usize(..FRAGMENTS.len())])
                .collect()
        };
        let bots: Vec<_> = (1..=64)
            .map(|depth: u32| Bot {
                id: depth.to_string(),
                parent_id: (depth - 1).to_string(),
                name: generate_text(),
                prompt: generate_text(),
                ..Bot::default()
            })
            .collect();
        let forest = BotForest::new(&bots, None);
        for text in [
            export::to_yaml(&forest, &bots[0]),
            export::to_json(&forest, &bots[0]),
        ] {
            let parsed_bots = parse_file(&text).unwrap().bots;
            assert_eq!(parsed_bots.len(), bots.len());
            for (parsed_bot, bot) in parsed_bots.iter().zip(&bots) {
                assert_eq!(parsed_bot.name, bot.name);
                assert_eq!(parsed_bot.prompt.as_ref(), Some(&bot.prompt));
            }
        }
    }
}
