//! Checks the Compose file through `docker-compose config`.

use copse_tests::ProcessSpec;
use serde_json::Value;

use super::{capture_output, set_workspace_directory};

const SECRET_NAMES: [&str; 4] = [
    "COPSE_KEY",
    "POSTGRES_PASSWORD",
    "PHOENIX_SECRET",
    "PHOENIX_ADMIN_SECRET",
];

/// Returns the resolved configuration. Each secret's value is its name, except that
/// `missing_secret` is empty.
async fn read_config(missing_secret: Option<&str>) -> Result<String, String> {
    let mut compose_spec = ProcessSpec::from_program("docker-compose")
        .args(["--file=deploy/compose.yaml", "--env-file=/dev/null"])
        .args(["config", "--format=json"]);
    for name in SECRET_NAMES {
        compose_spec = compose_spec.env(
            name,
            if missing_secret == Some(name) {
                ""
            } else {
                name
            },
        );
    }
    capture_output(set_workspace_directory(compose_spec)).await
}

#[tokio::test]
#[ignore = "needs docker-compose"]
async fn the_compose_file_has_no_default_secret_and_publishes_only_on_loopback() {
    for name in SECRET_NAMES {
        let error = read_config(Some(name)).await.unwrap_err();
        assert!(error.contains(name), "{error}");
    }

    let config: Value = serde_json::from_str(&read_config(None).await.unwrap()).unwrap();
    let phoenix = &config["services"]["phoenix"]["environment"];
    assert_eq!(phoenix["PHOENIX_ENABLE_AUTH"], "true");
    assert_eq!(
        phoenix["PHOENIX_DEFAULT_ADMIN_INITIAL_PASSWORD"],
        "PHOENIX_ADMIN_SECRET"
    );
    assert_eq!(
        config["services"]["copse"]["environment"]["OTEL_EXPORTER_OTLP_HEADERS"],
        "authorization=Bearer%20PHOENIX_ADMIN_SECRET"
    );
    let services = config["services"].as_object().unwrap().values();
    let ports = services.filter_map(|service| service["ports"].as_array());
    let addresses: Vec<_> = ports.flatten().map(|port| &port["host_ip"]).collect();
    assert_eq!(addresses, ["127.0.0.1"; 2]);
}
