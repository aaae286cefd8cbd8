//! Calls the RPCs of backups and namespaces for `every_rpc`.

use serde_json::json;

use super::client::DefaultClient;

/// Backs up, deletes and restores `namespace`, which is the client's and has rows larger than a block.
pub async fn call_namespace_rpcs(client: &mut DefaultClient, namespace: &str) {
    let expected_runs = client.call("ListRuns", json!({})).await["runs"].take();
    let blocks = client.collect_stream("BackUpNamespace").await;
    assert!(blocks.len() > 4);
    client
        .call("DeleteNamespace", json!({"name": namespace}))
        .await;
    let response = client.call("ListNamespaces", json!({})).await;
    assert_eq!(response["namespaces"][0]["name"], namespace);
    assert_ne!(response["namespaces"][0]["hasData"], true);

    for core_blocks in blocks.chunk_by(|left, right| left["core"] == right["core"]) {
        for (index, block) in core_blocks.iter().enumerate() {
            let mut request = block.clone();
            (request["operationId"], request["blockIndex"]) = (json!("restore"), json!(index));
            client.call("UploadBackupBlock", request).await;
        }
    }
    let revocations: Vec<_> = (0..1000)
        .map(|index| json!({"holder": format!("holder{index}"), "namespace": namespace}))
        .collect();
    client
        .call("RestoreRevocations", json!({"revocations": revocations}))
        .await;
    client
        .call("RestoreNamespace", json!({"operationId": "restore"}))
        .await;
    let runs = client.call("ListRuns", json!({})).await["runs"].take();
    assert_eq!(
        runs.as_array().unwrap().len(),
        expected_runs.as_array().unwrap().len()
    );
}
