//! Writes the files of a pod's volume, as a kubelet would.

use std::{fs, path::Path};

use serde_json::Value;

use super::{
    cluster::{Cluster, get_items},
    kubelet::get_string,
};

/// Creates `directory` with the content of `volume`. A volume that is neither a Secret nor projected
/// is empty.
pub async fn write_volume(
    cluster: &Cluster,
    volume: &Value,
    service_account: &str,
    directory: &Path,
) {
    fs::create_dir_all(directory).unwrap();
    let write_file = |path: &str, content: &str| fs::write(directory.join(path), content).unwrap();
    for item in get_items(&volume["secret"]["items"]) {
        let content = read_secret(cluster, &volume["secret"]["secretName"], &item["key"]).await;
        write_file(get_string(&item["path"]), &content);
    }
    for source in get_items(&volume["projected"]["sources"]) {
        if let Some(projection) = source.get("serviceAccountToken") {
            let audience = projection["audience"].as_str();
            let audience_flag = audience.map(|audience| format!("--audience={audience}"));
            let mut args = vec!["create", "token", service_account];
            args.extend(audience_flag.as_deref());
            let token = cluster.run_kubectl(&args).await.unwrap();
            write_file(get_string(&projection["path"]), token.trim());
            continue;
        }
        let name = get_string(&source["configMap"]["name"]);
        let config_map = cluster
            .run_kubectl(&["get", "configmap", name, "--output=json"])
            .await;
        let config_map: Value = serde_json::from_str(&config_map.unwrap()).unwrap();
        let (files, items) = (
            &config_map["data"],
            get_items(&source["configMap"]["items"]),
        );
        for item in items {
            write_file(
                get_string(&item["path"]),
                get_string(&files[get_string(&item["key"])]),
            );
        }
        if items.is_empty() {
            for (key, content) in files.as_object().unwrap() {
                write_file(key, get_string(content));
            }
        }
    }
}

pub async fn read_secret(cluster: &Cluster, name: &Value, key: &Value) -> String {
    let template = format!("--template={{{{index .data {key} | base64decode}}}}");
    let get_args = ["get", "secret", get_string(name), &template];
    cluster.run_kubectl(&get_args).await.unwrap()
}
