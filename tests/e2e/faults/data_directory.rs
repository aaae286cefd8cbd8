//! A data directory is rejected if one service's SQLite file is missing and the other service's
//! file has data. Every valid directory opens.

use std::{collections::BTreeMap, ffi::OsString, fs, path::Path};

use copse_proto::v1::{
    Node, SaveWorkflowRequest, Workflow, workflow_service_client::WorkflowServiceClient,
};
use copse_tests::{Binary, ProcessSpec, Server, Storage, find_free_addresses, release};

use super::stores::{assert_bots_exist, build_serve_spec, register_bot};

fn build_service_spec(name: &str, directory: &Path) -> ProcessSpec {
    let spec = match name {
        "tree" => ProcessSpec::from_binary(Binary::Tree).unwrap(),
        // `SaveWorkflow` does not call the tree service.
        _ => ProcessSpec::from_binary(Binary::Workflow)
            .unwrap()
            .arg(format!(
                "--tree-url=http://{}",
                find_free_addresses::<1>()[0]
            )),
    };
    spec.arg("--data").arg(directory)
}

async fn write_to_store(name: &str, server: &Server) {
    if name == "tree" {
        return register_bot(server, 0).await.unwrap();
    }
    let node = Node {
        id: "work".into(),
        ..Default::default()
    };
    let request = SaveWorkflowRequest {
        workflow: Some(Workflow {
            id: "saved".into(),
            nodes: vec![node],
            ..Default::default()
        }),
        ..Default::default()
    };
    let mut workflow_client = WorkflowServiceClient::new(server.create_channel());
    workflow_client.save_workflow(request).await.unwrap();
}

/// Returns the contents of each file in `directory`, except the `-shm` files: they are indexes,
/// which any reader may rebuild.
fn read_files(directory: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    entries
        .filter(|entry| !entry.path().to_string_lossy().ends_with("-shm"))
        .map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap()))
        .collect()
}

async fn assert_rejected(spec: ProcessSpec, directory: &Path, name: &str) {
    let files = read_files(directory);
    let error = format!("{:#}", Server::start(spec).await.unwrap_err());
    let expected = format!("{name}.db is missing or empty, but");
    assert!(error.contains(&expected), "{error}");
    assert!(read_files(directory) == files, "the directory was changed");
}

#[tokio::test]
async fn a_missing_store_beside_a_non_empty_one_is_rejected() {
    for (name, is_killed) in [("tree", true), ("workflow", false)] {
        let directory = tempfile::tempdir().unwrap();
        let directory = directory.path();
        let combined_spec = build_serve_spec([Path::new("--data"), directory]);
        let mut server = Server::start(combined_spec.clone()).await.unwrap();
        write_to_store("tree", &server).await;
        write_to_store("workflow", &server).await;
        // A killed server leaves its commits in the `-wal` files.
        if is_killed {
            server.process.kill().unwrap();
        } else {
            assert!(server.process.terminate().await.unwrap().success());
        }

        let path = directory.join(format!("{name}.db"));
        fs::write(&path, "").unwrap();
        assert_rejected(combined_spec.clone(), directory, name).await;
        assert_rejected(build_service_spec(name, directory), directory, name).await;
        fs::remove_file(&path).unwrap();
        assert_rejected(build_service_spec(name, directory), directory, name).await;
        fs::remove_file(path.with_extension("lock")).unwrap();
        assert_rejected(combined_spec, directory, name).await;

        fs::write(path.with_extension("new"), "").unwrap();
        server.restart().await.unwrap();
        write_to_store(name, &server).await;
        assert_bots_exist(&server, 1).await;
        assert!(!path.with_extension("new").exists());
    }
}

#[tokio::test]
async fn a_released_store_without_its_tree_database_is_rejected() {
    let storage = Storage::create_sqlite().unwrap();
    release::restore_store(&storage).await.unwrap();
    let Storage::Sqlite(directory) = &storage else {
        unreachable!("the storage is SQLite");
    };
    fs::remove_file(directory.path().join("tree.db")).unwrap();
    assert_rejected(
        build_serve_spec(storage.to_args()),
        directory.path(),
        "tree",
    )
    .await;
}

#[tokio::test]
async fn a_service_may_first_start_beside_a_non_empty_store() {
    for (first_name, second_name, has_crashed) in
        [("tree", "workflow", false), ("workflow", "tree", true)]
    {
        let directory = tempfile::tempdir().unwrap();
        let start_service = |name| Server::start(build_service_spec(name, directory.path()));
        let mut first_server = start_service(first_name).await.unwrap();
        write_to_store(first_name, &first_server).await;
        // The directory contains only this service's store.
        first_server.restart().await.unwrap();
        if has_crashed {
            // A crash during the first start leaves these files.
            for extension in ["new", "lock", "db"] {
                fs::write(
                    directory.path().join(second_name).with_extension(extension),
                    "",
                )
                .unwrap();
            }
        }
        let mut second_server = start_service(second_name).await.unwrap();
        second_server.restart().await.unwrap();
        write_to_store(second_name, &second_server).await;
    }
}
