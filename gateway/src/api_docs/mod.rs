//! Tests that the API reference in `docs/` matches the protos, and that the protos have the
//! required comments.

mod comments;
mod pages;

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::Path,
};

const REGENERATE_COMMAND: &str = "COPSE_REMAKE=1 cargo test --workspace --bin copse api_docs::";

#[test]
fn generated_pages_are_up_to_date() {
    let docs_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
    let index_page = fs::read_to_string(docs_directory.join("api.md")).unwrap();
    let (conventions, _) = index_page
        .split_once(pages::GENERATED_NOTICE)
        .expect(pages::GENERATED_NOTICE);
    let generated_pages = pages::render_all(conventions);

    if env::var_os("COPSE_REMAKE").is_some() {
        fs::remove_dir_all(docs_directory.join("api")).unwrap();
        fs::create_dir(docs_directory.join("api")).unwrap();
        for (path, text) in &generated_pages {
            fs::write(docs_directory.join(path), text).unwrap();
        }
    }

    let stored_pages: BTreeMap<_, _> = fs::read_dir(docs_directory.join("api"))
        .unwrap()
        .map(|entry| format!("api/{}", entry.unwrap().file_name().display()))
        .chain(["api.md".to_owned()])
        .map(|path| {
            (
                path.clone(),
                fs::read_to_string(docs_directory.join(path)).unwrap(),
            )
        })
        .collect();
    let stale_paths: BTreeSet<_> = generated_pages
        .keys()
        .chain(stored_pages.keys())
        .filter(|path| generated_pages.get(*path) != stored_pages.get(*path))
        .collect();
    assert!(
        stale_paths.is_empty(),
        "{stale_paths:?} in docs/ no longer match the protos. Regenerate them with:\n\n    {REGENERATE_COMMAND}\n"
    );
}

#[test]
fn definitions_that_are_not_self_explanatory_have_a_comment() {
    let uncommented_names = comments::find_uncommented().join("\n");
    assert!(
        uncommented_names.is_empty(),
        "these definitions need a comment in proto/:\n{uncommented_names}"
    );
}
