# shellcheck shell=bash
# One lint function per language, each of which checks every file that git tracks. Sourced by `run`.
# The linter versions are pinned in `.ci/requirements.txt` and `.ci/package.json`.

# Lists the files matching the given pathspecs that must be type-checked: benchmarks and everything outside tests/.
list_typed_sources() {
  git ls-files -- "$@" | awk '!/^tests\// || /bench/'
}

lint_rust() {
  cargo fmt --all --check
  cargo clippy --workspace --all-targets --locked -- -D warnings
  # The Restate peer is a separate workspace. The benchmark builds it in this same target directory.
  local peer_manifest=(--manifest-path tests/peers/restate/Cargo.toml)
  cargo fmt "${peer_manifest[@]}" --check
  cargo clippy "${peer_manifest[@]}" --target-dir "${target_directory:?}/peers" --locked -- -D warnings
}

lint_protos() {
  ensure_programs buf
  buf lint proto
  buf format --diff --exit-code proto
  buf breaking proto --against "${release_directory:?}/descriptors.binpb"
}

lint_shell() {
  ensure_programs shellcheck
  git ls-files -z .ci/run '*.sh' | xargs -0 shellcheck --external-sources
}

lint_python() (
  ensure_python
  [[ -x ${tools_directory:?}/linters/bin/pip ]] || python3 -m venv --clear "$tools_directory/linters"
  PATH=$tools_directory/linters/bin:$PATH
  pip install --quiet --disable-pip-version-check -r .ci/requirements.txt
  python3 sdk/python/generate.py --check

  git ls-files -z '*.py' | xargs -0 ruff check --no-cache
  git ls-files -z '*.py' | xargs -0 ruff format --no-cache --diff
  export MYPYPATH=sdk/python/src MYPY_CACHE_DIR=$tools_directory/mypy-cache
  mypy --strict --package copse
  # Check each other file separately, because each is a program that imports modules from its own directory.
  list_typed_sources '*.py' ':!sdk/python/src' ':!sdk/python/tests' | xargs -n 1 mypy --strict
)

lint_scripts_and_styles() {
  ensure_node
  local bin=.ci/node_modules/.bin scripts=('*.js' '*.mjs' '*.ts') project_excludes=() file
  # The SDK is built first, because other directories depend on it.
  for file in sdk/typescript/package-lock.json $(git ls-files '*package-lock.json' ':!tests/agents' ':!sdk/typescript'); do
    npm --prefix "$(dirname "$file")" ci --silent
  done
  ensure_programs buf
  sdk/typescript/scripts/generate.sh --check

  git ls-files -z "${scripts[@]}" '*.css' | xargs -0 "$bin/biome" ci --error-on-warnings
  for file in $(git ls-files '*tsconfig.json'); do
    "$bin/tsc" --noEmit --project "$file"
    project_excludes+=(":!$(dirname "$file")")
  done
  # Files outside a tsconfig.json project are browser or Node.js modules, which may have JSDoc types.
  list_typed_sources "${scripts[@]}" "${project_excludes[@]}" | xargs --no-run-if-empty "$bin/tsc" --noEmit --strict \
    --allowJs --checkJs --target esnext --module preserve --moduleDetection force \
    --typeRoots .ci/node_modules/@types --types node
}
