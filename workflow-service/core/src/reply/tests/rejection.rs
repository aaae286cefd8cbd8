use super::*;

#[test]
fn a_negative_verdict_is_a_rejection_and_a_failure_verdict() {
    for value in [
        "reject",
        "Rejected — tests are red",
        "**FAIL**",
        "CHANGES_REQUESTED",
        "Not approved.\nSee line 7.",
        "❌ Rejected because tests are red",
        "Tests are red.\n\n**Verdict:** reject",
        "```json\n{\"verdict\": \"reject\", \"score\": 2}\n```",
        "不通过，测试失败。",
        "The change is rejected.",
        "I reject this",
        "This should not be merged.",
        "unsafe",
        "3 tests failed",
        "3 of 41 tests failed\n- dark_mode",
        "Deployment failed: permission denied.",
        "I could not release it.",
    ] {
        assert!(
            is_rejection(value) && is_failure_verdict(value),
            "{value:?}"
        );
    }
}

#[test]
fn a_bare_negative_answer_is_only_a_rejection() {
    for value in [
        "no", "No.", "false", "否", "not yet", "don't", "Wait.", "hold off",
    ] {
        assert!(
            is_rejection(value) && !is_failure_verdict(value),
            "{value:?}"
        );
    }
}

#[test]
fn prose_is_not_a_rejection() {
    for value in [
        "",
        "approve",
        "No issues found.",
        "Failure modes are listed below",
        "Fail-safe defaults",
        "Failed: 0, passed: 41",
        "Blocked: none",
        "0 tests failed",
        "No tests failed.",
        "Tests failed: 0",
        "3 tests failed, and are now fixed.",
        "Why the launch failed",
        "Failed builds fell by half this week",
        "# Deployment failed\n\nWhat to do next.",
        "Unsafe\n\nA chapter on raw pointers.",
        "Wait\n\nThe leaves are slow to fall",
        "I reject the night\nand all its stars",
        "I could not find any problems.",
        "Don't forget the milk",
        "red",
    ] {
        assert!(!is_rejection(value), "{value:?}");
    }
}
