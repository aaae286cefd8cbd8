//! A real kube-apiserver and etcd on loopback. It has no node and no controller.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::PathBuf,
};

use copse_tests::{Process, ProcessSpec, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{capture_output, set_workspace_directory};

pub const NAMESPACE: &str = "copse";

pub struct Cluster {
    /// The API server's URL.
    pub url: String,
    _servers: [Process; 2],
    directory: TempDir,
}

impl Cluster {
    pub async fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let write_file = |name: &str, content: String| {
            let path = directory.path().join(name);
            fs::write(&path, content).unwrap();
            path.display().to_string()
        };
        let [etcd_address, peer_address, api_address] = find_free_addresses();
        let token = fastrand::u128(..).to_string();
        // Real clusters sign service-account tokens with RSA, whose keys rcgen cannot generate.
        let private_key = write_file("private.pem", String::new());
        let key_spec =
            ProcessSpec::from_program("openssl").args(["genrsa", "-out", &private_key, "2048"]);
        capture_output(key_spec).await.unwrap();
        let token_file = write_file("tokens.csv", format!("{token},test,test,system:masters\n"));

        let etcd_spec = ProcessSpec::from_program("etcd").args([
            format!("--listen-client-urls=http://{etcd_address}"),
            format!("--advertise-client-urls=http://{etcd_address}"),
            format!("--listen-peer-urls=http://{peer_address}"),
            format!("--initial-advertise-peer-urls=http://{peer_address}"),
            format!("--initial-cluster=default=http://{peer_address}"),
        ]);
        let mut etcd = Process::spawn(&etcd_spec).unwrap();
        etcd.wait_for_output("ready to serve client").await.unwrap();

        let server_spec = ProcessSpec::from_program("kube-apiserver").args([
            &format!("--etcd-servers=http://{etcd_address}"),
            &format!("--bind-address={}", api_address.ip()),
            &format!("--advertise-address={}", api_address.ip()),
            &format!("--secure-port={}", api_address.port()),
            &format!("--cert-dir={}", directory.path().display()),
            &format!("--token-auth-file={token_file}"),
            &format!("--service-account-key-file={private_key}"),
            &format!("--service-account-signing-key-file={private_key}"),
            "--service-account-issuer=https://example.test",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--authorization-mode=RBAC",
            // Without this flag, kube-apiserver rejects a loopback advertise address.
            "--endpoint-reconciler-type=none",
        ]);
        let mut server = Process::spawn(&server_spec).unwrap();
        server.wait_for_output("Serving securely").await.unwrap();

        let configuration = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {
                "cluster": "test", "user": "test", "namespace": NAMESPACE,
            }}],
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://{api_address}"), "certificate-authority": "apiserver.crt",
            }}],
            "users": [{"name": "test", "user": {"token": token}}],
        });
        write_file("kubeconfig", configuration.to_string());
        let cluster = Self {
            url: format!("https://{api_address}"),
            _servers: [etcd, server],
            directory,
        };
        let check_readiness = async || cluster.run_kubectl(&["get", "--raw=/readyz"]).await.ok();
        wait_until("the API server", check_readiness).await.unwrap();
        cluster
    }

    /// Returns the PEM file that verifies the API server.
    pub fn get_ca_path(&self) -> PathBuf {
        self.directory.path().join("apiserver.crt")
    }

    /// Runs `spec` in the workspace root, with a kubeconfig that contains only this cluster.
    pub async fn run_command(&self, spec: ProcessSpec) -> Result<String, String> {
        let spec = spec
            .env("HOME", self.directory.path())
            .env("KUBECONFIG", self.directory.path().join("kubeconfig"));
        capture_output(set_workspace_directory(spec)).await
    }

    pub async fn run_kubectl(&self, args: &[&str]) -> Result<String, String> {
        self.run_command(ProcessSpec::from_program("kubectl").args(args))
            .await
    }

    /// Returns the namespace's objects of the comma-separated `kinds`.
    pub async fn list_objects(&self, kinds: &str) -> Vec<Value> {
        let list = self.run_kubectl(&["get", kinds, "--output=json"]).await;
        let list: Value = serde_json::from_str(&list.unwrap()).unwrap();
        get_items(&list["items"]).to_vec()
    }

    /// Creates a pod of `deployment` in a dry run, as its controller would. Pod security is
    /// enforced only on pods.
    pub async fn admit_pod(&self, deployment: &Value) -> Result<String, String> {
        let mut spec = deployment["spec"]["template"]["spec"].clone();
        // The priority class does not exist in this cluster.
        spec["priorityClassName"] = Value::Null;
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": spec});
        let path = self.directory.path().join("pod.json");
        fs::write(&path, pod.to_string()).unwrap();
        let filename_flag = format!("--filename={}", path.display());
        self.run_kubectl(&[
            "create",
            "--dry-run=server",
            "--warnings-as-errors",
            &filename_flag,
        ])
        .await
    }
}

/// Returns the items of `list`, or an empty slice if it is absent: Kubernetes omits empty lists.
pub fn get_items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Returns free ports on a random loopback IP address, so that no other test binds them before they
/// are used.
fn find_free_addresses() -> [SocketAddr; 3] {
    let ip_address = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), 1);
    let listeners = [(); 3].map(|()| TcpListener::bind((ip_address, 0)).unwrap());
    listeners.map(|listener| listener.local_addr().unwrap())
}
