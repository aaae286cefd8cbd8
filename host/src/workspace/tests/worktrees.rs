//! The creation, inspection and cleanup of workspaces.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::*;

#[tokio::test]
async fn concurrent_runs_end_as_separate_branches_and_run_no_hook() {
    let fixture = WorkspaceFixture::with_repository(None);
    fixture.run_in_project(
        "mkdir -p .git/hooks; cd .git/hooks
         for hook in post-checkout pre-commit; do echo 'exit 1' >$hook; chmod +x $hook; done",
    );
    let ids: Vec<_> = (0..6).map(|index| format!("run{index}")).collect();
    let steps: Vec<_> = ids.iter().map(|id| build_step(id)).collect();
    let workspaces = join_all(steps.iter().map(|step| fixture.prepare_step(step))).await;
    for (id, workspace) in ids.iter().zip(workspaces) {
        fs::write(workspace.working_directory.join(id), "work").unwrap();
        let state = workspace.inspect_files().await;
        assert_eq!(
            (state.has_work, &state.branch),
            (true, &format!("copse/{id}"))
        );
        assert_eq!(fixture.finish_run(id).branch, Some(state.branch));
        assert_eq!(
            fixture.run_in_project(&format!("git diff --name-only main copse/{id}")),
            *id
        );
    }
    assert_eq!(fixture.run_in_project("git status --porcelain"), "");
}

#[tokio::test]
async fn a_workspace_without_work_leaves_nothing() {
    let fixture = WorkspaceFixture::with_repository(None);
    let (output, state) = fixture.execute_step(&build_step("run"), "cat old").await;
    assert_eq!((output.as_str(), state.has_work), ("old", false));

    assert_eq!(fixture.finish_run("run"), KeptWork::default());
    assert_eq!(fixture.list_branches(), "main");
    assert_eq!(fixture.run_in_project("git worktree list | grep -c ."), "1");
    assert_eq!(fixture.list_work_directory(), "");
}

#[tokio::test]
async fn uncommitted_and_unmerged_work_outlives_the_runs_expiry() {
    for script in [
        "echo new >new",
        "rm old",
        "git commit -q --allow-empty -m work",
        "git checkout -q --detach; git commit -q --allow-empty -m work",
        "git commit -q --allow-empty -m work; git checkout -q --detach main",
        "git init -q nested",
    ] {
        let fixture = WorkspaceFixture::with_repository(None);
        let (_, state) = fixture.execute_step(&build_step("run"), script).await;
        assert!(state.has_work, "{script}");
        let kept_work = fixture.clean_workspace("run", CleanupLevel::Expired);
        assert_eq!(
            kept_work.tree_directory,
            Some(state.path.into()),
            "{script}"
        );
        assert_eq!(fixture.list_branches(), "copse/run main", "{script}");
    }
}

#[tokio::test]
async fn a_run_directory_expires_unless_it_holds_a_repository() {
    for (script, is_kept) in [("touch result", false), ("git init -q clones/app", true)] {
        let fixture = WorkspaceFixture::new(None, "", ".");
        let (_, state) = fixture.execute_step(&build_step("run"), script).await;
        fixture.clean_workspace("run", CleanupLevel::Expired);
        assert_eq!(Path::new(&state.path).exists(), is_kept);
    }
}

#[tokio::test]
async fn a_merged_worktree_is_deleted_and_its_ignored_files_only_at_expiry() {
    for (script, level) in [
        ("echo new >new", CleanupLevel::Merged),
        (
            "echo new >new; mkdir build; touch build/report",
            CleanupLevel::Expired,
        ),
    ] {
        let fixture = WorkspaceFixture::with_repository(None);
        fixture.execute_step(&build_step("run"), script).await;
        fixture.finish_run("run");
        assert_ne!(fixture.clean_workspace("run", level), KeptWork::default());

        fixture.run_in_project("git merge -q copse/run");
        assert_ne!(
            fixture.clean_workspace("run", CleanupLevel::Unchanged),
            KeptWork::default()
        );
        let is_deleted =
            fixture.clean_workspace("run", CleanupLevel::Merged) == KeptWork::default();
        assert_eq!(is_deleted, level == CleanupLevel::Merged);
        fixture.clean_workspace("run", level);
        assert_eq!(
            (fixture.list_branches(), fixture.list_work_directory()),
            ("main".into(), "".into())
        );
    }
}

#[tokio::test]
async fn a_deleted_worktree_is_restored_only_if_its_branch_has_all_the_work() {
    let fixture = WorkspaceFixture::with_repository(None);
    let step = build_step("run");
    let (_, state) = fixture
        .execute_step(&step, "echo new >new; git add .; git commit -qm new")
        .await;
    fs::remove_dir_all(&state.path).unwrap();
    assert_eq!(
        fixture.execute_step(&step, "cat new; touch newer").await.0,
        "new"
    );

    fs::remove_dir_all(&state.path).unwrap();
    fixture.clean_workspace("run", CleanupLevel::Unchanged);
    let workspace = fixture.workspaces.acquire_workspace(&step).await.unwrap();
    assert_eq!(workspace.lost_directory, Some(state.path.into()));
    assert!(!workspace.initial_state.has_work);
}

#[tokio::test]
async fn a_deleted_run_directory_that_held_files_is_lost() {
    let fixture = WorkspaceFixture::new(None, "", ".");
    let (_, state) = fixture.execute_step(&build_step("run"), "touch new").await;
    assert_eq!(
        Path::new(&state.path),
        fixture.workspaces.root().join("run")
    );
    fs::remove_dir_all(&state.path).unwrap();

    let workspace = fixture
        .workspaces
        .acquire_workspace(&build_step("run"))
        .await;
    assert_eq!(workspace.unwrap().lost_directory, Some(state.path.into()));
}

#[tokio::test]
async fn steps_run_in_the_hosts_subdirectory_unless_git_ignores_it() {
    for (subdirectory, expected_path) in [
        ("src", "run.worktree/src"),
        ("untracked", "run.worktree/untracked"),
        ("build", "run"),
    ] {
        let script = format!("{CREATE_REPOSITORY_SCRIPT}; mkdir -p {subdirectory}");
        let fixture = WorkspaceFixture::new(None, &script, subdirectory);
        let (output, state) = fixture.execute_step(&build_step("run"), "pwd -P").await;
        assert_eq!(
            Path::new(&output),
            fixture.workspaces.root().join(expected_path)
        );
        assert!(!state.has_work);
    }
}

#[tokio::test]
async fn the_branches_of_a_repository_with_no_commit_can_be_merged() {
    let fixture = WorkspaceFixture::new(None, "git init -q -b main", ".");
    for id in ["first", "second"] {
        fixture
            .execute_step(&build_step(id), &format!("touch {id}"))
            .await;
        fixture.finish_run(id);
    }
    let script = "git merge -q copse/first; git merge -q --no-edit copse/second; ls | xargs";
    assert_eq!(fixture.run_in_project(script), "first second");
}

#[tokio::test]
async fn an_existing_branch_is_never_reused() {
    for (existing_branch, expected_branch) in [("copse", "copse-run"), ("copse/run", "copse/run-2")]
    {
        let fixture = WorkspaceFixture::with_repository(None);
        fixture.run_in_project(&format!("git branch {existing_branch}"));
        let (_, state) = fixture.execute_step(&build_step("run"), "true").await;
        assert_eq!(state.branch, expected_branch);
        fixture.finish_run("run");
        assert_eq!(fixture.list_branches(), format!("{existing_branch} main"));
    }
}

#[tokio::test]
async fn a_host_of_another_repository_replaces_an_unchanged_worktree() {
    let first = WorkspaceFixture::with_repository(None);
    let mut second = WorkspaceFixture::new(
        None,
        "git init -q; touch other; git add .; git commit -qm other",
        ".",
    );
    second.workspaces = create_workspaces(None, first.workspaces.root(), &second.project_directory);
    assert_ne!(
        first.workspaces.get_root_id(),
        second.workspaces.get_root_id()
    );

    first.execute_step(&build_step("run"), "true").await;
    assert_eq!(
        second.execute_step(&build_step("run"), "ls").await.0,
        "other"
    );
    assert_eq!(first.list_branches(), "main");
}

#[tokio::test]
async fn a_shared_directory_has_work_once_a_step_changes_it() {
    let fixture = WorkspaceFixture::with_repository(Some(WorkspaceMode::Shared));
    // The file system's clock must pass the setup's last change.
    let find_state_without_work = async {
        for index in 0.. {
            let step = build_step(&format!("reader{index}"));
            if !fixture.execute_step(&step, "cat old").await.1.has_work {
                break;
            }
        }
    };
    timeout(Duration::from_mins(1), find_state_without_work)
        .await
        .unwrap();

    let (_, state) = fixture
        .execute_step(&build_step("writer"), "echo 21 >>src/numbers")
        .await;
    assert_eq!(
        (state.has_work, Path::new(&state.path)),
        (true, &*fixture.project_directory)
    );
    fixture.clean_workspace("writer", CleanupLevel::Expired);
    assert_eq!(fixture.run_in_project("tail -n 1 src/numbers"), "21");
}

#[tokio::test]
async fn a_step_blocks_its_next_attempt_and_the_cleanup_but_no_other_step() {
    let fixture = WorkspaceFixture::new(None, "", ".");
    let paths = fixture.workspaces.directory.get_paths("run").unwrap();
    let workspace = fixture.prepare_step(&build_step("run")).await;
    assert!(
        paths
            .try_acquire_step_lock("run", "node")
            .unwrap()
            .is_none()
    );
    assert!(
        paths
            .try_acquire_step_lock("run", "other")
            .unwrap()
            .is_some()
    );
    assert!(paths.try_acquire_exclusive_lock().unwrap().is_none());

    workspace.inspect_files().await;
    assert!(
        paths
            .try_acquire_step_lock("run", "node")
            .unwrap()
            .is_some()
    );
    assert!(paths.try_acquire_exclusive_lock().unwrap().is_some());
}

#[tokio::test]
async fn releasing_a_child_run_keeps_its_parents_workspace() {
    let fixture = WorkspaceFixture::with_repository(None);
    let child_step = Step {
        run_id: "child".into(),
        workspace_run_id: "parent".into(),
        ..build_step("parent")
    };
    fixture.execute_step(&child_step, "true").await;
    fixture.workspaces.release_run("child").await;
    assert_eq!(fixture.list_branches(), "copse/parent main");
    fixture.workspaces.release_run("parent").await;
    assert_eq!(fixture.list_branches(), "main");
}

#[test]
fn a_run_id_names_only_a_directory_directly_under_the_root() {
    let fixture = WorkspaceFixture::new(None, "", ".");
    let directory = &fixture.workspaces.directory;
    let paths = directory.get_paths("01h-x_Y").unwrap();
    assert_eq!(paths.run_directory, directory.root().join("01h-x_Y"));
    for id in ["", ".", "..", "../other", "/other", "a/b"] {
        assert!(directory.get_paths(id).is_err(), "{id:?}");
    }
}
