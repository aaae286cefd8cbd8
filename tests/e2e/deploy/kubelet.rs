//! A fake kubelet, which starts a Deployment's container as a process, with the container's command
//! and environment. It only maps addresses to loopback, and mounted paths to temporary files.

use std::path::PathBuf;

use copse_tests::{Binary, Collector, Process, ProcessSpec, Server, wait_until};
use serde_json::Value;
use tempfile::TempDir;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use super::{
    cluster::{Cluster, NAMESPACE, get_items},
    volumes::{read_secret, write_volume},
};
use crate::rolling_restart::connect_to_probe_port;

/// Each environment variable that sets a listen address, and the name of its container port.
const LISTENERS: [(&str, &str); 3] = [
    ("COPSE_LISTEN", "grpc"),
    ("COPSE_PROBE_LISTEN", "probe"),
    ("COPSE_METRICS_LISTEN", "metrics"),
];

pub struct Kubelet<'a> {
    cluster: &'a Cluster,
    collector: &'a Collector,
    /// The installed Deployment and Service objects.
    objects: Vec<Value>,
    /// The pods of the tree service, the workflow service and the gateway, in that order.
    pub pods: Vec<Pod>,
}

pub struct Pod {
    pub server: Server,
    template: Value,
    variables: Vec<(String, String)>,
    root: TempDir,
}

impl<'a> Kubelet<'a> {
    /// Starts one pod of each Deployment, and waits until it passes its probes.
    pub async fn start(cluster: &'a Cluster, collector: &'a Collector) -> Self {
        let mut kubelet = Self {
            cluster,
            collector,
            objects: cluster.list_objects("deployments,services").await,
            pods: Vec::new(),
        };
        for name in ["copse-tree", "copse-workflow", "copse-gateway"] {
            let template = kubelet.get_object("Deployment", name)["spec"]["template"].clone();
            let mut pod = kubelet.start_pod(template).await;
            pod.wait_for_probes().await;
            kubelet.pods.push(pod);
        }
        kubelet
    }

    /// Returns the loopback URL of the pod that the Service URL `url` routes to.
    pub fn resolve_url(&self, url: &str) -> String {
        let (scheme, rest) = url.split_once("://").unwrap();
        let (name, port) = rest.split_once(&format!(".{NAMESPACE}.svc:")).unwrap();
        let service = &self.get_object("Service", name)["spec"];
        let service_port = find_item(&service["ports"], "port", port.parse::<u16>().unwrap());
        assert_eq!(service_port["targetPort"], "grpc");

        let selector = service["selector"].as_object().unwrap();
        let pod = self.pods.iter().find(|pod| {
            let labels = &pod.template["metadata"]["labels"];
            selector.iter().all(|(name, value)| labels[name] == *value)
        });
        let pod = pod.expect("the Service selects a pod");
        // A headless Service does not remap ports, so its port must equal the container's.
        assert_eq!(
            service_port["port"],
            *get_container_port(&pod.template, "grpc")
        );
        format!("{scheme}://localhost:{}", pod.server.address.port())
    }

    fn get_object(&self, kind: &str, name: &str) -> &Value {
        let is_match =
            |object: &&Value| object["kind"] == kind && object["metadata"]["name"] == name;
        self.objects.iter().find(is_match).expect(name)
    }

    /// Starts one pod of the hosts' Deployment. Returns its process and its mounted files.
    pub async fn start_host(&self) -> (Process, TempDir) {
        let template = &self.get_object("Deployment", "copse-host")["spec"]["template"];
        let (spec, variables, root) = self.prepare_container(template).await;
        (
            Process::spawn(&apply_variables(&variables, spec)).unwrap(),
            root,
        )
    }

    async fn start_pod(&self, template: Value) -> Pod {
        let (spec, variables, root) = self.prepare_container(&template).await;
        Pod {
            server: Server::start(apply_variables(&variables, spec))
                .await
                .unwrap(),
            template,
            variables,
            root,
        }
    }

    /// Returns the command, the variables and the mounted files of the container in `template`.
    async fn prepare_container(
        &self,
        template: &Value,
    ) -> (ProcessSpec, Vec<(String, String)>, TempDir) {
        assert_eq!(template["spec"]["enableServiceLinks"], false);
        let root = self.mount_volumes(template).await;
        let container = get_container(template);
        let argv = ["command", "args"].map(|field| get_items(&container[field]));
        let mut argv = argv.into_iter().flatten().map(get_string);
        let program = argv.next().unwrap();
        let binary = Binary::ALL
            .into_iter()
            .find(|binary| binary.get_name() == program);
        let mut spec = ProcessSpec::from_binary(binary.unwrap())
            .unwrap()
            .args(argv);

        let mut variables = Vec::new();
        for variable in get_items(&container["env"]) {
            match get_string(&variable["name"]) {
                "OTEL_EXPORTER_OTLP_ENDPOINT" => spec = self.collector.configure_export(spec),
                name => variables.push((
                    name.into(),
                    self.resolve_variable(variable, template, &root).await,
                )),
            }
        }
        (spec, variables, root)
    }

    async fn mount_volumes(&self, template: &Value) -> TempDir {
        let (root, pod_spec) = (tempfile::tempdir().unwrap(), &template["spec"]);
        for mount in get_items(&get_container(template)["volumeMounts"]) {
            let directory = join_under_root(&root, get_string(&mount["mountPath"]));
            let volume = find_item(&pod_spec["volumes"], "name", get_string(&mount["name"]));
            let service_account = get_string(&pod_spec["serviceAccountName"]);
            write_volume(self.cluster, volume, service_account, &directory).await;
        }
        root
    }

    async fn resolve_variable(&self, variable: &Value, template: &Value, root: &TempDir) -> String {
        let Some(value) = variable["value"].as_str() else {
            let source = &variable["valueFrom"]["secretKeyRef"];
            return read_secret(self.cluster, &source["name"], &source["key"]).await;
        };
        if let Some((_, port)) = LISTENERS.iter().find(|(name, _)| variable["name"] == *name) {
            let wildcard_hosts = ["0.0.0.0", "[::]"];
            let expected =
                wildcard_hosts.map(|host| format!("{host}:{}", get_container_port(template, port)));
            assert!(
                expected.iter().any(|address| address == value),
                "{variable}"
            );
            "127.0.0.1:0".into()
        } else if value.contains("://") {
            self.resolve_url(value)
        } else if value.starts_with('/') {
            join_under_root(root, value).display().to_string()
        } else {
            value.into()
        }
    }
}

impl Pod {
    /// Adds the pod's environment to `spec`, as `kubectl exec` would.
    pub fn build_exec_spec(&self, spec: ProcessSpec) -> ProcessSpec {
        apply_variables(&self.variables, spec)
    }

    /// Maps `path` in the container to a path on this machine.
    pub fn resolve_path(&self, path: &str) -> PathBuf {
        join_under_root(&self.root, path)
    }

    async fn wait_for_probes(&mut self) {
        let mut health_client = HealthClient::new(connect_to_probe_port(&mut self.server).await);
        for kind in ["startupProbe", "livenessProbe", "readinessProbe"] {
            let probe = &get_container(&self.template)[kind]["grpc"];
            assert_eq!(probe["port"], *get_container_port(&self.template, "probe"));
            let service = get_string(&probe["service"]);
            assert_eq!(service.is_empty(), kind == "readinessProbe");
            let probe_result = wait_until(kind, async || {
                let service = service.into();
                let response = health_client
                    .check(HealthCheckRequest { service })
                    .await
                    .unwrap();
                (response.into_inner().status() == ServingStatus::Serving).then_some(())
            });
            probe_result.await.unwrap();
        }
    }
}

fn apply_variables(variables: &[(String, String)], spec: ProcessSpec) -> ProcessSpec {
    variables
        .iter()
        .fold(spec, |spec, (name, value)| spec.env(name, value))
}

fn join_under_root(root: &TempDir, path: &str) -> PathBuf {
    root.path().join(path.trim_start_matches('/'))
}

fn get_container(template: &Value) -> &Value {
    &template["spec"]["containers"][0]
}

pub fn get_container_port<'a>(template: &'a Value, name: &str) -> &'a Value {
    &find_item(&get_container(template)["ports"], "name", name)["containerPort"]
}

pub fn find_item<'a>(list: &'a Value, field: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    let matching_item = get_items(list).iter().find(|item| item[field] == value);
    matching_item.unwrap_or_else(|| panic!("no {field} {value} in {list}"))
}

pub fn get_string(value: &Value) -> &str {
    value.as_str().unwrap()
}
