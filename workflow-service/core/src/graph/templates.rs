//! The built-in workflows, which every namespace has until it replaces or deletes them.

use std::sync::{Arc, LazyLock};

use copse_proto::v1::{Condition, Edge, Loop, Node, NodeInput, NodeOutput, NodePosition, Workflow};

use super::{Graph, validate_workflow};

const COLUMN_WIDTH: f64 = 200.0;
const ROW_HEIGHT: f64 = 120.0;
const VERDICT: &str = "verdict";

pub fn get_graphs() -> &'static [Arc<Graph>] {
    static ALL: LazyLock<[Arc<Graph>; 2]> = LazyLock::new(|| {
        [build_delivery(), build_weekly()].map(|template| {
            let workflow = validate_workflow(template).expect("a built-in workflow is valid");
            Arc::new(Graph::compile(Workflow {
                version: 1,
                ..workflow
            }))
        })
    });
    &*ALL
}

pub fn list_definitions() -> Vec<Workflow> {
    get_graphs()
        .iter()
        .map(|graph| graph.definition.clone())
        .collect()
}

/// Removes the label of the built-in `weekly` in release 0.1.0, which suggested a schedule that
/// did not exist. A store has it if that workflow was ever updated.
pub(super) fn clear_legacy_label(workflow: &mut Workflow) {
    if workflow.id == "weekly"
        && workflow.schedule_label == "Friday 17:00"
        && workflow.schedule.is_none()
    {
        workflow.schedule_label.clear();
    }
}

fn build_delivery() -> Workflow {
    let github_tools = || vec!["github".to_owned()];
    let planner = Node {
        role: "Plans the work".into(),
        prompt: "You plan a change for a writer and a coder who know only what you tell them. \
            State the goal in one sentence, then list the steps in order, what is out of scope, \
            and the checks that will show the work is done. Where the task is unclear, choose the \
            simplest reading and say that you did. Do not do the work yourself."
            .into(),
        ..build_node("planner", "Planner", (0.0, 1.0), &["task"], &["plan"])
    };
    let writer = Node {
        role: "Writes the words that users will see".into(),
        prompt: "You write the user-facing text that a plan calls for: notices, labels, messages \
            and documentation. Give the final wording, ready to paste, and say where each piece \
            goes. Write plainly, in the task's language, and invent no facts, dates or figures. \
            The coder sees your copy and the task but not the plan, so end with the plan's steps \
            and checks that concern the code."
            .into(),
        ..build_node("writer", "Writer", (1.0, 1.0), &["plan"], &["copy"])
    };
    let coder = Node {
        role: "Makes the change".into(),
        prompt: "You make the smallest change that carries out the task, using the copy word for \
            word. Follow the conventions of the code around it, and add or update tests. Work on \
            a branch, and never merge or deploy. Give the patch as a unified diff, or as the \
            address of a pull request, with a short account of what changed. If you could not \
            make or run something, say so."
            .into(),
        tools: github_tools(),
        ..build_node("coder", "Coder", (2.0, 1.0), &["copy"], &["patch"])
    };
    let reviewer = Node {
        role: "Reviews the change".into(),
        prompt: "You review a patch against its task. Look for wrong behaviour, security holes, \
            missing tests and changes that nobody asked for. Do not edit the code. As `review`, \
            list each finding with its file and line, why it matters and how to fix it, the most \
            serious first. As `verdict`, give `approve` if the patch can ship as it is, and \
            otherwise `revise`."
            .into(),
        tools: github_tools(),
        ..build_node(
            "reviewer",
            "Reviewer",
            (3.0, 0.0),
            &["patch"],
            &[VERDICT, "review"],
        )
    };
    let tester = Node {
        role: "Tests the change".into(),
        prompt: "You test a patch. Run the project's tests with it applied, then try the new \
            behaviour and its edge cases as a user would. Do not fix what you find. As `report`, \
            list each command that you ran with its result, and how to reproduce each failure. As \
            `verdict`, give `pass` only if you ran the tests and saw them pass, and otherwise \
            `fail`."
            .into(),
        fail_once: true,
        ..build_node(
            "tester",
            "Tester",
            (3.0, 2.0),
            &["patch"],
            &[VERDICT, "report"],
        )
    };
    let inputs = ["patch", "review", "report"];
    let mut deployer = Node {
        role: "Releases the change".into(),
        prompt: "You release a patch that has passed its review and its tests, by the project's \
            usual procedure. Start your answer with RELEASED, and give the version or address, a \
            short release note and how to roll back. If you cannot release it, release nothing: \
            write BLOCKED on the first line, and list below it what must happen first."
            .into(),
        tools: github_tools(),
        ..build_node("deployer", "Deployer", (4.0, 1.0), &inputs, &["release"])
    };
    // These inputs are optional, because an approving review or a passing test may have no notes.
    for input in &mut deployer.inputs[1..] {
        input.required = false;
    }
    Workflow {
        id: "delivery".into(),
        name: "Delivery".into(),
        description: "Plans, writes and codes a change, reviews and tests it side by side, and \
            releases it once both pass."
            .into(),
        nodes: vec![planner, writer, coder, reviewer, tester, deployer],
        edges: vec![
            build_edge("planner", "writer"),
            build_edge("writer", "coder"),
            build_edge("coder", "reviewer"),
            build_edge("coder", "tester"),
            build_edge("reviewer", "deployer"),
            build_edge("tester", "deployer"),
            build_rework_loop("reviewer", "approve"),
            build_rework_loop("tester", "pass"),
        ],
        ..Workflow::default()
    }
}

fn build_weekly() -> Workflow {
    let researcher = Node {
        role: "Gathers the week's facts".into(),
        prompt: "You gather the facts for a weekly report: what was finished, what is under way, \
            what is blocked and what comes next. Use the task and the sources that you can reach. \
            Write one fact to a line, with its date, figures and source. List what you looked for \
            and could not find; never fill a gap with a guess."
            .into(),
        ..build_node(
            "researcher",
            "Researcher",
            (0.0, 0.0),
            &["task"],
            &["notes"],
        )
    };
    let analyst = Node {
        role: "Turns notes into figures".into(),
        prompt: "You turn a week's notes into the few figures that matter. For each, give its \
            value, how you worked it out, and the change from the week before if the notes have \
            it. The writer does not see the notes, so then list the main results, risks and next \
            steps. Use nothing but the notes, and mark a figure as unknown if they lack it."
            .into(),
        ..build_node("analyst", "Analyst", (1.0, 0.0), &["notes"], &["metrics"])
    };
    let writer = Node {
        role: "Writes the report".into(),
        prompt: "You write a weekly report that can be read in two minutes, in the task's \
            language. Open with the most important result, then give progress, figures, risks \
            and next week's plan under short headings. Copy each figure exactly, and add none."
            .into(),
        ..build_node("writer", "Writer", (2.0, 0.0), &["metrics"], &["report"])
    };
    Workflow {
        id: "weekly".into(),
        name: "Weekly report".into(),
        description: "Gathers the week's facts, works out its figures, and writes the report."
            .into(),
        nodes: vec![researcher, analyst, writer],
        edges: vec![
            build_edge("researcher", "analyst"),
            build_edge("analyst", "writer"),
        ],
        ..Workflow::default()
    }
}

fn build_node(
    id: &str,
    name: &str,
    (column, row): (f64, f64),
    inputs: &[&str],
    outputs: &[&str],
) -> Node {
    let to_required_input = |&name: &&str| NodeInput {
        name: name.into(),
        required: true,
    };
    Node {
        id: id.into(),
        name: name.into(),
        position: Some(NodePosition {
            x: column * COLUMN_WIDTH,
            y: row * ROW_HEIGHT,
        }),
        inputs: inputs.iter().map(to_required_input).collect(),
        outputs: outputs
            .iter()
            .map(|&name| NodeOutput {
                name: name.into(),
                ..NodeOutput::default()
            })
            .collect(),
        ..Node::default()
    }
}

/// Builds a loop from `source` to the coder, which repeats until the verdict is `expected`.
fn build_rework_loop(source: &str, expected: &str) -> Edge {
    let until = Condition {
        output: VERDICT.into(),
        eq: expected.into(),
    };
    Edge {
        r#loop: Some(Loop {
            until: Some(until),
            ..Loop::default()
        }),
        ..build_edge(source, "coder")
    }
}

pub(super) fn build_edge(source: &str, target: &str) -> Edge {
    Edge {
        source: source.into(),
        target: target.into(),
        ..Edge::default()
    }
}
