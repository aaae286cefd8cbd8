mod compare;
mod copies;
mod early_end;
mod outputs;
mod properties;
mod reasoning;
mod rejection;
mod unmarked;

use super::*;
use crate::graph::test_builder::WorkflowBuilder;

/// A test step that parses replies. Conditions compare its output `verdict` with `allowed_values`.
#[derive(Default)]
struct StepFixture<'a> {
    node: Node,
    allowed_values: &'a [&'a str],
    step_text: &'a str,
    earlier_reply: Option<&'a str>,
}

impl<'a> StepFixture<'a> {
    fn new(output_names: &[&str], allowed_values: &'a [&'a str]) -> Self {
        let add_output = |builder: WorkflowBuilder, name: &&str| builder.with_output("a", name);
        let builder = output_names
            .iter()
            .fold(WorkflowBuilder::new("a"), add_output);
        Self {
            node: builder.0.nodes[0].clone(),
            allowed_values,
            ..Self::default()
        }
    }

    /// Declares `verdict` and `notes`, and has conditions on `pass` and `fail`.
    fn new_review() -> Self {
        Self::new(&["verdict", "notes"], &["pass", "fail"])
    }

    fn parse_reply(&self, reply: &StepReply) -> ParsedReply {
        let context = Context {
            node: &self.node,
            get_allowed_values: &|name| match name {
                "verdict" => self.allowed_values.to_vec(),
                _ => Vec::new(),
            },
            step_text: self.step_text,
            earlier_reply: self.earlier_reply,
        };
        parse_reply(reply, &context)
    }

    fn parse_text(&self, text: &str) -> ParsedReply {
        self.parse_reply(&create_reply(text))
    }

    #[track_caller]
    fn assert_verdict(&self, text: &str, expected: &str) {
        let parsed_reply = self.parse_text(text);
        let ParsedReply::Done(outputs) = &parsed_reply else {
            panic!("{text:?} is parsed as {parsed_reply:?}");
        };
        let actual = match_verdict(&outputs["verdict"], self.allowed_values);
        assert_eq!(actual, VerdictMatch::Equal(expected), "{text:?}");
    }

    #[track_caller]
    fn get_defect(&self, text: &str) -> Defect {
        match self.parse_text(text) {
            ParsedReply::Unusable(defect, _) => defect,
            parsed_reply => panic!("{text:?} is parsed as {parsed_reply:?}"),
        }
    }
}

fn parse_with_outputs(names: &[&str], reply: StepReply) -> ParsedReply {
    StepFixture::new(names, &[]).parse_reply(&reply)
}

fn create_reply(text: &str) -> StepReply {
    StepReply {
        text: text.into(),
        ..StepReply::default()
    }
}

fn create_done_result(outputs: &[(&str, &str)]) -> ParsedReply {
    let to_owned_pair = |&(name, value): &(&str, &str)| (name.to_owned(), value.to_owned());
    ParsedReply::Done(outputs.iter().map(to_owned_pair).collect())
}

/// Parses `reply` for a node called `name` that has the one output `verdict` and no condition.
fn parse_for_node(name: &str, reply: StepReply) -> ParsedReply {
    let mut step = StepFixture::new(&["verdict"], &[]);
    step.node.name = name.into();
    step.parse_reply(&reply)
}
