# shellcheck shell=bash
# Starts and stops a temporary PostgreSQL server for the tests. Sourced by `run`.

postgres_bin=
postgres_data=

stop_postgres() {
  [[ -z $postgres_data ]] || run_as_database_user "$postgres_bin/pg_ctl" stop --silent -D "$postgres_data" -m immediate
}

# Runs a command as the postgres user if the caller is root, because PostgreSQL does not run as root.
run_as_database_user() {
  if ((EUID == 0)); then (cd / && runuser -u postgres -- "$@"); else "$@"; fi
}

find_postgres() {
  local initdb
  initdb=$({ compgen -G '/usr/lib/postgresql/*/bin/initdb' || command -v initdb; } | sort -V | tail -n 1) &&
    postgres_bin=$(dirname "$initdb")
}

# Starts a temporary server on loopback, unless COPSE_TEST_DATABASE_URL is set.
ensure_postgres() {
  [[ -z ${COPSE_TEST_DATABASE_URL:-} ]] || return 0
  if ! find_postgres; then
    install_apt_packages postgresql
    find_postgres
  fi

  local server_directory=${scratch_directory:?}/postgres port
  mkdir "$server_directory"
  if ((EUID == 0)); then chmod o+x "$scratch_directory" && chown postgres "$server_directory"; fi
  postgres_data=$server_directory/data
  run_as_database_user "$postgres_bin/initdb" -D "$postgres_data" --username postgres \
    --auth trust --encoding UTF8 --no-locale --no-sync >/dev/null

  # These ports are below the kernel's ephemeral range, so only another server can be using one.
  for port in $(shuf -i 20000-29999 -n 5); do
    if run_as_database_user "$postgres_bin/pg_ctl" start --silent --wait -D "$postgres_data" -l "$server_directory/log" \
      -o "-h 127.0.0.1 -p $port -k $server_directory -c max_connections=300"; then
      export COPSE_TEST_DATABASE_URL=postgres://postgres@127.0.0.1:$port/postgres
      return
    fi
  done
  exit_with_error "PostgreSQL did not start: $(cat "$server_directory/log")"
}

# The fault tests start their own PostgreSQL servers and PgBouncer, which Debian installs in /usr/sbin.
ensure_fault_tools() {
  PATH=$PATH:/usr/sbin
  find_postgres || install_apt_packages postgresql
  command -v pgbouncer >/dev/null || install_apt_packages pgbouncer
}
