use std::sync::Arc;

use copse_proto::v1::{ToolEffect, ToolReason, ToolReason::*, Verdict, Verdict::*};

use super::fixture::{RosterFixture, build_max_depth_patch};
use crate::roster::{
    commands::{BotPatch, SettingsPatch},
    policy::Principal,
    state::{Lease, LeasedBot},
    tool_names::get_served_tools,
};

const CODER_BOT_ID: &str = "run:r:coder";

impl RosterFixture {
    /// Leases the run `r`, in which node `coder` has the connectors github and slack, and node
    /// `writer` has none.
    fn grant_capped_lease(&mut self, capped_by: &[&str]) -> Arc<Lease> {
        let build_bot = |node: &str, connectors: &[&str]| LeasedBot {
            node: node.into(),
            connectors: connectors
                .iter()
                .map(|&connector| connector.into())
                .collect(),
        };
        let bots = vec![
            build_bot("coder", &["github", "slack"]),
            build_bot("writer", &[]),
        ];
        let capped_by = capped_by
            .iter()
            .map(|&id| self.get_roster().get_identity(id))
            .collect();
        let lease = Arc::new(Lease::new(1, bots, capped_by));
        let result = self.0.write(|roster, cx| {
            roster.grant_lease(cx, &"r".into(), &lease);
            Ok(())
        });
        result.unwrap();
        lease
    }

    fn set_connector(&mut self, bot: &str, connector: &str, is_enabled: bool) {
        let patch = BotPatch {
            connectors: [(connector.into(), is_enabled)].into(),
            ..BotPatch::default()
        };
        self.update_profile(bot, patch).unwrap();
    }

    fn check_tool(&self, bot: &str, tool: &str) -> (Verdict, ToolReason) {
        let decision = self.get_roster().check_tool(Principal::parse(bot), tool);
        assert_eq!(decision.explanation.is_empty(), decision.verdict != Deny);
        (decision.verdict, decision.reason)
    }
}

#[test]
fn a_bot_at_max_depth_is_denied_the_create_tools() {
    let fixture = RosterFixture::new("Chief{Dev}").with_settings(build_max_depth_patch(2));
    for tool in ["create_child_bot", "create_child_bots", "create_team"] {
        assert_eq!(fixture.check_tool("Chief", tool), (Allow, MemberTool));
        assert_eq!(fixture.check_tool("Dev", tool), (Deny, MemberTool));
    }
    assert_eq!(
        fixture.check_tool("Dev", "list_children"),
        (Allow, MemberTool)
    );
}

#[test]
fn the_policy_uses_the_tool_names_that_the_rpcs_declare() {
    let mut fixture = RosterFixture::new("Chief");
    fixture.grant_capped_lease(&[]);
    for (path, tool) in get_served_tools() {
        let is_in_service = |service: &str| path.starts_with(&format!("/copse.v1.{service}/"));
        let name = tool.name.as_str();
        assert_eq!(
            fixture.check_tool("Chief", name).0 == Allow,
            is_in_service("TreeService"),
            "{name}"
        );
        let has_effect_outside_step = is_in_service("TreeService")
            || (is_in_service("WorkflowService")
                && tool.effect() != ToolEffect::Reads
                && !path.ends_with("/SubmitOutputs"))
            || path.ends_with("/OpenChannel")
            || path.ends_with("/SpawnChannel");
        let is_denied = fixture.check_tool(CODER_BOT_ID, name) == (Deny, DeniedToRunBots);
        assert_eq!(is_denied, has_effect_outside_step, "{name}");
    }
}

#[test]
fn a_builtin_tool_gets_the_same_decision_with_the_connector_prefix() {
    let mut fixture = RosterFixture::new("Chief");
    fixture.grant_capped_lease(&[]);
    for (_, tool) in get_served_tools() {
        let (plain_name, prefixed_name) = (&tool.name, format!("mcp__copse__{}", tool.name));
        for bot in ["Chief", CODER_BOT_ID] {
            assert_eq!(
                fixture.check_tool(bot, &prefixed_name),
                fixture.check_tool(bot, plain_name),
                "{bot} {plain_name}"
            );
        }
    }
    let similar_name = "mcp__copse__mail__send";
    assert_eq!(
        fixture.check_tool(CODER_BOT_ID, similar_name),
        (Deny, ConnectorNotNamed)
    );
}

#[test]
fn prompts_name_only_tools_that_exist() {
    let template = include_str!("../prompt/template.rs");
    let code_spans = template.split('`').skip(1).step_by(2);
    let tool_names: Vec<_> = code_spans.filter(|word| word.contains('_')).collect();
    assert!(tool_names.contains(&"move_bot"));
    for name in tool_names {
        let tools = get_served_tools();
        assert!(tools.iter().any(|(_, tool)| tool.name == name), "{name}");
    }
}

#[test]
fn tree_tools_are_for_members_and_move_bot_for_roots() {
    let fixture = RosterFixture::new("Chief{Dev}; !Loner");
    for tool in [
        "create_child_bot",
        "create_child_bots",
        "create_team",
        "find_bots",
        "list_children",
    ] {
        for (bot, verdict) in [
            ("Chief", Allow),
            ("Dev", Allow),
            ("Loner", Deny),
            ("@ann", Deny),
        ] {
            assert_eq!(
                fixture.check_tool(bot, tool),
                (verdict, MemberTool),
                "{bot} {tool}"
            );
        }
    }
    assert_eq!(fixture.check_tool("Chief", "move_bot"), (Allow, RootTool));
    assert_eq!(fixture.check_tool("Dev", "move_bot"), (Deny, RootTool));
    assert_eq!(
        fixture.check_tool("Dev", "mcp__copse__move_bot"),
        (Deny, RootTool)
    );
    for (bot, tool) in [
        ("Dev", "bash"),
        ("Dev", "mcp__github__x"),
        ("owner", "move_bot"),
    ] {
        assert_eq!(fixture.check_tool(bot, tool), (Abstain, OtherTool));
    }
}

#[test]
fn unknown_and_released_ids_are_denied_every_tool() {
    let mut fixture = RosterFixture::new("Chief");
    fixture.grant_capped_lease(&[]);
    assert_eq!(
        fixture.check_tool(CODER_BOT_ID, "bash"),
        (Abstain, OtherTool)
    );
    assert_eq!(
        fixture.check_tool("run:r:other", "bash"),
        (Deny, UnknownBot)
    );
    fixture.release_lease("r");
    assert_eq!(fixture.check_tool(CODER_BOT_ID, "bash"), (Deny, UnknownBot));
    assert_eq!(fixture.check_tool("Nobody", "bash"), (Deny, UnknownBot));
}

#[test]
fn a_run_bot_may_use_only_the_connectors_that_its_node_lists() {
    let mut fixture = RosterFixture::new("Chief");
    fixture.grant_capped_lease(&[]);
    for tool in ["mcp__github__x", "MCP__GitHub__create_team"] {
        assert_eq!(
            fixture.check_tool(CODER_BOT_ID, tool),
            (Allow, ConnectorNamed)
        );
    }
    for tool in [
        "mcp__composio__x",
        "mcp__github2__x",
        "mcp__git__x",
        "mcp__周报周",
    ] {
        assert_eq!(
            fixture.check_tool(CODER_BOT_ID, tool),
            (Deny, ConnectorNotNamed)
        );
    }
    assert_eq!(
        fixture.check_tool("run:r:writer", "mcp__github__x"),
        (Deny, ConnectorNotNamed)
    );
}

#[test]
fn the_denied_tools_are_a_setting() {
    let mut fixture = RosterFixture::new("Chief");
    fixture.grant_capped_lease(&[]);
    for tool in ["message_bot", "Run_Workflow", "mcp__copse__define_workflow"] {
        assert_eq!(
            fixture.check_tool(CODER_BOT_ID, tool),
            (Deny, DeniedToRunBots)
        );
    }
    let fixture = fixture.with_settings(SettingsPatch {
        run_bot_denied_tools: Some(vec!["mcp__github__merge".into()]),
        ..SettingsPatch::default()
    });
    assert_eq!(
        fixture.check_tool(CODER_BOT_ID, "mcp__github__merge"),
        (Deny, DeniedToRunBots)
    );
    assert_eq!(
        fixture.check_tool(CODER_BOT_ID, "message_bot"),
        (Abstain, OtherTool)
    );
    assert_eq!(
        fixture.check_tool(CODER_BOT_ID, "create_team"),
        (Deny, MemberTool)
    );
    assert_eq!(
        fixture.check_tool("Chief", "mcp__github__merge"),
        (Abstain, OtherTool)
    );
}

#[test]
fn connectors_disabled_for_the_caller_or_author_are_denied_at_each_check() {
    let mut fixture = RosterFixture::new("Chief{Caller, Author}");
    let lease = fixture.grant_capped_lease(&["Caller", "Author"]);
    fixture.set_connector("Chief", "github", false);
    for bot in ["Caller", "Author"] {
        fixture.set_connector(bot, "GitHub", false);
        let decision = fixture
            .get_roster()
            .check_tool(Principal::parse(CODER_BOT_ID), "mcp__github__x");
        assert_eq!(
            (decision.verdict, decision.reason),
            (Deny, ConnectorTurnedOff)
        );
        assert!(
            decision
                .explanation
                .contains(&format!("turned off for {bot}"))
        );
        assert_eq!(
            fixture.get_roster().list_withheld_connectors(&lease),
            ["github"]
        );
        assert_eq!(
            fixture.check_tool(CODER_BOT_ID, "mcp__slack__x"),
            (Allow, ConnectorNamed)
        );
        fixture.set_connector(bot, "GitHub", true);
        assert_eq!(
            fixture.check_tool(CODER_BOT_ID, "mcp__github__x"),
            (Allow, ConnectorNamed)
        );
    }
}

#[test]
fn removing_the_caller_or_author_denies_every_connector() {
    for bot in ["Caller", "Author"] {
        let mut fixture = RosterFixture::new("Chief{Caller, Author}");
        let lease = fixture.grant_capped_lease(&["Caller", "Author"]);
        fixture.remove_bot(bot);
        assert_eq!(
            fixture.check_tool(CODER_BOT_ID, "mcp__slack__x"),
            (Deny, CeilingRemoved)
        );
        assert_eq!(
            fixture.get_roster().list_withheld_connectors(&lease),
            ["github", "slack"]
        );
        assert_eq!(
            fixture.check_tool(CODER_BOT_ID, "bash"),
            (Abstain, OtherTool)
        );
    }
}

#[test]
fn a_new_bot_with_a_removed_bots_id_does_not_restore_connector_access() {
    let mut fixture = RosterFixture::new("Chief{Dev}");
    fixture.grant_capped_lease(&["Dev"]);
    assert_eq!(
        fixture.check_tool(CODER_BOT_ID, "mcp__github__x"),
        (Allow, ConnectorNamed)
    );
    fixture.remove_bot("Dev");
    fixture.add_bot("Dev");
    assert_eq!(
        fixture.check_tool(CODER_BOT_ID, "mcp__github__x"),
        (Deny, CeilingRemoved)
    );
}

#[test]
fn an_agents_own_tool_is_denied_with_its_equivalent() {
    let mut fixture = RosterFixture::new("Chief");
    fixture.grant_capped_lease(&[]);
    for tool in [
        "Agent",
        "SendMessage",
        "CronCreate",
        "spawn_agent",
        "collaborationspawn_agent",
        "invoke_agent",
        "task",
    ] {
        assert_eq!(
            fixture.check_tool(CODER_BOT_ID, tool),
            (Deny, DeniedToRunBots)
        );
        assert_eq!(fixture.check_tool("Chief", tool), (Abstain, OtherTool));
    }
    let fixture = fixture.with_settings(SettingsPatch {
        run_bot_denied_tools: Some(vec!["message_bot".into()]),
        ..SettingsPatch::default()
    });
    assert_eq!(
        fixture.check_tool(CODER_BOT_ID, "Agent"),
        (Abstain, OtherTool)
    );
    assert_eq!(
        fixture.check_tool(CODER_BOT_ID, "SendMessage"),
        (Deny, DeniedToRunBots)
    );
}
