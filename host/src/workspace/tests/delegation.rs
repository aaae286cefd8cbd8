//! The copies that delegated tasks work in, and their merges.

use super::*;

const CREATE_FILES_SCRIPT: &str = "mkdir -p src; seq 1 20 >src/numbers; echo old >old";

/// Returns a fixture for each kind of tree, in which `parent` has run and left uncommitted work.
async fn create_fixtures() -> Vec<WorkspaceFixture> {
    let fixtures = vec![
        WorkspaceFixture::with_repository(None),
        WorkspaceFixture::with_repository(Some(WorkspaceMode::Shared)),
        WorkspaceFixture::new(Some(WorkspaceMode::Shared), "", "."),
        WorkspaceFixture::new(Some(WorkspaceMode::Directory), "", "."),
    ];
    for fixture in &fixtures {
        let script =
            format!("{CREATE_FILES_SCRIPT}; echo plan >plan; echo note >\"$RUN_DIR/note\"");
        fixture.execute_step(&build_step("parent"), &script).await;
    }
    fixtures
}

fn build_child_step(id: &str, parent_id: &str) -> Step {
    Step {
        base_origin_run_id: parent_id.into(),
        ..build_step(id)
    }
}

fn build_merge_step(step: Step, child_ids: &[&str]) -> Step {
    Step {
        merge_origin_run_ids: child_ids.iter().map(|id| id.to_string()).collect(),
        ..step
    }
}

#[tokio::test]
async fn parallel_children_start_from_the_parents_state_and_are_merged_once() {
    for fixture in create_fixtures().await {
        let scripts = [
            (
                "first",
                "sed s/^2$/two/ src/numbers >new; mv new src/numbers; rm old; mkdir old; touch old/file",
            ),
            (
                "second",
                "sed s/^19$/nineteen/ src/numbers >new; mv new src/numbers; touch tool; chmod +x tool; ln -s plan link; echo more >>\"$RUN_DIR/note\"",
            ),
            ("idle", "true"),
        ];
        for (id, script) in scripts {
            let script = format!("cat plan old \"$RUN_DIR/note\" | xargs; {script}");
            let (output, state) = fixture
                .execute_step(&build_child_step(id, "parent"), &script)
                .await;
            assert_eq!(
                (output.as_str(), state.has_work),
                ("plan old note", id != "idle")
            );
            fixture.finish_run(id);
        }
        let merge_step = build_merge_step(build_step("parent"), &["first", "second", "idle"]);
        let script = r#"test -x tool; test -L link; test -f old/file; grep -h '[a-z]' src/numbers "$RUN_DIR/note" | xargs; rm tool"#;
        assert_eq!(
            fixture.execute_step(&merge_step, script).await.0,
            "two nineteen note more"
        );
        assert_eq!(
            fixture.execute_step(&merge_step, "test ! -e tool").await.0,
            ""
        );

        let entries = fixture.list_work_directory();
        assert!(
            entries.split(' ').all(|name| name.contains("parent")),
            "{entries}"
        );
    }
}

#[tokio::test]
async fn a_conflict_keeps_both_versions_and_is_reported_on_every_attempt() {
    for fixture in create_fixtures().await {
        for (id, script) in [
            ("first", "echo first >plan; echo edited >old"),
            ("second", "echo second >plan; rm old"),
        ] {
            fixture
                .execute_step(&build_child_step(id, "parent"), script)
                .await;
            fixture.finish_run(id);
        }
        let merge_step = build_merge_step(build_step("parent"), &["first", "second"]);
        let script = r#"cat plan old "$RUN_DIR"/.copse-unmerged/second/*/plan | xargs"#;
        let (output, _) = fixture.execute_step(&merge_step, script).await;
        assert!(output.starts_with("first edited second\n\n"), "{output}");
        assert_eq!(output.matches("Conflict in").count(), 2, "{output}");
        assert!(
            output.contains("Delegated run second") && !output.contains("run first"),
            "{output}"
        );
        assert_eq!(fixture.execute_step(&merge_step, script).await.0, output);
        assert_ne!(
            fixture.clean_workspace("second", CleanupLevel::Merged),
            KeptWork::default()
        );
    }
}

#[tokio::test]
async fn a_grandchilds_work_reaches_the_root() {
    for fixture in create_fixtures().await {
        let child_step = build_child_step("child", "parent");
        fixture.execute_step(&child_step, "echo child >>plan").await;
        fixture
            .execute_step(
                &build_child_step("grandchild", "child"),
                "echo grandchild >>plan",
            )
            .await;
        fixture.finish_run("grandchild");
        fixture
            .execute_step(&build_merge_step(child_step, &["grandchild"]), "true")
            .await;
        fixture.finish_run("child");

        let merge_step = build_merge_step(build_step("parent"), &["child"]);
        assert_eq!(
            fixture.execute_step(&merge_step, "xargs <plan").await.0,
            "plan child grandchild"
        );
    }
}

#[tokio::test]
async fn delegation_in_place_changes_neither_the_index_nor_a_ref() {
    let setup_script = format!(
        "{CREATE_REPOSITORY_SCRIPT}; echo stashed >old; git stash -q; echo staged >src/new; git add src/new"
    );
    let fixture = WorkspaceFixture::new(Some(WorkspaceMode::Shared), &setup_script, "src");
    let read_git_state =
        || fixture.run_in_project("cksum .git/index .git/HEAD; git for-each-ref; git stash list");
    let git_state = read_git_state();

    let running_parent = fixture.prepare_step(&build_step("parent")).await;
    let script = "cat new; echo child >new; echo child >../old; git commit -qam work; mkdir build; touch build/report";
    let (output, _) = fixture
        .execute_step(&build_child_step("child", "parent"), script)
        .await;
    assert_eq!(output, "staged");
    running_parent.inspect_files().await;
    fixture.finish_run("child");

    let merge_step = build_merge_step(build_step("parent"), &["child"]);
    let script = r#"test -f "$RUN_DIR/.copse-unmerged/child/ignored/src/build/report"; cat new ../old | xargs"#;
    let (output, _) = fixture.execute_step(&merge_step, script).await;
    assert!(
        output.starts_with("child child\n") && output.contains("Git ignores"),
        "{output}"
    );
    assert_eq!(read_git_state(), git_state);
}

#[tokio::test]
async fn a_merge_writes_nothing_through_a_symbolic_link() {
    for fixture in create_fixtures().await {
        let outside_directory = tempfile::tempdir().unwrap();
        let script = "mkdir output; touch output/file";
        fixture
            .execute_step(&build_child_step("child", "parent"), script)
            .await;
        let script = format!("ln -s '{}' output", outside_directory.path().display());
        fixture.execute_step(&build_step("parent"), &script).await;

        let merge_step = build_merge_step(build_step("parent"), &["child"]);
        let (output, _) = fixture.execute_step(&merge_step, "true").await;
        assert!(output.contains("Conflict in"), "{output}");
        assert_eq!(fs::read_dir(outside_directory.path()).unwrap().count(), 0);
    }
}
