# shellcheck shell=bash
# Builds the executables that the `extended` stage tests. Sourced by `run`.

release_bin_directory=${tools_directory:?}/copse-$(<"${release_directory:?}/commit")
build_directory=${scratch_directory:?}/builds

# Copies the compiled dependencies to $build_directory. Excludes the workspace's own artifacts, which Cargo would
# wrongly reuse for another commit.
copy_dependencies() {
  [[ ! -d $build_directory ]] || return 0
  mkdir "$build_directory"
  [[ -d ${target_directory:?}/debug ]] || return 0
  tar -C "$target_directory" -c --format=posix --exclude='*copse*' --exclude=incremental debug |
    tar -C "$build_directory" -x
}

# Builds the last release's executables from git history, for the upgrade tests.
build_release() {
  [[ ! -d $release_bin_directory && -z ${COPSE_TEST_RELEASE_BIN_DIR:-} ]] || return 0
  local source_directory=$scratch_directory/release
  copy_dependencies
  mkdir -p "$source_directory/bin" "$tools_directory"
  git archive "$(<"$release_directory/commit")" | tar -C "$source_directory" -x
  # The same setting as in today's profile lets Cargo reuse the dependencies.
  (cd "$source_directory" && CARGO_PROFILE_DEV_DEBUG_ASSERTIONS=false cargo build --locked --workspace --target-dir "$build_directory" \
    --bin copse --bin copse-tree --bin copse-workflow)
  cp "$build_directory"/debug/copse{,-tree,-workflow} "$source_directory/bin"
  mv "$source_directory/bin" "$release_bin_directory"
}

# Runs `cargo install` from a git URL and from a path. Debug builds reuse the compiled dependencies.
build_installed() {
  local install=(cargo install --debug --locked --target-dir "$build_directory")
  copy_dependencies
  git clone --quiet --bare . "$scratch_directory/copse.git"
  (cd "$scratch_directory" && "${install[@]}" --root from-git --git "file://$scratch_directory/copse.git" \
    copse copse-tree copse-workflow)
  "${install[@]}" --root "$scratch_directory/from-path" --path gateway
  cp "$scratch_directory"/from-git/bin/copse-{tree,workflow} "$scratch_directory/from-path/bin"
}
