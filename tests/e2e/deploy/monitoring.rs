//! Checks the dashboard and the alert rules in `deploy/monitoring` with a real Prometheus.

use std::{collections::BTreeSet, fs, time::Duration};

use copse_runtime::create_http_client;
use copse_tests::{
    Binary, Deployment, ProcessSpec, Server, Storage, Topology, find_free_addresses,
    get_workspace_root, wait_until,
};
use reqwest::Url;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::sleep;

use super::{capture_output, cluster::get_items, set_workspace_directory};
use crate::{
    api::ApiClient,
    metrics::{get_metrics_url, with_metrics},
    review_loop::REPLIES,
};

const ALERTS_PATH: &str = "deploy/monitoring/alerts.yaml";
const ALERT_TESTS_PATH: &str = "tests/e2e/deploy/alert_tests.yaml";

/// The delay between queries that wait for a scrape.
const QUERY_INTERVAL: Duration = Duration::from_millis(200);

/// The dashboard's variables, with the values that Grafana substitutes by default.
const DASHBOARD_VARIABLES: [(&str, &str); 4] = [
    ("$job", ".*"),
    ("$namespace", ".*"),
    ("$__rate_interval", "2m"),
    ("$__range", "6h"),
];

struct Prometheus {
    server: Server,
    _directory: TempDir,
}

impl Prometheus {
    /// Starts a Prometheus that loads the alert rules, and scrapes each server as its own job.
    async fn start(deployment: &Deployment) -> Self {
        let jobs = Binary::ALL.map(|binary| {
            let url = get_metrics_url(deployment.get_server(binary));
            json!({
                "job_name": binary.get_name(),
                "static_configs": [{"targets": [url.authority()]}],
            })
        });
        let configuration = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": [get_workspace_root().join(ALERTS_PATH)],
            "scrape_configs": jobs,
        });
        let (directory, [address]) = (tempfile::tempdir().unwrap(), find_free_addresses());
        let configuration_path = directory.path().join("prometheus.yaml");
        fs::write(&configuration_path, configuration.to_string()).unwrap();
        let spec = ProcessSpec::from_program("prometheus").args([
            format!("--config.file={}", configuration_path.display()),
            format!("--storage.tsdb.path={}/data", directory.path().display()),
            format!("--web.listen-address={address}"),
        ]);
        let mut server = Server::start_preconfigured(spec, address).await.unwrap();
        let ready_line = server.process.wait_for_output("Server is ready to receive");
        ready_line.await.unwrap();
        Self {
            server,
            _directory: directory,
        }
    }

    /// Returns the `data` of the API response for `path`.
    async fn call_api(&self, path: &str, parameters: &[(&str, &str)]) -> Value {
        let url = format!("{}/api/v1/{path}", self.server.get_url());
        let url = Url::parse_with_params(&url, parameters).unwrap();
        let response = create_http_client(&url).unwrap().get(url).send().await;
        let body = response.unwrap().bytes().await.unwrap();
        let mut body: Value = serde_json::from_slice(&body).unwrap();
        assert_eq!(body["status"], "success", "{parameters:?}: {body}");
        body["data"].take()
    }

    /// Returns the first finite value in the result of `query`.
    async fn query_value(&self, query: &str) -> Option<f64> {
        let data = self.call_api("query", &[("query", query)]).await;
        let samples = get_items(&data["result"]).iter();
        let values = samples.map(|sample| sample["value"][1].as_str().unwrap());
        values
            .map(|value| value.parse::<f64>().unwrap())
            .find(|value| value.is_finite())
    }

    /// Waits until every target has had `scrape_count` successful scrapes.
    async fn wait_for_scrapes(&self, scrape_count: u32) {
        let query = format!(
            "count(sum_over_time(up[1h]) >= {scrape_count}) == {}",
            Binary::ALL.len()
        );
        let check_scrapes = async || {
            sleep(QUERY_INTERVAL).await;
            self.query_value(&query).await
        };
        wait_until("the scrapes", check_scrapes).await.unwrap();
    }

    async fn list_rules(&self) -> Vec<Value> {
        let data = self.call_api("rules", &[]).await;
        let groups = get_items(&data["groups"]).iter();
        let rules = groups.flat_map(|group| get_items(&group["rules"]));
        rules.cloned().collect()
    }
}

fn read_workspace_file(path: &str) -> String {
    fs::read_to_string(get_workspace_root().join(path)).unwrap()
}

fn list_dashboard_queries() -> Vec<String> {
    let dashboard = read_workspace_file("deploy/monitoring/dashboard.json");
    let dashboard = DASHBOARD_VARIABLES
        .iter()
        .fold(dashboard, |text, (name, value)| text.replace(name, value));
    let expression_count = dashboard.matches("\"expr\":").count();
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let panels = get_items(&dashboard["panels"]).iter();
    let targets = panels.flat_map(|panel| get_items(&panel["targets"]));
    let queries = targets.map(|target| target["expr"].as_str().unwrap().to_owned());
    let queries: Vec<_> = queries.collect();
    assert!(!queries.is_empty() && queries.len() == expression_count);
    queries
}

/// Returns the expression of `rule` without its threshold, which would filter out healthy values.
fn remove_threshold(rule: &Value) -> String {
    let expression = rule["query"].as_str().unwrap();
    let (query, threshold) = expression.rsplit_once(['<', '>']).unwrap();
    assert!(threshold.trim().parse::<f64>().is_ok(), "{expression}");
    query.into()
}

fn iter_metric_names(query: &str) -> impl Iterator<Item = String> {
    let words = query.split(|character: char| !character.is_alphanumeric() && character != '_');
    let names = words.filter(|word| word.starts_with("copse_"));
    names.map(String::from)
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn every_query_of_the_dashboard_and_the_rules_returns_data() {
    let storage = Storage::create_sqlite().unwrap();
    let deployment = Deployment::start_with(Topology::ThreeProcesses, storage, |_, spec| {
        with_metrics(spec)
    });
    let deployment = deployment.await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    let prometheus = Prometheus::start(&deployment).await;

    let rules = prometheus.list_rules().await;
    assert!(!rules.is_empty());
    let mut pending_queries: BTreeSet<_> = rules.iter().map(remove_threshold).collect();
    pending_queries.extend(list_dashboard_queries());
    // Each metric is also queried alone, because `or` would hide a misspelled name.
    let names = pending_queries.iter().map(String::as_str);
    let names: Vec<_> = names.flat_map(iter_metric_names).collect();
    pending_queries.extend(names);

    let root_id = api.ensure_root().await;
    let mut scrape_count = 0;
    // A rate needs work between two scrapes, so each round of scrapes is followed by more work.
    while !pending_queries.is_empty() {
        scrape_count += 1;
        assert!(scrape_count <= 20, "no data for {pending_queries:#?}");
        let run_id = api.start_review_loop().await;
        api.complete_steps(&REPLIES).await;
        api.wait_until_done(&run_id).await;
        api.check_send(&root_id, "nobody").await;
        prometheus.wait_for_scrapes(scrape_count).await;
        for query in pending_queries.clone() {
            if prometheus.query_value(&query).await.is_some() {
                pending_queries.remove(&query);
            }
        }
    }

    let alert_tests = read_workspace_file(ALERT_TESTS_PATH);
    for rule in prometheus.list_rules().await {
        assert_ne!(rule["health"], "err", "{rule}");
        for annotation in ["summary", "cause", "remedy"] {
            assert!(rule["annotations"][annotation].is_string(), "{rule}");
        }
        let selector = format!("alertname={}", rule["name"]);
        assert!(alert_tests.contains(&selector), "no test has {selector}");
    }
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn each_alert_fires_for_its_cause_and_not_otherwise() {
    let spec = ProcessSpec::from_program("promtool").args(["test", "rules", ALERT_TESTS_PATH]);
    let output = capture_output(set_workspace_directory(spec)).await.unwrap();
    assert!(output.contains("SUCCESS"), "{output}");
}
