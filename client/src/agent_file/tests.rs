use super::*;

fn parse_bot(front_matter: &str) -> TeamBot {
    let text = format!("---\n{front_matter}\n---\n\nYou review.\n\n---\nBe brief.\n");
    parse_agent_file(&text, "default").unwrap().unwrap().bot
}

#[test]
fn a_description_is_read_in_every_style() {
    for (value, expected) in [
        ("Reviews code: C# and PR #12", "Reviews code: C# and PR #12"),
        (r#""Reviews \"code\"""#, r#"Reviews "code""#),
        (r#""Reviews "code" well""#, r#"Reviews "code" well"#),
        (r#""Clean code" reviews"#, r#""Clean code" reviews"#),
        ("'Reviews the team''s code'", "Reviews the team's code"),
        (">-\n  Reviews\n  code", "Reviews code"),
        (
            "|\nReviews code\nNote: all of it",
            "Reviews code Note: all of it",
        ),
        ("\n  Reviews\n  code: all", "Reviews code: all"),
        ("[beta] Reviews *code*", "[beta] Reviews *code*"),
    ] {
        let bot = parse_bot(&format!(
            "name: a # comment\ndescription: {value}\nmodel: \"opus\""
        ));
        assert_eq!(
            (&*bot.name, bot.role(), bot.model()),
            ("a", expected, "opus")
        );
        assert_eq!(bot.prompt(), "You review.\n\n---\nBe brief.");
    }
}

#[test]
fn examples_move_to_the_prompt_and_their_lines_are_not_keys() {
    let description = "Use it for reviews. Examples:\n\n<example>\nContext: A change\n\
                       user: \"Check it\"\nmodel: User\n</example>";
    for value in [description.to_owned(), description.replace('\n', r"\n")] {
        let bot = parse_bot(&format!(
            "description: {value}\n\nmodel: haiku\ntools:\n- Read"
        ));
        assert_eq!(
            (&*bot.name, bot.role(), bot.model()),
            ("default", "Use it for reviews.", "haiku")
        );
        assert!(bot.prompt().starts_with("You review.") && bot.prompt().ends_with(description));
    }
}

#[test]
fn a_long_description_is_cut_in_the_role_and_complete_in_the_prompt() {
    for (description, expected_suffix) in [
        ("Reviews each change. ".repeat(100), "change."),
        ("审查".repeat(900), "审查"),
    ] {
        let bot = parse_bot(&format!("description: {description}"));
        assert!((900..=MAX_ROLE_CHARS).contains(&bot.role().chars().count()));
        assert!(bot.role().ends_with(expected_suffix));
        assert!(bot.prompt().ends_with(description.trim()));
    }
}

#[test]
fn only_a_file_with_a_name_or_description_is_a_definition() {
    for text in [
        "# Agents\n---\nname: a\n---\n",
        "---\ntitle: Guide\n---\n",
        "",
    ] {
        assert!(parse_agent_file(text, "a").unwrap().is_none());
    }
    assert!(parse_agent_file("---\nname: a\n", "a").is_err());
    let text = "\r\n---\r\nname: a\r\nmodel: inherit\r\ncolor: red\r\n--- ";
    let definition = parse_agent_file(text, "b").unwrap().unwrap();
    assert_eq!((&*definition.bot.name, definition.bot.model()), ("a", ""));
    assert_eq!(definition.ignored_keys, ["color"]);
}
