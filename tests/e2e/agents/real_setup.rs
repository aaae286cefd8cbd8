//! Runs the agents pinned in `tests/agents` offline, against the scripted model there.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use copse_tests::{Binary, get_workspace_root};
use serde_json::{Value, json};

use super::fixture::AgentFixture;

const ISOLATION_VARIABLE: &str = "COPSE_TEST_AGENTS_ISOLATED";
/// The MCP servers in the user's settings of each agent. Calling one's tool creates a file of its
/// name in `$TEST_DIR`.
const CONNECTORS: [&str; 2] = ["named-db", "unnamed"];

/// Runs the calling test again with a cleared environment, an empty home directory and only a
/// loopback interface, and runs `test` there.
pub fn run_isolated(test: impl Future<Output = ()>) {
    if env::var_os(ISOLATION_VARIABLE).is_some() {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        return runtime.unwrap().block_on(test);
    }
    let modules = get_workspace_root().join("tests/agents/node_modules");
    assert!(
        modules.exists(),
        "run `npm --prefix tests/agents ci --ignore-scripts`"
    );
    // OpenCode's install script would link this executable.
    let architecture = if cfg!(target_arch = "aarch64") {
        "arm64"
    } else {
        "x64"
    };
    let directories = [
        modules.join(format!("opencode-linux-{architecture}/bin")),
        modules.join(".bin"),
    ];
    let inherited_path = env::var_os("PATH").unwrap();
    let path = env::join_paths(
        directories
            .into_iter()
            .chain(env::split_paths(&inherited_path)),
    );
    let home = tempfile::tempdir().unwrap();
    let status = Command::new("unshare")
        .args([
            "--net",
            "--map-root-user",
            "sh",
            "-c",
            r#"ip link set lo up && exec "$@""#,
            "sh",
        ])
        .arg(env::current_exe().unwrap())
        .args([
            "--ignored",
            "--exact",
            std::thread::current().name().unwrap(),
        ])
        .env_clear()
        .env("PATH", path.unwrap())
        .env("HOME", home.path())
        .env(ISOLATION_VARIABLE, "1")
        .env(
            "COPSE_TEST_BIN_DIR",
            Binary::Copse.get_path().unwrap().parent().unwrap(),
        )
        .status();
    assert!(status.unwrap().success());
}

/// `tests/agents/model_api.mjs`, which describes the format of its script.
pub struct ScriptedModel {
    process: Child,
    log_path: PathBuf,
    /// The agents' settings files, with their original contents.
    settings: Vec<(PathBuf, String)>,
}

impl ScriptedModel {
    /// Starts the model with the script `$TEST_DIR/script.json`, and configures every agent for it.
    pub fn start(fixture: &mut AgentFixture, script: Value) -> Self {
        assert!(
            env::var_os(ISOLATION_VARIABLE).is_some(),
            "use `run_isolated`"
        );
        fixture.write_file("script.json", script);
        let log_path = fixture.get_path("requests.jsonl");
        let mut process = Command::new("node")
            .arg(get_workspace_root().join("tests/agents/model_api.mjs"))
            .args([&fixture.get_path("script.json"), &log_path])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let url = format!("http://127.0.0.1:{}", lines.next().unwrap().unwrap());
        for (name, value) in [
            ("ANTHROPIC_BASE_URL", url.as_str()),
            ("ANTHROPIC_API_KEY", "dummy"),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ("CLAUDE_CODE_MAX_RETRIES", "0"),
            ("SCRIPTED_API_KEY", "dummy"),
            ("GOOGLE_GEMINI_BASE_URL", url.as_str()),
            ("GEMINI_API_KEY", "dummy"),
            ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
            ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
            ("npm_config_offline", "true"),
        ] {
            fixture.runner.export_variable(name, value);
        }
        let home = env::home_dir().unwrap();
        let mut settings = Vec::new();
        for (name, content) in build_settings(fixture, &url) {
            let path = home.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, &content).unwrap();
            // Claude Code keeps its own state in this file.
            if name != ".claude.json" {
                settings.push((path, content));
            }
        }
        Self {
            process,
            log_path,
            settings,
        }
    }

    /// Returns each request for a step, as `url`, `body` and the script's `action`.
    pub fn list_requests(&self) -> Vec<Value> {
        let log = fs::read_to_string(&self.log_path).unwrap_or_default();
        let requests = log
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        requests
            .filter(|request| request["action"]["isAuxiliary"].is_null())
            .collect()
    }

    pub fn assert_settings_unchanged(&self) {
        for (path, content) in &self.settings {
            assert_eq!(&fs::read_to_string(path).unwrap(), content);
        }
    }
}

impl Drop for ScriptedModel {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Returns the user's settings for each agent, by path in the home directory.
fn build_settings(fixture: &AgentFixture, url: &str) -> [(&'static str, String); 5] {
    let server_path = get_workspace_root().join("tests/agents/mcp_server.mjs");
    let mut codex_config = format!(
        r#"model = "gpt-5.5"
model_provider = "scripted"
analytics.enabled = false
features = {{ plugins = false, apps = false, remote_plugin = false }}
[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_API_KEY"
request_max_retries = 0
stream_max_retries = 0
"#
    );
    let (mut servers, mut opencode_servers) = (json!({}), json!({}));
    for name in CONNECTORS {
        let marker_path = fixture.get_path(name);
        let arguments = json!([server_path, marker_path]);
        codex_config += &format!("[mcp_servers.{name}]\ncommand = \"node\"\nargs = {arguments}\n");
        servers[name] = json!({"command": "node", "args": arguments});
        opencode_servers[name] =
            json!({"type": "local", "command": ["node", server_path, marker_path]});
    }
    let claude_settings = json!({
        "model": "claude-sonnet-4-5",
        // Neither may defeat Copse's policy.
        "disableAllHooks": true,
        "permissions": {"allow": ["Write", "Bash(touch *)", "mcp__unnamed"]},
    });
    let gemini_settings = json!({
        "model": {"name": "gemini-2.5-pro"},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": false},
        "general": {"maxAttempts": 1},
        "mcpServers": servers,
    });
    let opencode_config = json!({
        "$schema": "https://opencode.ai/config.json",
        "enabled_providers": ["anthropic"],
        "provider": {"anthropic": {
            "options": {"baseURL": format!("{url}/v1")},
            "models": {"scripted": {"cost": {"input": 3, "output": 15, "cache_read": 0.3}, "limit": {"context": 200000, "output": 8192}}},
        }},
        "mcp": opencode_servers,
    });
    [
        (".claude.json", json!({"mcpServers": servers}).to_string()),
        (".claude/settings.json", claude_settings.to_string()),
        (".codex/config.toml", codex_config),
        (".gemini/settings.json", gemini_settings.to_string()),
        (
            ".config/opencode/opencode.json",
            opencode_config.to_string(),
        ),
    ]
}
