# shellcheck shell=bash
# Finds or installs the programs that the stages need. Sourced by `run`.

tools_directory=${target_directory:?}/ci-tools

# Adds each named program to PATH, and installs it from conda-forge if it is missing. Use PROGRAM:PACKAGE if the package
# name differs from the program name.
ensure_programs() {
  local requirement program prefix
  for requirement; do
    program=${requirement%:*}
    command -v "$program" >/dev/null && continue
    prefix=$tools_directory/$program
    if [[ ! -x $prefix/bin/$program ]]; then
      command -v micromamba >/dev/null || exit_with_error "Install $program, or micromamba to fetch it."
      micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "${requirement#*:}"
    fi
    PATH=$prefix/bin:$PATH
  done
}

install_apt_packages() {
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@"
}

ensure_python() {
  python3 -c 'import ensurepip' 2>/dev/null || install_apt_packages python3-venv
}

ensure_node() {
  ensure_programs node:nodejs=26
}

# Runs `npm ci` with the remaining arguments in the directory $1, unless its packages are newer than its lock file.
ensure_npm_packages() {
  [[ $1/node_modules/.package-lock.json -nt $1/package-lock.json ]] || npm --prefix "$1" ci --silent "${@:2}"
}

ensure_nginx() {
  PATH=$PATH:/usr/sbin
  command -v nginx >/dev/null || install_apt_packages nginx-light
}

ensure_chromium() {
  [[ -n ${COPSE_TEST_CHROMIUM:-} ]] || command -v chromium-headless-shell >/dev/null ||
    install_apt_packages chromium-headless-shell fonts-liberation
}

# Adds the validator to PATH. It uses jsonschema-rs if that is installed, which is many times faster.
ensure_openapi_validator() {
  local prefix=$tools_directory/openapi
  if [[ ! -x $prefix/programs/openapi-spec-validator ]]; then
    ensure_python
    python3 -m venv --clear "$prefix"
    "$prefix/bin/pip" install --quiet --no-compile openapi-spec-validator==0.9.0 jsonschema-rs==0.68.0
    mkdir -p "$prefix/programs"
    ln -s ../bin/openapi-spec-validator "$prefix/programs/"
  fi
  PATH=$prefix/programs:$PATH
}

# Adds Phoenix to PATH, and installs it from PyPI if it is missing. Its test needs `ip` for network isolation.
ensure_phoenix() {
  command -v ip >/dev/null || install_apt_packages iproute2
  ! command -v phoenix >/dev/null || return 0
  local prefix=$tools_directory/phoenix
  if [[ ! -x $prefix/bin/phoenix ]]; then
    ensure_python
    ensure_programs uv
    uv venv --quiet --clear --python python3 "$prefix"
    # This Phoenix version crashes at startup with later OpenTelemetry packages.
    uv pip install --quiet --python "$prefix" arize-phoenix==20.26.1 \
      opentelemetry-sdk==1.45.0 opentelemetry-exporter-otlp==1.45.0
  fi
  PATH=$PATH:$prefix/bin
}

# Unpacks Debian's Prometheus, because installing it would start a service, and conda-forge's lacks promtool.
ensure_prometheus() {
  local prefix=$tools_directory/prometheus program
  PATH=$PATH:$prefix/usr/bin
  # Before Debian 13, the package prometheus also contains promtool.
  for program in prometheus promtool; do
    command -v "$program" >/dev/null && continue
    apt-get update -qq
    (cd "${scratch_directory:?}" && apt-get download -qq "$program")
    mkdir -p "$prefix"
    dpkg --extract "$scratch_directory/$program"_*.deb "$prefix"
  done
}

ensure_deploy_tools() {
  ensure_prometheus
  ensure_programs helm:kubernetes-helm kubectl:kubernetes-client kube-apiserver:kubernetes-server etcd docker-compose
  command -v openssl >/dev/null || install_apt_packages openssl
}

# Installs the pinned coding agents. Their tests need `ip` for network isolation, and Claude Code's sandbox needs bubblewrap and socat.
ensure_agents() {
  ensure_node
  command -v ip >/dev/null || install_apt_packages iproute2
  { command -v bwrap && command -v socat; } >/dev/null || install_apt_packages bubblewrap socat
  ensure_npm_packages tests/agents --ignore-scripts
}

# Installs the programs that the ignored tests need, and adds them to PATH.
install_test_tools() {
  ensure_programs grpcurl curl jq buf uv
  ensure_openapi_validator
  ensure_fault_tools
  ensure_nginx
  ensure_python
  ensure_node
  ensure_agents
  ensure_deploy_tools
}
