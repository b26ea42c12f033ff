//! Finds the server as kubectl does, and tells others how to.

mod oidc;
mod tls;
mod transport;

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use playpen_api::names::is_loopback;
use serde_json::{Value, json};

pub(crate) use self::{
    oidc::{LoginError, UserEntry},
    transport::connect,
};
use crate::{Error, Result};

pub(crate) struct Found {
    pub config: Config,
    /// Where its credentials are written, if in a file.
    pub user: Option<UserEntry>,
    pub origin: Option<KubeconfigOrigin>,
}

/// The files and the context by which a client found its server. They find it again from any folder or shell, whatever
/// has become the current context.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct KubeconfigOrigin {
    files: Vec<PathBuf>,
    context: Option<String>,
}

pub(crate) fn named_paths() -> Option<OsString> {
    env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty())
}

fn at_home() -> Option<PathBuf> {
    env::home_dir().map(|home| home.join(".kube/config"))
}

pub(crate) fn is_at_home() -> bool {
    at_home().is_some_and(|path| path.exists())
}

pub(crate) fn is_in_cluster() -> bool {
    env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

/// The named file, else `KUBECONFIG`, else `~/.kube/config`, else the pod's service account.
///
/// kube's own search takes a broken kubeconfig for a missing one, and would go on to another cluster.
pub(crate) async fn find(path: Option<&Path>, context: Option<&str>) -> Result<Found> {
    let paths = match (path, named_paths()) {
        (Some(path), _) => vec![path.into()],
        (None, Some(paths)) => existing(env::split_paths(&paths).collect()),
        (None, None) if is_at_home() || context.is_some() => Vec::from_iter(at_home()),
        (None, None) => return find_again(None).await,
    };
    let files = paths
        .iter()
        .map(|path| std::path::absolute(path).map_err(Error::file(path)))
        .collect::<Result<_>>()?;
    find_again(Some(&KubeconfigOrigin { files, context: context.map(Into::into) })).await
}

/// Without an origin, by the pod's service account.
pub(crate) async fn find_again(origin: Option<&KubeconfigOrigin>) -> Result<Found> {
    let Some(KubeconfigOrigin { files: paths, context }) = origin else {
        return Ok(Found { config: in_cluster()?, user: None, origin: None });
    };
    let context = context.as_deref();
    let files: Vec<_> =
        paths.iter().map(Kubeconfig::read_from).collect::<Result<_, _>>().map_err(unusable)?;
    let merged =
        files.iter().cloned().try_fold(Kubeconfig::default(), Kubeconfig::merge).map_err(unusable)?;

    let name = context.or(merged.current_context.as_deref());
    let origin = Some(KubeconfigOrigin { files: paths.clone(), context: name.map(Into::into) });
    let chosen = merged.contexts.iter().find(|named| Some(named.name.as_str()) == name);
    let chosen = chosen.and_then(|named| named.context.clone()).unwrap_or_default();
    let cluster = merged.clusters.iter().find(|named| named.name == chosen.cluster);
    let proxy =
        cluster.and_then(|named| named.cluster.as_ref()?.proxy_url.clone()).filter(|url| !url.is_empty());
    let user = chosen.user.and_then(|name| {
        let index = files.iter().position(|file| file.auth_infos.iter().any(|named| named.name == name))?;
        Some(UserEntry { file: paths[index].clone(), name })
    });

    let options = KubeConfigOptions { context: context.map(Into::into), ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(merged, &options).await.map_err(unusable)?;
    // As in kubectl: the file's own proxy always holds, and the environment's is not for our loopback.
    if let Some(proxy) = proxy {
        config.proxy_url = Some(proxy.parse().map_err(KubeconfigError::ParseProxyUrl).map_err(unusable)?);
    } else if config.cluster_url.host().is_some_and(is_loopback) {
        config.proxy_url = None;
    }
    Ok(Found { config, user, origin })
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
fn existing(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    if paths.iter().any(|path| path.exists()) {
        paths.retain(|path| path.exists());
    }
    paths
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_broken_kubeconfig_is_reported_by_line_and_not_quoted() {
        for user in ["\ttoken: s3cret", "    token: [s3cret]", "    token: \"s3cret", "    token s3cret"] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, format!("users:\n- name: a\n  user:\n{user}\n")).unwrap();
            let message = find(Some(file.path()), None).await.err().unwrap().to_string();
            assert!(message.contains("line ") && !message.contains("s3cret"), "{message}");
        }
    }
}
