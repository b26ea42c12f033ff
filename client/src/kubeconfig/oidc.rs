//! A kubeconfig's `auth-provider: oidc`.
//!
//! Many issuers accept a refresh token only once. So, as kubectl does and kube does not, we write the new tokens back to
//! the file: else one run of ours would log its user out.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, fchown},
    path::{Path, PathBuf},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderValue, Uri};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use kube::{Config, client::ConfigExt, config::Kubeconfig};
use playpen_https::causes;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::{sync::Mutex, task::spawn_blocking};
use tower::BoxError;

use super::tls;
use crate::error::printable;

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";

/// A token that ends this soon may not outlast its way to the server.
const MARGIN_SECONDS: f64 = 10.0;

/// Two of these fit in one try of a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(7);
const MAX_ANSWER_BYTES: usize = 1 << 20;

type Settings = HashMap<String, String>;

/// Why there is no token.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LoginError {
    /// Another try may do.
    #[error("{0}")]
    Outage(String),
    #[error("{0}")]
    Refused(String),
}

fn refused(cause: impl std::fmt::Display) -> LoginError {
    LoginError::Refused(format!("the kubeconfig's OIDC token has expired, and {cause}; log in again"))
}

pub(super) struct Login {
    settings: Mutex<Settings>,
    user: Option<UserEntry>,
}

impl Login {
    pub fn new(settings: Settings, user: Option<UserEntry>) -> Self {
        Self { settings: Mutex::new(settings), user }
    }

    /// The `Authorization` of a request that is sent now.
    pub async fn header(&self) -> Result<HeaderValue, BoxError> {
        let mut settings = self.settings.lock().await;
        if !is_fresh(&settings) {
            self.renew(&mut settings).await?;
        }
        let token = settings.get(ID_TOKEN).map(String::as_str).unwrap_or_default();
        let mut header = HeaderValue::try_from(format!("Bearer {token}"))?;
        header.set_sensitive(true);
        Ok(header)
    }

    async fn renew(&self, settings: &mut Settings) -> Result<(), BoxError> {
        let Some(user) = self.user.clone() else { return Ok(refresh(settings).await?) };
        // Another process may be doing the same, or have done it.
        let (user, _lock) = spawn_blocking(|| {
            let lock = user.lock();
            (user, lock)
        })
        .await?;
        if let Some(saved) = user.settings().filter(|saved| expiry(saved) > expiry(settings)) {
            *settings = saved;
        }
        if !is_fresh(settings) {
            refresh(settings).await?;
            if let Err(error) = user.save(settings) {
                tracing::warn!("cannot keep the new OIDC tokens in {:?}: {error}", user.file);
            }
        }
        Ok(())
    }
}

fn expiry(settings: &Settings) -> Option<f64> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(settings.get(ID_TOKEN)?.split('.').nth(1)?).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()
}

fn is_fresh(settings: &Settings) -> bool {
    expiry(settings).is_some_and(|end| end - MARGIN_SECONDS > Timestamp::now().as_second() as f64)
}

async fn refresh(settings: &mut Settings) -> Result<(), LoginError> {
    #[derive(Deserialize)]
    struct Discovery {
        token_endpoint: String,
    }
    #[derive(Deserialize)]
    struct Tokens {
        id_token: String,
        refresh_token: Option<String>,
    }

    let optional = |name: &str| settings.get(name).map(String::as_str).filter(|value| !value.is_empty());
    let needed = |name| optional(name).ok_or_else(|| refused(format_args!("it has no {name}")));
    let form = [
        ("grant_type", "refresh_token"),
        ("refresh_token", needed(REFRESH_TOKEN)?),
        ("client_id", needed("client-id")?),
    ];
    let issuer = needed("idp-issuer-url")?.trim_end_matches('/');
    let client = client(optional("idp-certificate-authority-data"), optional("idp-certificate-authority"))
        .map_err(|error| refused(format_args!("its issuer's authority cannot be used: {error}")))?;

    let Discovery { token_endpoint } =
        ask(client.get(format!("{issuer}/.well-known/openid-configuration"))).await?;
    let mut request = client.post(token_endpoint).form(&form);
    if let Some(secret) = optional("client-secret") {
        let encode = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
        request = request.basic_auth(encode(needed("client-id")?), Some(encode(secret)));
    }
    let tokens: Tokens = ask(request).await?;
    settings.insert(ID_TOKEN.into(), tokens.id_token);
    settings.extend(tokens.refresh_token.map(|token| (REFRESH_TOKEN.into(), token)));
    Ok(())
}

fn client(authority_data: Option<&str>, authority_file: Option<&str>) -> Result<reqwest::Client, BoxError> {
    let mut trust = Config::new(Uri::default());
    if let Some(text) =
        tls::load("idp-certificate-authority", authority_data, authority_file.map(Into::into))?
    {
        trust.root_cert = Some(pem::parse_many(text)?.into_iter().map(pem::Pem::into_contents).collect());
    }
    let builder = reqwest::Client::builder().tls_backend_preconfigured(trust.rustls_client_config()?);
    Ok(builder.timeout(REQUEST_TIMEOUT).build()?)
}

async fn ask<T: DeserializeOwned>(request: reqwest::RequestBuilder) -> Result<T, LoginError> {
    let outage = |cause: String| LoginError::Outage(format!("its OIDC issuer does not answer: {cause}"));
    let failed = |error: &(dyn std::error::Error + 'static)| {
        outage(causes(error).last().map(ToString::to_string).unwrap_or_default())
    };
    let answer = http::Response::from(request.send().await.map_err(|error| failed(&error))?);
    let status = answer.status();
    let body = Limited::new(answer.into_body(), MAX_ANSWER_BYTES).collect().await;
    let body = body.map_err(|error| failed(&*error))?.to_bytes();
    if status.is_server_error() {
        return Err(outage(status.to_string()));
    }
    if !status.is_success() {
        let said: Value = serde_json::from_slice(&body).unwrap_or_default();
        let code = printable(said["error"].as_str().unwrap_or(status.as_str()));
        return Err(refused(format_args!("its issuer gives no new one ({code})")));
    }
    // serde's message could repeat a token.
    serde_json::from_slice(&body).map_err(|_| refused("its issuer's answer is not one of OpenID Connect"))
}

/// One `user` of one kubeconfig file.
#[derive(Clone)]
pub(crate) struct UserEntry {
    pub file: PathBuf,
    pub name: String,
}

impl UserEntry {
    /// The lock is on the file's folder, since the file itself is replaced. Without one we only risk a second login.
    fn lock(&self) -> io::Result<File> {
        let folder = File::open(self.file.canonicalize()?.parent().unwrap_or(Path::new("/")))?;
        folder.lock().map(|()| folder)
    }

    fn settings(&self) -> Option<Settings> {
        self.settings_in(&mut Kubeconfig::read_from(&self.file).ok()?).cloned()
    }

    fn settings_in<'a>(&self, file: &'a mut Kubeconfig) -> Option<&'a mut Settings> {
        let user = file.auth_infos.iter_mut().find(|named| named.name == self.name)?;
        Some(&mut user.auth_info.as_mut()?.auth_provider.as_mut()?.config)
    }

    fn save(&self, settings: &Settings) -> Result<(), BoxError> {
        let path = self.file.canonicalize()?;
        // From its text, so that relative paths stay as they are. The parser's message would quote credentials.
        let mut file = Kubeconfig::from_yaml(&fs::read_to_string(&path)?).map_err(|_| "it has changed")?;
        self.settings_in(&mut file).ok_or("it has changed")?.clone_from(settings);
        let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(Path::new("/")))?;
        draft.write_all(serde_saphyr::to_string(&file)?.as_bytes())?;
        let was = fs::metadata(&path)?;
        // Under sudo, the file stays its user's.
        fchown(&draft, Some(was.uid()), Some(was.gid()))?;
        draft.as_file().set_permissions(was.permissions())?;
        draft.as_file().sync_data()?;
        draft.persist(path)?;
        Ok(())
    }
}
