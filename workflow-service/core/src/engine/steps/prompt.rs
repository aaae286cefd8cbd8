//! Builds the step text that is sent to a bot or an approver.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    ops::Range,
};

use crate::{
    engine::{Engine, delegation::turn_text::append_turn_text, state::records::Task},
    graph::{Graph, InputSource, Node, TaskPart},
    ids::{NodeId, RunId, StepId},
    node_kind::NodeKind,
    reply,
};

/// The minimum size of a shared substring. A shorter substring stays inline, so that a small step
/// writes no additional row.
const MIN_SHARED_BYTES: usize = 4 << 10;

const OUTPUT_INSTRUCTIONS: &str = "
Later steps see only your outputs. End your reply with each of these markers, once, on a line of \
its own, with its whole value below it. A value runs to the next marker or the end, so add no \
remark after it. If a value contains a marker, a code fence or a tag, put all of it between two \
lines of backticks, at least three and more than any run of backticks in it: exactly what is \
between those lines is the value.
";

impl Task {
    /// Returns `part` of the task. If only one of `title` and `brief` is non-empty, returns that
    /// field for every `part`.
    pub(crate) fn get_part(&self, part: TaskPart) -> Cow<'_, str> {
        let brief = self.brief.as_deref().unwrap_or_default();
        match (self.title.as_str(), brief, part) {
            (sole_text, "", _) | ("", sole_text, _) => sole_text.into(),
            (title, _, TaskPart::Title) => title.into(),
            (_, brief, TaskPart::Brief) => brief.into(),
            (title, brief, TaskPart::Full) => format!("{title}\n\n{brief}").into(),
        }
    }
}

type Inputs = BTreeMap<String, String>;

/// A step's text, and the byte ranges of its variable parts.
#[derive(Default)]
pub(super) struct StepText {
    pub text: String,
    /// The byte ranges in `text` of the substrings to deduplicate, in order. Each has at least
    /// `MIN_SHARED_BYTES`.
    pub long_passages: Vec<Range<usize>>,
    /// Each input's name, and the byte range of its value in `text`.
    pub inputs: Vec<(String, Range<usize>)>,
}

impl StepText {
    /// Calls `append_fn` on `text`, and returns the appended byte range. Adds the range to
    /// `long_passages` if it has at least `MIN_SHARED_BYTES`.
    fn append_passage(&mut self, append_fn: impl FnOnce(&mut String)) -> Range<usize> {
        let start = self.text.len();
        append_fn(&mut self.text);
        let range = start..self.text.len();
        if range.len() >= MIN_SHARED_BYTES {
            self.long_passages.push(range.clone());
        }
        range
    }

    /// Appends `label` and `value` on a new line, and returns the range of `value`.
    fn append_value(&mut self, label: [&str; 2], value: &str) -> Range<usize> {
        self.text.extend(["\n", label[0], label[1], ": "]);
        let range = self.append_passage(|text| text.push_str(value));
        self.text.push('\n');
        range
    }
}

impl Engine {
    pub(super) fn collect_inputs(&self, run: &RunId, graph: &Graph, node: &Node) -> Inputs {
        let values = node.inputs.iter().filter_map(|input| {
            let value = self.resolve_input(run, graph, node, input)?;
            Some((input.name.clone(), value.into_owned()))
        });
        values.collect()
    }

    pub(super) fn build_step_text(
        &self,
        step: &StepId,
        graph: &Graph,
        node: &Node,
        inputs: &Inputs,
    ) -> StepText {
        let (spec, workflow) = (graph.get_spec(node), &graph.definition.name);
        let mut text = String::with_capacity(256);
        let prefix = match node.kind {
            NodeKind::Approval { .. } => "Your answer is needed at the step \"",
            NodeKind::Command => "A command runs as the step \"",
            NodeKind::AgentStep | NodeKind::Wait | NodeKind::Workflow | NodeKind::ForEach => {
                "You are the step \""
            }
        };
        if graph.is_delegation() {
            text.push_str("This task is delegated to you.\n");
        } else {
            text.extend([
                prefix,
                &spec.name,
                "\" of the workflow \"",
                workflow,
                "\".\n",
            ]);
        }
        if node.kind.is_approval() && !spec.prompt.is_empty() {
            text.extend(["\n", &spec.prompt, "\n"]);
        }

        let mut step_text = StepText {
            text,
            ..StepText::default()
        };
        let mut sources = node.inputs.iter().map(|input| &input.source);
        if !sources.any(|source| matches!(source, InputSource::Task(TaskPart::Full))) {
            let task = self.runs()[&step.run].task.get_part(TaskPart::Full);
            step_text.append_value(["Task", ""], &task);
        }
        for input in &node.inputs {
            if let Some(value) = inputs.get(&input.name) {
                let range = step_text.append_value(["Input ", &input.name], value);
                step_text.inputs.push((input.name.clone(), range));
            }
        }
        self.append_unmet_loops(&mut step_text.text, &step.run, graph, node);
        self.append_ancestor_feedback(&mut step_text, &step.run);
        self.append_previous_pass(&mut step_text, step);
        if let Some(turns) = self.get_turns(step) {
            append_turn_text(&mut step_text.text, turns);
        }
        if let Some(repair) = &self.get_iteration_state(step).repair
            && node.kind.has_bot()
        {
            step_text.append_passage(|text| repair.append_request(text));
        }
        match node.kind {
            NodeKind::Approval { .. } => {
                append_approval_output_instructions(&mut step_text.text, graph, node)
            }
            NodeKind::Command => _ = step_text.append_value(["Command", ""], &spec.command),
            NodeKind::Workflow | NodeKind::ForEach => {}
            NodeKind::AgentStep if graph.is_delegation() => {}
            NodeKind::AgentStep => append_bot_output_instructions(&mut step_text.text, graph, node),
            NodeKind::Wait => {}
        }
        step_text
    }

    fn append_unmet_loops(&self, text: &mut String, run: &RunId, graph: &Graph, node: &Node) {
        for ((source, target), ()) in self.indexes().unmet_loops.entries(run) {
            if graph
                .get_node(source.as_str())
                .is_some_and(|source| graph.depends_on(node, source))
            {
                text.push_str(&format!(
                    "\nNote: the loop from \"{source}\" back to \"{target}\" ran out of passes \
                     before its condition was met.\n"
                ));
            }
        }
    }

    fn append_previous_pass(&self, step_text: &mut StepText, step: &StepId) {
        let iteration = self.get_iteration_state(step);
        let Some(sender) = &iteration.restarted_by else {
            return;
        };
        // The outputs of `sender` are omitted, because `feedback` already contains them.
        let previous_outputs = iteration
            .previous_outputs
            .as_deref()
            .filter(|_| *sender != step.node);
        for (name, value) in previous_outputs.into_iter().flatten() {
            step_text.append_value(["Your previous ", name], value);
        }
        self.append_feedback(step_text, &step.run, sender);
    }

    /// Appends the reply that restarted the step of an ancestor of `run`, since that step has no
    /// text of its own.
    fn append_ancestor_feedback(&self, step_text: &mut StepText, run: &RunId) {
        for parent in self
            .iter_lineage(run)
            .take_while(|(_, run)| !run.workflow.is_delegation())
            .filter_map(|(_, run)| run.parent.as_ref())
        {
            if let Some(sender) = &self.get_iteration_state(&parent.step).restarted_by {
                self.append_feedback(step_text, &parent.step.run, sender);
            }
        }
    }

    fn append_feedback(&self, step_text: &mut StepText, run: &RunId, sender: &NodeId) {
        step_text.text.extend([
            "\nThe step \"",
            sender.as_str(),
            "\" sent the work back with this reply:\n",
        ]);
        let feedback = &self.get_node_run(run, sender).iteration.feedback;
        step_text
            .append_passage(|text| append_quoted(text, feedback.as_deref().unwrap_or_default()));
    }
}

/// Appends `reply` to `text` as a block quote, so that the parser ignores its markers if a bot
/// repeats them.
pub(crate) fn append_quoted(text: &mut String, reply: &str) {
    for line in reply.lines() {
        text.extend(["> ", line, "\n"]);
    }
}

fn append_bot_output_instructions(text: &mut String, graph: &Graph, node: &Node) {
    let spec = graph.get_spec(node);
    if let Some(guidance) = reply::early_end::get_guidance(spec) {
        text.extend(["\n", guidance]);
    }
    spec.outputs
        .iter()
        .for_each(|output| append_verdict_instructions(text, node, &output.name));
    if !spec.outputs.is_empty() {
        text.push_str(OUTPUT_INSTRUCTIONS);
    }
    for output in &spec.outputs {
        let placeholder = reply::format_placeholder(&output.name);
        text.extend(["\nOUTPUT ", &output.name, ":\n", &placeholder, "\n"]);
    }
}

fn append_approval_output_instructions(text: &mut String, graph: &Graph, node: &Node) {
    for output in &graph.get_spec(node).outputs {
        text.extend(["\nGive the output ", &output.name]);
        if let Some(constraint) = node.get_constraint(&output.name) {
            text.extend([", which must be ", &constraint.describe_values()]);
        } else if let Some(choices) = graph.get_choices(node, &output.name) {
            text.extend([
                ", which decides what happens next: ",
                &choices.format_values(),
            ]);
        }
        text.push_str(".\n");
    }
}

fn append_verdict_instructions(text: &mut String, node: &Node, output: &str) {
    if let Some(constraint) = node.get_constraint(output) {
        let values = constraint.describe_values();
        text.extend([
            "\nThe output ",
            output,
            " is required, and must be ",
            &values,
            "\n",
        ]);
        if !constraint.choices.is_empty() {
            return;
        }
    }
    let mut seen_values = HashSet::new();
    let values = node
        .get_compared_values(output)
        .filter(|value| seen_values.insert(*value));
    let values = values
        .map(|value| format!("\"{value}\""))
        .collect::<Vec<_>>()
        .join(", ");
    if !values.is_empty() {
        text.push_str(&format!(
            "\nThe first line of {output} decides what happens next. It is compared with: \
             {values}. If one applies, make it the whole line; if none does, write one \
             different word.\n"
        ));
    }
}
