//! Derives the default source of a directory: the name by which `--prune` finds its workflows.

use std::{path::Path, process::Command};

use anyhow::Result;

use super::{file_root::find_repository, files::canonicalize_path};

/// Returns the `origin` of the directory's repository and its path there, which every clone shares.
/// Without an `origin`, returns its absolute path.
pub fn derive_source(directory: &Path) -> Result<String> {
    let directory = canonicalize_path(directory)?;
    let repository_source = find_repository(&directory).and_then(|root| {
        let origin = normalize_url(&read_origin_url(root)?);
        let path = directory.strip_prefix(root).ok()?;
        Some(format!("{origin}:{}", path.display()))
    });
    Ok(repository_source.unwrap_or_else(|| directory.display().to_string()))
}

fn read_origin_url(repository: &Path) -> Option<String> {
    // In CI the checkout often belongs to another user. Reading one value runs none of its hooks.
    let output = Command::new("git")
        .current_dir(repository)
        .args([
            "-c",
            "safe.directory=*",
            "config",
            "--local",
            "--get",
            "remote.origin.url",
        ])
        .output()
        .ok()?;
    let url = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| url.trim().to_owned())
}

/// Reduces a Git URL to its host and path. That removes credentials, and makes the HTTPS and SSH
/// URLs of a repository equal.
fn normalize_url(url: &str) -> String {
    let (authority, path) = match url.split_once("://") {
        Some((_, rest)) => rest.split_once('/').unwrap_or((rest, "")),
        None => url.split_once(':').unwrap_or(("", url)),
    };
    let address = authority.rsplit('@').next().unwrap_or_default();
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    let path = path.split('?').next().unwrap_or_default().trim_matches('/');
    format!("{}/{}", host.to_lowercase(), path.trim_end_matches(".git"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_url_of_a_repository_gives_one_name_without_credentials() {
        for url in [
            "https://git.example/acme/bots",
            "https://ci:secret@Git.Example/acme/bots.git/",
            "ssh://git@git.example:2222/acme/bots.git",
            "git@git.example:acme/bots.git",
        ] {
            assert_eq!(normalize_url(url), "git.example/acme/bots");
        }
    }
}
