//! Finds the server as kubectl does, and tells others how to.

use std::{
    env,
    ffi::{OsStr, OsString},
    net::IpAddr,
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use serde_json::{Value, json};

use crate::{Error, Result};

pub(crate) fn named_paths() -> Option<OsString> {
    env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty())
}

pub(crate) fn is_at_home() -> bool {
    env::home_dir().is_some_and(|home| home.join(".kube/config").exists())
}

pub(crate) fn is_in_cluster() -> bool {
    env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

/// The named file, else `KUBECONFIG`, else `~/.kube/config`, else the pod's service account.
///
/// kube's own search takes a broken kubeconfig for a missing one, and would go on to another cluster.
pub(crate) async fn find(path: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let file = match (path, named_paths()) {
        (Some(path), _) => Kubeconfig::read_from(path),
        (None, Some(paths)) => merge(&paths),
        (None, None) if is_at_home() || context.is_some() => Kubeconfig::read(),
        (None, None) => return in_cluster(),
    };
    let options = KubeConfigOptions { context: context.map(Into::into), ..KubeConfigOptions::default() };
    let mut config =
        Config::from_custom_kubeconfig(file.map_err(unusable)?, &options).await.map_err(unusable)?;
    if config.cluster_url.host().is_some_and(is_loopback) {
        // As in Go: a proxy's loopback is not ours.
        config.proxy_url = None;
    }
    Ok(config)
}

/// The `cluster` of a kubeconfig that names no file, and so works on any host.
pub(crate) fn cluster(server: &str, config: &Config) -> Value {
    let pem = |der: &Vec<u8>| pem::encode(&pem::Pem::new("CERTIFICATE", der.clone()));
    let mut cluster = json!({"server": server});
    if config.accept_invalid_certs {
        cluster["insecure-skip-tls-verify"] = true.into();
    } else if let Some(authorities) = &config.root_cert {
        cluster["certificate-authority-data"] =
            BASE64_STANDARD.encode(String::from_iter(authorities.iter().map(pem))).into();
    }
    if let Some(name) = &config.tls_server_name {
        cluster["tls-server-name"] = name.as_str().into();
    }
    cluster
}

/// As in kubectl, files that are missing are passed over. If all are, that is the error.
fn merge(paths: &OsStr) -> Result<Kubeconfig, KubeconfigError> {
    let none_exists = !env::split_paths(paths).any(|path| path.exists());
    env::split_paths(paths)
        .filter(|path| none_exists || path.exists())
        .try_fold(Kubeconfig::default(), |merged, path| merged.merge(Kubeconfig::read_from(path)?))
}

/// After its first line, a parser's message quotes the file, which holds credentials.
fn unusable(error: KubeconfigError) -> Error {
    Error::Config(format!(
        "cannot use the kubeconfig: {}",
        error.to_string().lines().next().unwrap_or_default()
    ))
}

fn in_cluster() -> Result<Config> {
    if !is_in_cluster() {
        return Err(Error::Config(
            "no server is configured: set KUBECONFIG or --kubeconfig to a cluster's file, or to the one \
             that `playpen serve` writes. `playpen run --local` needs none"
                .into(),
        ));
    }
    Config::incluster()
        .map_err(|error| Error::Config(format!("cannot use the pod's service account: {error}")))
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_broken_kubeconfig_is_reported_by_line_and_not_quoted() {
        for user in ["\ttoken: s3cret", "    token: [s3cret]", "    token: \"s3cret", "    token s3cret"] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, format!("users:\n- name: a\n  user:\n{user}\n")).unwrap();
            let message = find(Some(file.path()), None).await.unwrap_err().to_string();
            assert!(message.contains("line ") && !message.contains("s3cret"), "{message}");
        }
    }
}
