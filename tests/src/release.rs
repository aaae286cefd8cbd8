//! The last release's executables, and the stores that it wrote, which are in `tests/releases`.

use std::{collections::BTreeSet, env, fs::File, io, path::PathBuf};

use anyhow::{Context, Result};
use copse_core::state::StateMachine;
use copse_store::testing;
use flate2::read::GzDecoder;
use rmpv::Value;
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor};

use crate::{Binary, Storage, get_workspace_root};

pub const VERSION: &str = "0.1.0";
const BIN_DIR_VARIABLE: &str = "COPSE_TEST_RELEASE_BIN_DIR";

/// Returns the path of the release's build of `binary`. Panics unless `COPSE_TEST_RELEASE_BIN_DIR`
/// is set.
pub fn get_executable(binary: Binary) -> PathBuf {
    let directory = env::var_os(BIN_DIR_VARIABLE).unwrap_or_else(|| {
        panic!("set {BIN_DIR_VARIABLE} to a directory with the executables of Copse {VERSION}")
    });
    PathBuf::from(directory).join(binary.get_name())
}

/// Restores the last release's dump for this kind of database into the empty `storage`. Returns the
/// release's recorded responses to every read RPC, and the steps that are assigned to hosts.
pub async fn restore_store(storage: &Storage) -> Result<serde_json::Value> {
    let responses = match storage {
        Storage::Sqlite(directory) => {
            for service in ["tree", "workflow"] {
                let path = directory.path().join(format!("{service}.db"));
                let url = format!("sqlite:{}?mode=rwc", path.display());
                let connection = execute_dump(&url, &format!("sqlite/{service}.sql")).await?;
                connection.close().await?;
            }
            read_file("sqlite/responses.json")?
        }
        Storage::Postgres(url) => {
            let connection = execute_dump(url, "postgres/database.sql").await?;
            connection.close().await?;
            read_file("postgres/responses.json")?
        }
    };
    Ok(serde_json::from_str(&responses)?)
}

/// Asserts that `C` loads every resident row that the release logged for it in `service`'s
/// database, and that it ignores none of their fields.
///
/// Serde skips an unknown field silently, so a renamed optional field would still load. Each field
/// is therefore given a value that no stored type accepts, and loading must then fail.
pub async fn assert_all_fields_are_loaded<C: StateMachine>(service: &str) {
    let connection = execute_dump("sqlite::memory:", &format!("sqlite/{service}.sql")).await;
    let rows = testing::read_logged_rows::<C>(&mut connection.unwrap()).await;
    let mut checked_fields = BTreeSet::new();
    let mut ignored_fields = Vec::new();
    for (key, body) in rows.unwrap() {
        if let Err(error) = testing::restore_row::<C>(&key, &body) {
            panic!(
                "the {} row {key} of {VERSION} does not load: {error:#}",
                C::NAME
            );
        }
        let row = rmpv::decode::read_value(&mut &body[..]).unwrap();
        let kind = key.iter_parts().next().unwrap();
        for (field, indexes) in list_fields(&row, &kind) {
            if checked_fields.insert(field.clone())
                && testing::restore_row::<C>(&key, &corrupt_field(&row, &indexes)).is_ok()
            {
                ignored_fields.push(field);
            }
        }
    }
    assert!(
        !checked_fields.is_empty(),
        "the store has no {} rows",
        C::NAME
    );
    assert!(
        ignored_fields.is_empty(),
        "{VERSION} stored these fields, and loading ignores them: {ignored_fields:?}"
    );
}

/// Returns the dotted name and the index path of every map entry in `value`, at any depth.
fn list_fields(value: &Value, name: &str) -> Vec<(String, Vec<usize>)> {
    let children: Vec<_> = match value {
        Value::Map(entries) => entries
            .iter()
            .map(|(key, child)| (format!("{name}.{}", key.as_str().unwrap_or("?")), child))
            .collect(),
        Value::Array(items) => items.iter().map(|item| (name.to_owned(), item)).collect(),
        _ => Vec::new(),
    };
    let mut fields = Vec::new();
    for (index, (child_name, child)) in children.into_iter().enumerate() {
        for (field, mut indexes) in list_fields(child, &child_name) {
            indexes.insert(0, index);
            fields.push((field, indexes));
        }
        if value.is_map() {
            fields.push((child_name, vec![index]));
        }
    }
    fields
}

/// Encodes `row` with the field at the index path `indexes` replaced by a float. No stored field is
/// a float.
fn corrupt_field(row: &Value, indexes: &[usize]) -> Vec<u8> {
    let mut row = row.clone();
    let field = indexes.iter().fold(&mut row, |value, &index| match value {
        Value::Map(entries) => &mut entries[index].1,
        Value::Array(items) => &mut items[index],
        _ => unreachable!("list_fields descends only into maps and arrays"),
    });
    *field = Value::F64(0.5);
    let mut body = Vec::new();
    rmpv::encode::write_value(&mut body, &row).expect("writing to a vector cannot fail");
    body
}

async fn execute_dump(url: &str, file_name: &str) -> Result<AnyConnection> {
    sqlx::any::install_default_drivers();
    let mut connection = AnyConnection::connect(url).await?;
    connection
        .execute(AssertSqlSafe(read_file(file_name)?))
        .await?;
    Ok(connection)
}

fn read_file(name: &str) -> Result<String> {
    let path = get_workspace_root().join(format!("tests/releases/{VERSION}/{name}.gz"));
    File::open(&path)
        .and_then(|file| io::read_to_string(GzDecoder::new(file)))
        .with_context(|| format!("cannot read {}", path.display()))
}
