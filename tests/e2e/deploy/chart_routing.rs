//! Checks that the Ingress, the ServiceMonitor and the network policies of `everything.yaml` lead to
//! the installed pods. The test cluster has no controller that would apply them.

use serde_json::{Value, json};

use super::{
    cluster::{Cluster, get_items},
    kubelet::{find_item, get_container_port, get_string},
};

struct Release(Vec<Value>);

impl Release {
    fn iter_objects(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    fn get_spec(&self, kind: &str, name: &str) -> &Value {
        let is_match =
            |object: &&Value| object["kind"] == kind && object["metadata"]["name"] == name;
        &self.0.iter().find(is_match).expect(name)["spec"]
    }

    /// Returns the peers from which the network policy `name` admits traffic to `port`.
    fn list_peers(&self, name: &str, port: &Value) -> &[Value] {
        let mut rules = get_items(&self.get_spec("NetworkPolicy", name)["ingress"]).iter();
        let rule = rules.find(|rule| rule["ports"][0]["port"] == *port);
        get_items(&rule.expect(name)["from"])
    }
}

/// Returns whether `match_labels` is a selector that matches the labels of `object`.
fn is_selected(object: &Value, match_labels: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    let match_labels = match_labels.as_object();
    match_labels.is_some_and(|expected| expected.iter().all(|(name, value)| labels[name] == *value))
}

pub async fn assert_traffic_reaches_pods(cluster: &Cluster) {
    let kinds = "deployments,services,ingresses,servicemonitors,networkpolicies";
    let release = Release(cluster.list_objects(kinds).await);
    assert_gateway_admits_ingress_and_hosts(&release);
    for name in ["copse-gateway", "copse-tree", "copse-workflow"] {
        assert_server_is_scraped_once(&release, name);
    }
}

fn assert_gateway_admits_ingress_and_hosts(release: &Release) {
    let gateway = &release.get_spec("Deployment", "copse-gateway")["template"];
    let rule = &release.get_spec("Ingress", "copse-gateway")["rules"][0];
    let backend = &rule["http"]["paths"][0]["backend"]["service"];
    let service = release.get_spec("Service", get_string(&backend["name"]));
    assert!(is_selected(gateway, &service["selector"]));
    let port = find_item(&service["ports"], "name", backend["port"]["name"].clone());
    assert_eq!(port["targetPort"], "grpc");

    let variables = &gateway["spec"]["containers"][0]["env"];
    let allowed_hosts = get_string(&find_item(variables, "name", "COPSE_ALLOWED_HOSTS")["value"]);
    assert!(allowed_hosts.split(',').any(|host| rule["host"] == host));

    let peers = release.list_peers("copse-gateway", get_container_port(gateway, "grpc"));
    let controller_labels = json!({"kubernetes.io/metadata.name": "ingress"});
    assert!(peers.contains(&json!({"namespaceSelector": {"matchLabels": controller_labels}})));
    let host = &release.get_spec("Deployment", "copse-host")["template"];
    let selects_host = |peer: &Value| is_selected(host, &peer["podSelector"]["matchLabels"]);
    assert!(peers.iter().any(selects_host));
    assert!(
        !host.to_string().contains("signing"),
        "a host mounts the key"
    );
}

fn assert_server_is_scraped_once(release: &Release, name: &str) {
    let pod = &release.get_spec("Deployment", name)["template"];
    assert_eq!(
        pod["metadata"]["annotations"].get("prometheus.io/scrape"),
        None
    );
    let monitor = release.get_spec("ServiceMonitor", "copse-metrics");
    let target_ports: Vec<_> = release
        .iter_objects("Service")
        .filter(|service| is_selected(service, &monitor["selector"]["matchLabels"]))
        .filter(|service| is_selected(pod, &service["spec"]["selector"]))
        .flat_map(|service| get_items(&service["spec"]["ports"]))
        .filter(|port| port["name"] == monitor["endpoints"][0]["port"])
        .map(|port| get_string(&port["targetPort"]))
        .collect();
    assert_eq!(target_ports, ["metrics"]);
    let peers = release.list_peers(name, get_container_port(pod, "metrics"));
    assert!(peers.contains(&json!({"podSelector": {"matchLabels": {"app": "prometheus"}}})));
}
