#!/usr/bin/env bash
# Regenerates src/generated from proto/, and the package.json in the repository's root. With --check, changes nothing,
# and fails if either is stale. Needs buf and Node.js.
set -euo pipefail
cd "$(dirname "$0")/.."

[[ -x node_modules/.bin/protoc-gen-es ]] || npm ci --silent --ignore-scripts
output_directory=$(mktemp -d)
trap 'rm -rf "$output_directory"' EXIT
buf generate ../../proto --template scripts/buf.gen.yaml --output "$output_directory"
node scripts/root_manifest.ts >"$output_directory/package.json"

if [[ ${1:-} != --check ]]; then
  rm -rf src/generated
  cp -R "$output_directory/generated" src/generated
  cp "$output_directory/package.json" ../../package.json
elif ! diff --recursive --brief src/generated "$output_directory/generated" ||
  ! diff --brief ../../package.json "$output_directory/package.json"; then
  echo "The TypeScript SDK's generated files are stale: run sdk/typescript/scripts/generate.sh" >&2
  exit 1
fi
