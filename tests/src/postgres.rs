//! A PostgreSQL server that is private to one test, which may crash or reconfigure it.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use rustix::process::{Signal, geteuid};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tempfile::TempDir;

use crate::{Process, ProcessSpec, find_free_addresses, wait_until};

/// The directory in which Debian installs each PostgreSQL release's programs. They are not on
/// `PATH`.
const DEBIAN_RELEASES_DIRECTORY: &str = "/usr/lib/postgresql";

/// A running PostgreSQL server. Dropping it stops the server and deletes its data.
#[derive(Debug)]
pub struct Postgres {
    process: Process,
    spec: ProcessSpec,
    port: u16,
    _directory: TempDir,
}

/// PgBouncer in transaction mode, in front of a [`Postgres`].
#[derive(Debug)]
pub struct PgBouncer {
    _process: Process,
    port: u16,
    _directory: TempDir,
}

impl Postgres {
    pub async fn start() -> Result<Self> {
        Self::start_with(&[], &[]).await
    }

    /// Starts a server with `settings`, such as `ssl=on`. `files` are (name, content) pairs to
    /// write into the data directory.
    pub async fn start_with(settings: &[&str], files: &[(&str, &str)]) -> Result<Self> {
        let directory = Self::create_directory()?;
        let data_directory = directory.path().join("data");
        let initdb_spec = build_program_spec("initdb").arg("-D").arg(&data_directory);
        let initdb_spec =
            initdb_spec.args(["--username=postgres", "--auth=trust", "--encoding=UTF8"]);
        Process::run(&initdb_spec.args(["--no-locale", "--no-sync"])).await?;
        for (name, content) in files {
            let source_path = directory.path().join(name);
            write_world_readable_file(&source_path, content)?;
            let install_spec =
                Self::drop_root_privileges(ProcessSpec::from_program("install").arg("--mode=600"));
            Process::run(&install_spec.arg(source_path).arg(&data_directory)).await?;
        }

        Self::start_in(directory, settings).await
    }

    /// Starts a streaming standby of this server. Later commits on this server wait for the
    /// standby.
    pub async fn start_synchronous_standby(&self) -> Result<Self> {
        let standby = self.start_standby().await?;
        self.set_parameter("synchronous_standby_names", "*").await?;
        self.wait_until_true("EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')")
            .await?;
        Ok(standby)
    }

    /// Starts an asynchronous streaming standby of this server.
    pub async fn start_standby(&self) -> Result<Self> {
        let directory = Self::create_directory()?;
        let backup_spec = build_program_spec("pg_basebackup")
            .args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync"])
            .args(["--dbname", &self.get_url(), "--pgdata"])
            .arg(directory.path().join("data"));
        Process::run(&backup_spec).await?;
        Self::start_in(directory, &[]).await
    }

    async fn start_in(directory: TempDir, settings: &[&str]) -> Result<Self> {
        let port = find_free_addresses::<1>()[0].port();
        let spec = build_program_spec("postgres")
            .arg("-D")
            .arg(directory.path().join("data"))
            .args(["-h", "127.0.0.1", "-k", "", "-p", &port.to_string()])
            .args(settings.iter().flat_map(|setting| ["-c", setting]));
        Ok(Self {
            process: start_server(&spec).await?,
            spec,
            port,
            _directory: directory,
        })
    }

    pub fn get_url(&self) -> String {
        format_url(self.port)
    }

    pub fn get_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    /// Makes a standby the primary, and waits until it accepts writes.
    pub async fn promote(&self) -> Result<()> {
        // A base backup copies `synchronous_standby_names`, and the promoted server has no standby
        // to wait for.
        self.set_parameter("synchronous_standby_names", "").await?;
        self.execute_sql("SELECT pg_promote(wait => false)").await?;
        self.wait_until_true("NOT pg_is_in_recovery()").await
    }

    /// Sets the server parameter `name` to `value`, and waits until new sessions use that value.
    pub async fn set_parameter(&self, name: &str, value: &str) -> Result<()> {
        self.execute_sql(&format!("ALTER SYSTEM SET {name} = '{value}'"))
            .await?;
        self.execute_sql("SELECT pg_reload_conf()").await?;
        self.wait_until_true(&format!("current_setting('{name}') = '{value}'"))
            .await
    }

    /// Runs `sql` as the superuser, on a new connection.
    pub async fn execute_sql(&self, sql: &str) -> Result<()> {
        let mut connection = PgConnection::connect(&self.get_url()).await?;
        connection.execute(AssertSqlSafe(sql)).await?;
        Ok(connection.close().await?)
    }

    /// Waits until the SQL expression `condition` is true.
    pub async fn wait_until_true(&self, condition: &str) -> Result<()> {
        let evaluate_condition = async || {
            let mut connection = PgConnection::connect(&self.get_url()).await?;
            let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT {condition}")));
            let is_true: bool = query.fetch_one(&mut connection).await?;
            connection.close().await.map(|()| is_true)
        };
        let poll_condition = async || match evaluate_condition().await {
            Ok(false) => None,
            result => Some(result),
        };
        wait_until(condition, poll_condition).await??;
        Ok(())
    }

    /// Returns a spec that runs `psql` as the current user.
    pub fn build_psql_spec() -> ProcessSpec {
        ProcessSpec::from_program(find_program("psql"))
    }

    /// Stops the server without a checkpoint, so that its next start recovers from the write-ahead
    /// log.
    pub async fn crash(&mut self) -> Result<()> {
        self.process.send_signal(Signal::QUIT)?;
        self.process.wait_for_exit().await.map(drop)
    }

    /// Restarts the server with the same port and data, after a [`crash`](Self::crash).
    pub async fn recover(&mut self) -> Result<()> {
        self.process = start_server(&self.spec).await?;
        Ok(())
    }

    /// Makes `spec` run as the user `postgres` if the caller is root, because PostgreSQL and
    /// PgBouncer do not run as root.
    pub fn drop_root_privileges(spec: ProcessSpec) -> ProcessSpec {
        let user_flags = ["--reuid=postgres", "--regid=postgres", "--clear-groups"];
        if geteuid().is_root() {
            spec.with_wrapper(["setpriv"].into_iter().chain(user_flags))
        } else {
            spec
        }
    }

    /// Creates a temporary directory that the user `postgres` can write to.
    fn create_directory() -> Result<TempDir> {
        let directory = tempfile::tempdir()?;
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o1777))?;
        Ok(directory)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // SIGKILL would leak the server's shared memory.
        if self.process.send_signal(Signal::QUIT).is_ok() {
            self.process.block_until_exit();
        }
    }
}

impl PgBouncer {
    /// Starts a pooler for `postgres`. `settings` are lines of its `[pgbouncer]` section.
    pub async fn start(postgres: &Postgres, settings: &[&str]) -> Result<Self> {
        Self::start_for_port(postgres.port, settings).await
    }

    /// Like [`start`](Self::start), for the server or proxy at `server_port` on loopback.
    pub async fn start_for_port(server_port: u16, settings: &[&str]) -> Result<Self> {
        let (directory, port) = (
            Postgres::create_directory()?,
            find_free_addresses::<1>()[0].port(),
        );
        let config_path = directory.path().join("pgbouncer.ini");
        let configuration = format!(
            "[databases]\npostgres = host=127.0.0.1 port={server_port} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = transaction\n{}\n",
            settings.join("\n")
        );
        write_world_readable_file(&config_path, &configuration)?;
        let spec =
            Postgres::drop_root_privileges(ProcessSpec::from_program("pgbouncer").arg(config_path));
        let mut process = Process::spawn(&spec)?;
        process.wait_for_output("process up").await?;
        Ok(Self {
            _process: process,
            port,
            _directory: directory,
        })
    }

    pub fn get_url(&self) -> String {
        format_url(self.port)
    }
}

async fn start_server(spec: &ProcessSpec) -> Result<Process> {
    let mut process = Process::spawn(spec)?;
    // The marker also matches a standby's log line, which ends with "read-only connections".
    process.wait_for_output("is ready to accept").await?;
    Ok(process)
}

fn build_program_spec(name: &str) -> ProcessSpec {
    Postgres::drop_root_privileges(ProcessSpec::from_program(find_program(name)))
}

/// Returns the path of the PostgreSQL program `name` in Debian's newest release, or else `name`,
/// for a `PATH` lookup.
fn find_program(name: &str) -> PathBuf {
    let releases = fs::read_dir(DEBIAN_RELEASES_DIRECTORY)
        .into_iter()
        .flatten();
    let paths = releases
        .flatten()
        .map(|release| release.path().join("bin").join(name));
    let newest_path = paths.filter(|path| path.exists()).max();
    newest_path.unwrap_or_else(|| name.into())
}

fn write_world_readable_file(path: &Path, content: &str) -> Result<()> {
    fs::write(path, content)?;
    Ok(fs::set_permissions(
        path,
        fs::Permissions::from_mode(0o644),
    )?)
}

fn format_url(port: u16) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/postgres")
}
