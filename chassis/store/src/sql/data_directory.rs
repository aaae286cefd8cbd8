//! Opens the SQLite stores in a data directory, and distinguishes a lost store from a new store.
//!
//! The tree and workflow stores refer to each other. An empty store is therefore rejected if the
//! other store has data, unless it is being created: the marker file `NAME.new` exists from before
//! the store's first file is created until it has its first table.

use std::{fs, io::ErrorKind, path::Path};

use anyhow::{Context, Result, bail};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, SqliteConnection, sqlite::SqliteConnectOptions,
};

use super::{database::Database, migrations, sqlite};
use crate::error;

const STORE_NAMES: [&str; 2] = ["tree", "workflow"];

/// Opens `NAME.db` in `directory` for each of `names`, which are all the stores of this process.
pub async fn open_data_directory(directory: &Path, names: &[&str]) -> Result<Vec<Database>> {
    let get_path = |name: &str, extension| directory.join(name).with_extension(extension);
    let mut new_names = Vec::new();
    for &name in names {
        let (path, marker_path) = (get_path(name, "db"), get_path(name, "new"));
        if !is_empty(&path).await {
            continue;
        }
        new_names.push(name);
        // When the services run as separate processes, this service may first start long after the
        // other store was created.
        let has_existed = path.exists() || get_path(name, "lock").exists();
        for other_name in STORE_NAMES.into_iter().filter(|other| *other != name) {
            let other_path = get_path(other_name, "db");
            if !marker_path.exists()
                && (has_existed || names.contains(&other_name))
                && has_commits(&other_path)
                    .await
                    .with_context(|| format!("cannot read {}", other_path.display()))?
            {
                bail!(
                    "{} is missing or empty, but {other_name}.db beside it holds data; nothing was \
                     changed. Restore both from one backup. To start with an empty {name} store \
                     instead, create the file {}",
                    path.display(),
                    marker_path.display()
                );
            }
        }
    }

    let mut databases = Vec::new();
    for &name in names {
        let (is_new, marker_path) = (new_names.contains(&name), get_path(name, "new"));
        if is_new {
            sqlite::files::create_marker(&marker_path)?;
        }
        let database = Database::open_sqlite(&get_path(name, "db")).await?;
        if is_new {
            let create_result = migrations::create_formats_table(&database).await;
            create_result
                .map_err(error::add_operator_hint)
                .with_context(|| format!("cannot create the {name} store"))?;
        }
        match fs::remove_file(&marker_path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            remove_result => {
                remove_result.with_context(|| format!("cannot remove {}", marker_path.display()))?
            }
        }
        databases.push(database);
    }
    Ok(databases)
}

/// Whether the database at `path` has no table. Returns false for an unreadable file, whose error
/// is reported when it is opened.
async fn is_empty(path: &Path) -> bool {
    match open_read_only(path).await {
        Ok(Some(mut connection)) => {
            let table_names = list_tables(&mut connection).await;
            let _ = connection.close().await;
            table_names.is_ok_and(|names| names.is_empty())
        }
        Ok(None) => true,
        Err(_) => false,
    }
}

async fn has_commits(path: &Path) -> Result<bool> {
    let Some(mut connection) = open_read_only(path).await? else {
        return Ok(false);
    };
    let mut has_commits = false;
    for table_name in list_tables(&mut connection).await? {
        if table_name.ends_with("_heads") {
            let identifier = table_name.replace('"', "\"\"");
            let sql = format!("SELECT EXISTS (SELECT 1 FROM \"{identifier}\" WHERE revision > 0)");
            let query = sqlx::query_scalar::<_, bool>(AssertSqlSafe(sql));
            has_commits |= query.fetch_one(&mut connection).await?;
        }
    }
    connection.close().await?;
    Ok(has_commits)
}

async fn list_tables(connection: &mut SqliteConnection) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT name FROM sqlite_schema WHERE type = 'table'")
        .fetch_all(connection)
        .await
}

/// Opens the database at `path` read-only. Returns `None` for a missing or zero-length file, whose
/// `-wal` file SQLite would delete.
async fn open_read_only(path: &Path) -> Result<Option<SqliteConnection>> {
    match fs::metadata(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        Ok(metadata) if metadata.len() > 0 => {}
        _ => return Ok(None),
    }
    let path = path.canonicalize()?;
    // Unless the file is immutable, SQLite creates `-wal` and `-shm` files, and leaves them behind.
    let options = SqliteConnectOptions::new()
        .immutable(!sqlite::files::append_suffix(&path, "-wal").exists())
        .read_only(true)
        .filename(path)
        .disable_statement_logging();
    Ok(Some(options.connect().await?))
}
