//! A token that is read from a file for each call, so that it can be renewed without a restart.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use copse_runtime::{
    Routes,
    auth::{format_bearer, with_token_source},
};
use tonic::Status;

const MAX_FILE_BYTES: u64 = 16 << 10;

#[derive(Clone)]
pub struct TokenFile {
    path: PathBuf,
    last_token: Arc<Mutex<String>>,
}

impl TokenFile {
    /// Does not read the file, so that `copse token` can write it while `COPSE_TOKEN_FILE` is set.
    pub fn new(path: &str) -> Result<Self> {
        Ok(Self {
            path: std::path::absolute(path)?,
            last_token: Arc::default(),
        })
    }

    /// Returns the token in the file. While the file is missing or empty, as it is during a
    /// rewrite, returns the last token that it held, and fails only if there is none.
    pub fn read_current_token(&self) -> Result<String> {
        let mut last_token = self.last_token.lock().expect("no holder panics");
        // A pipe, such as `<(copse token)`, can be read only once.
        if last_token.is_empty() {
            *last_token = read_token(&self.path)
                .with_context(|| format!("cannot use --token-file {}", self.path.display()))?;
        } else if self.path.is_file()
            && let Ok(token) = read_token(&self.path)
        {
            *last_token = token;
        }
        Ok(last_token.clone())
    }

    /// Adds the current token to every call on `routes`.
    pub fn attach_to(&self, routes: Routes) -> Result<Routes> {
        self.read_current_token()
            .map_err(|error| Status::invalid_argument(format!("{error:#}")))?;
        let file = self.clone();
        Ok(with_token_source(routes, move || {
            let token = file
                .read_current_token()
                .expect("the file has held a token");
            format_bearer(&token).expect("read_token validated the token")
        }))
    }
}

fn read_token(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))?;
    ensure!(
        text.len() as u64 <= MAX_FILE_BYTES,
        "the file has more than {MAX_FILE_BYTES} bytes"
    );
    let token = text.trim_start_matches('\u{feff}').trim();
    ensure!(!token.is_empty(), "the file is empty");
    ensure!(
        format_bearer(token).is_ok(),
        "the file must hold one line, as `copse token` prints it"
    );
    Ok(token.into())
}
