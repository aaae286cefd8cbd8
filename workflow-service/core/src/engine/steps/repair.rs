//! The repair attempt: a step whose reply is unusable is dispatched once more, and fails if the
//! second reply is unusable too.

use std::sync::Arc;

use copse_proto::v1::{self, AttemptEnd, FailureCode};

use super::prompt::append_quoted;
use crate::{
    engine::{Cx, Engine, state::records::Repair},
    ids::StepId,
    reply::{Defect, Outputs, format_feedback},
};

impl Repair {
    /// Appends the repair request to a step's text. It quotes the reply, because a host's command
    /// keeps no state between attempts.
    pub(super) fn append_request(&self, text: &mut String) {
        text.extend([
            "\nYou have already answered this step, but your reply cannot be used: ",
            &self.reason,
            ".\n",
        ]);
        if self.reply.text.trim().is_empty() && self.reply.outputs.is_empty() {
            return text.push_str("Check what is already done before you repeat any work.\n");
        }
        text.push_str("Your reply was:\n");
        append_quoted(text, &self.reply.text);
        for (name, value) in &self.reply.outputs {
            append_quoted(text, &format!("{name}: {value}"));
        }
        text.push_str(
            "\nDo not redo the work. Only state your result again, in full and in the format \
             below, with no text before the first marker. If a line of it was taken for a \
             quotation, put that value between lines of backticks.\n",
        );
    }

    /// Adds to `outputs` each entry of `self.outputs` that is missing. Returns `self.reply` merged
    /// with `reply`, because `self.reply` usually has the reasons that a loop uses as feedback.
    pub(super) fn merge_reply(
        &self,
        reply: &v1::StepReply,
        outputs: &mut Outputs,
    ) -> v1::StepReply {
        for (name, value) in &self.outputs {
            outputs.entry(name.clone()).or_insert_with(|| value.clone());
        }
        v1::StepReply {
            text: self.join_feedback(reply),
            ..v1::StepReply::default()
        }
    }

    fn join_feedback(&self, reply: &v1::StepReply) -> String {
        let (earlier_feedback, later_feedback) =
            (format_feedback(&self.reply), format_feedback(reply));
        if earlier_feedback.is_empty() || earlier_feedback == later_feedback {
            return later_feedback;
        }
        format!(
            "{earlier_feedback}\n\n(Asked again, because {}:)\n\n{later_feedback}",
            self.reason
        )
    }
}

impl Engine {
    /// Ends the attempt that returned the unusable `reply`, and offers `step` again.
    pub(super) fn request_repair(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        reply: &v1::StepReply,
        defect: &Defect,
        outputs: Outputs,
    ) {
        let reason = format!("{defect}; the step is asked again");
        self.record_attempt(cx, step, AttemptEnd::Failed, &reason, Some(reply));
        let repair = Arc::new(Repair {
            reply: self.add_submitted_outputs(step, reply).into_owned(),
            reason: defect.to_string(),
            outputs,
        });
        self.update_node(cx, step, |node| node.iteration.repair = Some(repair));
        self.reschedule_step(cx, step);
    }

    /// Fails the step, because the `reply` to its repair attempt is unusable too.
    pub(super) fn fail_repair(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        reply: &v1::StepReply,
        defect: &Defect,
        repair: &Repair,
    ) {
        let code = match defect {
            Defect::MissingVerdict(_) => FailureCode::MissingVerdict,
            Defect::InvalidOutput(_) => FailureCode::InvalidOutput,
            Defect::Empty(_) => FailureCode::StepFailed,
            _ => FailureCode::AmbiguousReply,
        };
        let reason = defect.to_string();
        self.record_attempt(cx, step, AttemptEnd::Failed, &reason, Some(reply));
        let feedback = format!("{}\n\n({reason})", repair.join_feedback(reply));
        self.fail_step(cx, step, code, reason, feedback.trim_start());
    }

    /// Removes and returns the `Repair` of `step`, so that its next attempt is not a repair
    /// attempt.
    pub(crate) fn take_repair(&mut self, cx: &mut Cx, step: &StepId) -> Option<Arc<Repair>> {
        let repair = self.get_iteration_state(step).repair.clone()?;
        self.update_node(cx, step, |node| node.iteration.repair = None);
        Some(repair)
    }
}
