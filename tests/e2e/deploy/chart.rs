//! Lints the Helm chart, installs it in a restricted namespace, and runs the installed pods as
//! processes.

use std::fs;

use copse_proto::v1::{RunStatus, WaitRunRequest, workflow_service_client::WorkflowServiceClient};
use copse_runtime::{Routes, auth::with_token};
use copse_tests::{
    Binary, Collector, OtlpProtocol, Process, ProcessSpec, SIGNING_KEY, WAIT_TIMEOUT,
};
use tonic::Code;

use super::{
    build_documented_shell, capture_output,
    chart_routing::assert_traffic_reaches_pods,
    cluster::{Cluster, NAMESPACE, get_items},
    kubelet::Kubelet,
    set_workspace_directory,
};
use crate::{api::build_start_request, tls::Certificates};

const CHART: &str = "deploy/helm/copse";
const REQUIRED_VALUES: &str = "--values=tests/e2e/deploy/required.yaml";
const ALL_VALUES: &str = "--values=tests/e2e/deploy/everything.yaml";

fn build_helm_spec(args: &[&str]) -> ProcessSpec {
    ProcessSpec::from_program("helm").args(args)
}

async fn run_helm_without_cluster(args: &[&str]) -> Result<String, String> {
    capture_output(set_workspace_directory(
        build_helm_spec(args).env("KUBECONFIG", "/dev/null"),
    ))
    .await
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_chart_passes_lint_and_reports_each_missing_or_invalid_value() {
    for values in [REQUIRED_VALUES, ALL_VALUES] {
        let lint_args = ["lint", "--strict", CHART, REQUIRED_VALUES, values];
        run_helm_without_cluster(&lint_args).await.unwrap();
    }

    let error = run_helm_without_cluster(&["template", CHART])
        .await
        .unwrap_err();
    for name in [
        "image.repository",
        "key.existing",
        "database.existing",
        "tls.existing",
    ] {
        assert!(error.contains(name), "{error}");
    }
    for (setting, expected_text) in [
        ("tree.replica=3", "replica"),
        ("drainDelay=10s", "drainDelay"),
        ("tree.autoscaling.minReplicas=9", "tree.autoscaling.max"),
        ("tree.resources.requests=null", "requests.cpu"),
        ("metrics.enabled=false", "metrics.enabled=true"),
        ("ingress.host=", "Set ingress.host"),
        ("ingress.host=*.example.test", "host"),
        ("hosts.args=null", "args"),
    ] {
        let template_args = [
            "template",
            CHART,
            REQUIRED_VALUES,
            ALL_VALUES,
            "--set",
            setting,
        ];
        let error = run_helm_without_cluster(&template_args).await.unwrap_err();
        assert!(error.contains(expected_text), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs helm, kubectl, kube-apiserver, etcd, openssl and PostgreSQL's programs"]
async fn the_chart_installs_under_the_restricted_profile_and_its_pods_run_a_workflow() {
    let (cluster, tls) = (Cluster::start().await, Certificates::new());
    let collector = Collector::start(OtlpProtocol::Http).await.unwrap();
    let postgres = tls.start_postgres().await;
    let database_url = postgres.get_url().replace("127.0.0.1", "localhost");

    let install_spec = build_documented_shell("Kubernetes").env("IMAGE", "example.test/copse");
    let helm_output = cluster
        .run_command(install_spec.env("DATABASE_URL", &database_url))
        .await;
    assert_release_is_accepted(&cluster, &helm_output.unwrap(), 9).await;
    let kubelet = Kubelet::start(&cluster, &collector).await;
    let self_signed_certificates = Certificates::new();
    let installed_ca = kubelet.pods[2].resolve_path("/etc/copse/tls/ca.crt");
    fs::copy(installed_ca, self_signed_certificates.get_path("ca")).unwrap();
    let host = start_outside_host(&kubelet, "https", &self_signed_certificates).await;
    assert_workflow_completes(&kubelet, "https", &self_signed_certificates).await;
    drop((host, kubelet));

    assert_release_is_accepted(&cluster, &upgrade_release(&cluster, &[]).await, 9).await;
    let kubelet = Kubelet::start(&cluster, &collector).await;
    let host = start_outside_host(&kubelet, "http", &tls).await;
    assert_workflow_completes(&kubelet, "http", &tls).await;
    drop((host, kubelet));

    let format_file_flag =
        |key, name| format!("--from-file={key}={}", tls.get_path(name).display());
    let create_secret_spec = ProcessSpec::from_program("kubectl").args([
        "create",
        "secret",
        "generic",
        "everything",
        &format!("--from-literal=signing={SIGNING_KEY}"),
        &format!("--from-literal=postgres={database_url}"),
        &format_file_flag("tls.crt", "cert"),
        &format_file_flag("tls.key", "key"),
        &format_file_flag("ca.crt", "ca"),
    ]);
    cluster.run_command(create_secret_spec).await.unwrap();
    create_controller_objects(&cluster).await;
    let jwks_flag = format!(
        "--set=identity.kubernetes.jwksUrl={}/openid/v1/jwks",
        cluster.url
    );
    let helm_output = upgrade_release(&cluster, &[ALL_VALUES, &jwks_flag]).await;
    assert_release_is_accepted(&cluster, &helm_output, 11).await;
    assert_traffic_reaches_pods(&cluster).await;
    assert_eq!(
        cluster.list_objects("horizontalpodautoscalers").await.len(),
        3
    );
    let mut kubelet = Kubelet::start(&cluster, &collector).await;
    let (mut host, _host_files) = kubelet.start_host().await;
    assert_workflow_completes(&kubelet, "https", &tls).await;
    assert!(host.terminate().await.unwrap().success());
    for pod in kubelet.pods.iter_mut().rev() {
        assert!(pod.server.process.terminate().await.unwrap().success());
    }
    assert!(!collector.get_spans().is_empty());

    let (tree, untrusted_certificates) = (&mut kubelet.pods[0], Certificates::new());
    fs::copy(
        untrusted_certificates.get_path("ca"),
        tree.resolve_path("/etc/copse/database/ca.crt"),
    )
    .unwrap();
    let error = tree.server.restart().await.unwrap_err().to_string();
    assert!(error.contains("certificate"), "{error}");

    assert_root_pod_is_rejected(&cluster).await;
}

/// Creates the objects that a real cluster's controller manager and Prometheus Operator provide.
async fn create_controller_objects(cluster: &Cluster) {
    let ca_flag = format!("--from-file=ca.crt={}", cluster.get_ca_path().display());
    let crd_flag = "--filename=tests/e2e/deploy/service_monitor_crd.yaml";
    for args in [
        &["create", "configmap", "kube-root-ca.crt", &ca_flag][..],
        &["create", crd_flag],
        &[
            "wait",
            "--for=condition=Established",
            "--timeout=4m",
            crd_flag,
        ],
    ] {
        cluster.run_kubectl(args).await.unwrap();
    }
}

async fn upgrade_release(cluster: &Cluster, flags: &[&str]) -> String {
    let upgrade_spec = build_helm_spec(&["upgrade", "copse", CHART, REQUIRED_VALUES]).args(flags);
    cluster.run_command(upgrade_spec).await.unwrap()
}

fn has_warning(helm_output: &str) -> bool {
    helm_output.to_lowercase().contains("warning")
}

async fn assert_release_is_accepted(cluster: &Cluster, helm_output: &str, object_count: usize) {
    assert!(!has_warning(helm_output), "{helm_output}");
    let objects = cluster.list_objects("deployments,poddisruptionbudgets,networkpolicies");
    let objects = objects.await;
    assert_eq!(objects.len(), object_count);
    for object in &objects {
        if object["kind"] == "Deployment" {
            cluster.admit_pod(object).await.unwrap();
        }
        for rule in get_items(&object["spec"]["ingress"]) {
            assert!(
                !get_items(&rule["from"]).is_empty(),
                "an ingress rule allows every source: {object}"
            );
        }
    }
}

async fn assert_root_pod_is_rejected(cluster: &Cluster) {
    let helm_output = upgrade_release(cluster, &["--set=podSecurityContext.runAsUser=0"]).await;
    assert!(
        has_warning(&helm_output) && helm_output.contains("PodSecurity"),
        "{helm_output}"
    );
    let deployments = cluster.list_objects("deployments").await;
    let error = cluster.admit_pod(&deployments[0]).await.unwrap_err();
    assert!(error.contains("violates PodSecurity"), "{error}");
}

fn resolve_gateway_url(kubelet: &Kubelet<'_>, scheme: &str) -> String {
    kubelet.resolve_url(&format!("{scheme}://copse-gateway.{NAMESPACE}.svc:7070"))
}

async fn create_token(kubelet: &Kubelet<'_>, kind: &str) -> String {
    let spec = ProcessSpec::from_binary(Binary::Copse).unwrap();
    let token_spec = kubelet.pods[2].build_exec_spec(spec.args(["token", "--kind", kind]));
    capture_output(token_spec).await.unwrap().trim().to_owned()
}

/// Starts a host that is not one of the chart's, with a token that the gateway's pod signed.
async fn start_outside_host(kubelet: &Kubelet<'_>, scheme: &str, tls: &Certificates) -> Process {
    let url = resolve_gateway_url(kubelet, scheme);
    let host_spec = ProcessSpec::from_binary(Binary::Copse)
        .unwrap()
        .args(["host", "--exec=echo ok", "--work-dir=.", "--address", &url])
        .env("COPSE_TOKEN", create_token(kubelet, "host").await)
        .env("COPSE_TLS_CA", tls.get_path("ca"));
    Process::spawn(&host_spec).unwrap()
}

async fn assert_workflow_completes(kubelet: &Kubelet<'_>, scheme: &str, tls: &Certificates) {
    let url = resolve_gateway_url(kubelet, scheme);
    let start_run = async |routes: Routes| {
        let mut workflow_client = WorkflowServiceClient::new(routes);
        workflow_client
            .start_run(build_start_request("weekly", "Report on this week"))
            .await
    };
    let error = start_run(tls.create_client(&url)).await.unwrap_err();
    assert_eq!(error.code(), Code::Unauthenticated);

    let owner_routes = with_token(
        tls.create_client(&url),
        &create_token(kubelet, "owner").await,
    )
    .unwrap();
    let start_response = start_run(owner_routes.clone()).await.unwrap();
    let wait_request = WaitRunRequest {
        run: start_response.into_inner().run.unwrap().id,
        wait: WAIT_TIMEOUT.try_into().ok(),
    };
    let wait_result = WorkflowServiceClient::new(owner_routes)
        .wait_run(wait_request)
        .await;
    let run = wait_result.unwrap().into_inner().run.unwrap();
    assert_eq!(run.status(), RunStatus::Done, "{:?}", run.failure);
}
