//! A builder of test workflows from path notation: `WorkflowBuilder::new("a>b>j, a>c>j")`.

use copse_proto::v1::{
    Approval, Condition, Edge, ForEach, Loop, Node, NodeInput, NodeOutput, OnFail, Param, When,
    Workflow,
};

use super::templates::build_edge;

const VERDICT: &str = "verdict";

#[derive(Clone)]
pub struct WorkflowBuilder(pub Workflow);

impl WorkflowBuilder {
    /// Creates a workflow with the id `flow`. `paths` is comma-separated, and a path may be a
    /// single node.
    pub fn new(paths: &str) -> Self {
        let mut builder = Self(Workflow::default()).with_id("flow");
        paths.split(',').for_each(|path| builder.add_path(path));
        builder
    }

    fn add_path(&mut self, path: &str) {
        let ids: Vec<_> = path.split('>').map(str::trim).collect();
        for &id in &ids {
            if self.0.nodes.iter().all(|node| node.id != id) {
                self.0.nodes.push(Node {
                    id: id.into(),
                    ..Node::default()
                });
            }
        }
        let edges = ids
            .windows(2)
            .map(|endpoints| build_edge(endpoints[0], endpoints[1]));
        self.0.edges.extend(edges);
    }

    pub fn modify_workflow(mut self, modify: impl FnOnce(&mut Workflow)) -> Self {
        modify(&mut self.0);
        self
    }

    pub fn modify_node(self, id: &str, modify: impl FnOnce(&mut Node)) -> Self {
        self.modify_workflow(|workflow| {
            modify(
                workflow
                    .nodes
                    .iter_mut()
                    .find(|node| node.id == id)
                    .unwrap(),
            )
        })
    }

    pub fn with_id(self, id: &str) -> Self {
        self.modify_workflow(|workflow| workflow.id = id.into())
    }

    pub fn with_max_concurrent(self, max_concurrent: u32) -> Self {
        self.modify_workflow(|workflow| workflow.max_concurrent = Some(max_concurrent))
    }

    pub fn with_output(self, id: &str, name: &str) -> Self {
        let name = name.into();
        self.modify_node(id, |node| {
            node.outputs.push(NodeOutput {
                name,
                ..NodeOutput::default()
            })
        })
    }

    /// Declares the output `name`, or replaces its declaration, with `choices`.
    pub fn with_choices(self, id: &str, name: &str, choices: &[&str]) -> Self {
        self.replace_output(
            id,
            NodeOutput {
                name: name.into(),
                choices: choices.iter().map(|&choice| choice.into()).collect(),
                schema: None,
            },
        )
    }

    /// Declares the output `name`, or replaces its declaration, with `schema`.
    pub fn with_schema(self, id: &str, name: &str, schema: &serde_json::Value) -> Self {
        self.replace_output(
            id,
            NodeOutput {
                name: name.into(),
                choices: Vec::new(),
                schema: schema
                    .as_object()
                    .map(crate::json_struct::convert_to_struct),
            },
        )
    }

    fn replace_output(self, id: &str, output: NodeOutput) -> Self {
        self.modify_node(id, |node| {
            node.outputs.retain(|port| port.name != output.name);
            node.outputs.push(output);
        })
    }

    pub fn with_required_input(self, id: &str, name: &str) -> Self {
        self.with_input(id, name.into(), true)
    }

    pub fn with_optional_input(self, id: &str, name: &str) -> Self {
        self.with_input(id, name.into(), false)
    }

    fn with_input(self, id: &str, name: String, required: bool) -> Self {
        self.modify_node(id, |node| node.inputs.push(NodeInput { name, required }))
    }

    /// Makes node `id` run `workflow`.
    pub fn with_call(self, id: &str, workflow: &str) -> Self {
        self.modify_node(id, |node| node.workflow = workflow.into())
    }

    /// Repeats node `id` for each item of its input `list`.
    pub fn with_for_each(self, id: &str, max_parallel: u32) -> Self {
        let for_each = ForEach {
            input: "list".into(),
            max_parallel: Some(max_parallel),
        };
        self.modify_node(id, |node| node.for_each = Some(for_each))
    }

    /// Adds a param, which is required unless it has a `default`.
    pub fn with_param(self, name: &str, default: Option<&str>) -> Self {
        self.modify_workflow(|workflow| {
            workflow.params.push(Param {
                name: name.into(),
                required: default.is_none(),
                default: default.map(Into::into),
                ..Default::default()
            })
        })
    }

    pub fn with_assignee(self, id: &str, bot: &str) -> Self {
        self.modify_node(id, |node| node.assignee = bot.into())
    }

    pub fn with_approval(self, id: &str) -> Self {
        self.modify_node(id, |node| node.approval = Some(Approval::default()))
    }

    /// Adds the edge `endpoints`, such as `"a>b"`, which is taken when its source's output
    /// `verdict` equals `eq`.
    pub fn with_when(self, endpoints: &str, eq: &str) -> Self {
        let when = When {
            output: VERDICT.into(),
            eq: eq.into(),
            otherwise: false,
        };
        self.with_edge(endpoints, |edge| edge.when = Some(when))
            .with_verdict()
    }

    pub fn with_otherwise(self, endpoints: &str) -> Self {
        self.with_edge(endpoints, |edge| {
            edge.when.get_or_insert_default().otherwise = true
        })
    }

    /// Adds the loop edge `endpoints`, such as `"b>a"`, with at most `max` iterations.
    pub fn with_loop(self, endpoints: &str, max: u32) -> Self {
        let spec = Loop {
            max: Some(max),
            ..Loop::default()
        };
        self.with_edge(endpoints, |edge| edge.r#loop = Some(spec))
    }

    /// Makes the last added loop end when its source's output `verdict` is `eq`.
    pub fn with_until(self, eq: &str) -> Self {
        let until = Condition {
            output: VERDICT.into(),
            eq: eq.into(),
        };
        self.modify_last_edge(|edge| edge.r#loop.as_mut().unwrap().until = Some(until))
            .with_verdict()
    }

    pub fn with_fail_at_max(self) -> Self {
        self.modify_last_edge(|edge| edge.r#loop.as_mut().unwrap().fail_at_max = Some(true))
    }

    pub fn with_continue_at_max(self) -> Self {
        self.modify_last_edge(|edge| edge.r#loop.as_mut().unwrap().fail_at_max = Some(false))
    }

    pub fn with_on_fail(self, endpoints: &str, max: u32) -> Self {
        self.with_edge(endpoints, |edge| {
            edge.on_fail = Some(OnFail { max: Some(max) })
        })
    }

    /// Adds an edge, and each of its endpoints that does not exist yet.
    fn with_edge(mut self, endpoints: &str, modify: impl FnOnce(&mut Edge)) -> Self {
        self.add_path(endpoints);
        self.modify_last_edge(modify)
    }

    pub fn modify_last_edge(self, modify: impl FnOnce(&mut Edge)) -> Self {
        self.modify_workflow(|workflow| modify(workflow.edges.last_mut().unwrap()))
    }

    fn with_verdict(self) -> Self {
        let source = self.0.edges.last().unwrap().source.clone();
        self.modify_node(&source, |node| {
            node.outputs.retain(|port| port.name != VERDICT)
        })
        .with_output(&source, VERDICT)
    }

    pub fn with_fail_once(self, id: &str) -> Self {
        self.modify_node(id, |node| node.fail_once = true)
    }
}
