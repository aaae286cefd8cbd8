//! The part of a step's text that tells a tree bot about its turn and its delegations.

use super::turns::MAX_TURNS;
use crate::engine::{
    state::records::{Delegation, DelegationResult, Turns},
    steps::prompt::append_quoted,
};

const DELEGATION_INSTRUCTIONS: &str = "\
To give a part of the task to a direct child, call `delegate_task`, or run `copse delegate BOT \
TASK`. That returns at once. Then end your turn, and do not wait: when all your delegations have \
ended, you get another turn with their results and their files. The reply to a turn that \
delegates nothing is your result.";

pub(crate) fn append_turn_text(text: &mut String, turns: &Turns) {
    if !turns.previous_reply.is_empty() {
        text.push_str("\nYour reply to your previous turn:\n");
        append_quoted(text, &turns.previous_reply);
    }
    append_results(text, turns);
    if !turns.pending.is_empty() {
        text.push_str(
            "\nAn earlier attempt at this turn made these delegations. They stand, so do not \
             repeat them:\n",
        );
        for delegation in &turns.pending {
            text.extend(["- ", &describe_delegation(delegation), "\n"]);
        }
    }
    let turn = turns.ended_count + 1;
    let instructions = match turn {
        MAX_TURNS => "You cannot delegate any more, so give your result now.",
        _ => DELEGATION_INSTRUCTIONS,
    };
    text.push_str(&format!(
        "\nThis is turn {turn} of at most {MAX_TURNS}. {instructions}\n"
    ));
}

/// Appends the result or failure of each delegation in `turns.reported`.
pub(super) fn append_results(text: &mut String, turns: &Turns) {
    for (delegation, result) in &turns.reported {
        let (label, body) = match result {
            DelegationResult::Completed(result) => ("Result from", result),
            DelegationResult::Failed(cause) => ("Failure of", cause),
        };
        text.extend(["\n", label, " ", &describe_delegation(delegation), ":\n"]);
        append_quoted(text, body);
    }
}

fn describe_delegation(delegation: &Delegation) -> String {
    format!("{:?}, for {:?}", delegation.bot_name, delegation.summary)
}
