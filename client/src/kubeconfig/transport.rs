//! Makes a Kubernetes client of a kubeconfig. kube's own way has no room for our [`tls`] and [`oidc`](super::oidc), nor for
//! a SOCKS proxy's password.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, Uri, header::AUTHORIZATION};
use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{
        self,
        connect::{
            Connection, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use percent_encoding::percent_decode_str;
use tokio_rustls::rustls::ClientConfig;
use tower::{BoxError, Service, ServiceBuilder};

use super::{
    oidc::{Login, UserEntry},
    tls,
};

/// The client repeats no request: kube's would repeat a 503 that means "the pool is empty", for minutes.
pub(crate) fn connect(mut config: Config, user: Option<UserEntry>) -> Result<kube::Client, BoxError> {
    let provider = config.auth_info.auth_provider.take_if(|provider| provider.name == "oidc");
    let login = provider.map(|provider| Arc::new(Login::new(provider.config, user)));
    let tls = tls::settings(&config)?;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let Some(proxy) = config.proxy_url.as_ref().map(Proxy::parse).transpose()? else {
        return over(tcp, tls, &config, login);
    };
    if proxy.is_socks {
        let mut socks = SocksV5::new(proxy.address, tcp);
        if let Some((user, password)) = proxy.credentials {
            socks = socks.with_auth(user, password);
        }
        return over(socks, tls, &config, login);
    }
    let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
    let mut tunnel = Tunnel::new(proxy.address, to_proxy.wrap_connector(tcp));
    if let Some((user, password)) = proxy.credentials {
        tunnel = tunnel
            .with_auth(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))).parse()?);
    }
    over(tunnel, tls, &config, login)
}

#[derive(Debug, PartialEq)]
struct Proxy {
    is_socks: bool,
    address: Uri,
    credentials: Option<(String, String)>,
}

impl Proxy {
    fn parse(url: &Uri) -> Result<Self, BoxError> {
        let scheme = url.scheme_str().unwrap_or("http").to_ascii_lowercase();
        let (is_socks, default_port) = match scheme.as_str() {
            "http" => (false, 80),
            "https" => (false, 443),
            "socks5" | "socks5h" => (true, 1080),
            _ => return Err(format!("the proxy's scheme is {scheme}; use http, https or socks5").into()),
        };
        let authority = url.authority().ok_or("the proxy's URL has no host")?;
        let credentials = authority.as_str().rsplit_once('@').map(|(both, _)| {
            let (user, password) = both.split_once(':').unwrap_or((both, ""));
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            (decode(user), decode(password))
        });
        let address =
            format!("{scheme}://{}:{}", authority.host(), authority.port_u16().unwrap_or(default_port));
        Ok(Self { is_socks, address: address.parse()?, credentials })
    }
}

fn over<C>(
    connector: C,
    tls: ClientConfig,
    config: &Config,
    login: Option<Arc<Login>>,
) -> Result<kube::Client, BoxError>
where
    C: Service<Uri, Response: Connection + Read + Write + Send + Unpin, Future: Send, Error: Into<BoxError>>,
    C: Clone + Send + Sync + 'static,
{
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = &config.tls_server_name {
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    let mut connector = TimeoutConnector::new(https.enable_http1().wrap_connector(connector));
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);
    connector.set_reset_reader_on_write(config.reset_reader_on_write);

    let sign = move |mut request: Request<Body>| {
        let login = login.clone();
        async move {
            if let Some(login) = login {
                request.headers_mut().insert(AUTHORIZATION, login.header().await?);
            }
            Ok::<_, BoxError>(request)
        }
    };
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .filter_async(sign)
        .service(legacy::Builder::new(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector));
    Ok(kube::Client::new(service, &config.default_namespace))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_s_url_is_read_as_kubectl_reads_it() {
        let parse = |url: &str| Proxy::parse(&url.parse().unwrap()).map_err(|error| error.to_string());
        for (url, is_socks, address, credentials) in [
            ("proxy:3128", false, "http://proxy:3128", None),
            ("HTTPS://me@proxy", false, "https://proxy:443", Some(("me", ""))),
            ("SOCKS5://me:p%40ss@[::1]", true, "socks5://[::1]:1080", Some(("me", "p@ss"))),
        ] {
            let credentials =
                credentials.map(|(user, password): (&str, &str)| (user.into(), password.into()));
            assert_eq!(parse(url), Ok(Proxy { is_socks, address: address.parse().unwrap(), credentials }));
        }
        let refusal = parse("socks4://me:s3cret@proxy").unwrap_err();
        assert!(refusal.contains("socks5") && !refusal.contains("s3cret"), "{refusal}");
    }
}
