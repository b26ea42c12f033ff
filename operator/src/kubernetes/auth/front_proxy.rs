//! Believes the identity headers of the API server's front proxy, and of nobody else.

use std::collections::BTreeMap;

use http::HeaderMap;
use percent_encoding::percent_decode_str;
use playpen_https::{ClientVerifier, PeerCertificates};

use crate::tenants::Caller;

/// What the ConfigMap `kube-system/extension-apiserver-authentication` says about the proxy.
pub(super) struct FrontProxy {
    verifier: ClientVerifier,
    /// Empty allows any name.
    allowed_names: Vec<String>,
    username_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl FrontProxy {
    pub fn from_config(data: &BTreeMap<String, String>) -> Result<Self, String> {
        let list = |key: &str| match data.get(key).filter(|text| !text.trim().is_empty()) {
            Some(text) => serde_json::from_str::<Option<Vec<String>>>(text)
                .map(Option::unwrap_or_default)
                .map_err(|error| format!("{key}: {error}")),
            None => Ok(Vec::new()),
        };
        let authorities = data
            .get("requestheader-client-ca-file")
            .ok_or("it has no requestheader-client-ca-file; the API server's aggregation layer is off")?;
        Ok(Self {
            verifier: ClientVerifier::new(authorities).map_err(|error| error.to_string())?,
            allowed_names: list("requestheader-allowed-names")?,
            username_headers: list("requestheader-username-headers")?,
            uid_headers: list("requestheader-uid-headers")?,
            group_headers: list("requestheader-group-headers")?,
            extra_prefixes: list("requestheader-extra-headers-prefix")?,
        })
    }

    pub fn authenticate(&self, peer: &PeerCertificates, headers: &HeaderMap) -> Result<Caller, &'static str> {
        let certificate =
            self.verifier.verify(peer).map_err(|_| "the client is not the API server's front proxy")?;
        if !self.allowed_names.is_empty()
            && !self.allowed_names.iter().any(|name| is_named(certificate, name))
        {
            return Err("the client's certificate does not have one of the front proxy's names");
        }
        // A header holds one value, commas and all. Text that is not UTF-8 is refused, not mended,
        // because mending could turn two users into one.
        let text = |value: &http::HeaderValue| {
            String::from_utf8(value.as_bytes().to_vec()).map_err(|_| "an identity header is not UTF-8")
        };
        let values = |names: &[String]| -> Result<Vec<String>, &'static str> {
            names
                .iter()
                .flat_map(|name| headers.get_all(name))
                .filter(|value| !value.is_empty())
                .map(text)
                .collect()
        };
        let mut extra = BTreeMap::<String, Vec<String>>::new();
        for prefix in self.extra_prefixes.iter().map(|prefix| prefix.to_ascii_lowercase()) {
            for (name, value) in headers {
                if let Some(key) = name.as_str().strip_prefix(&prefix) {
                    extra
                        .entry(percent_decode_str(key).decode_utf8_lossy().into())
                        .or_default()
                        .push(text(value)?);
                }
            }
        }
        Ok(Caller {
            token: None,
            name: values(&self.username_headers)?
                .into_iter()
                .next()
                .ok_or("the front proxy named no user")?,
            uid: values(&self.uid_headers)?.into_iter().next(),
            groups: values(&self.group_headers)?,
            extra,
        })
    }
}

fn is_named(certificate: &[u8], name: &str) -> bool {
    // Of several common names Go reads the last, and so must whoever shares its trust.
    x509_parser::parse_x509_certificate(certificate).is_ok_and(|(_, parsed)| {
        parsed.subject().iter_common_name().last().is_some_and(|common| common.as_str() == Ok(name))
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use playpen_https::{Authority, parse_certificates};

    use super::*;

    fn peer(authority: &Authority, name: &str) -> PeerCertificates {
        let credentials = authority.issue_client(name, Duration::from_secs(60)).unwrap();
        PeerCertificates(parse_certificates(credentials.certificate_pem()).unwrap().into())
    }

    #[test]
    fn only_the_named_proxy_of_the_right_authority_is_believed() {
        let authority = Authority::generate("front").unwrap();
        let other = Authority::generate("front").unwrap();
        let config = [
            ("requestheader-client-ca-file", authority.certificate_pem()),
            ("requestheader-allowed-names", r#"["proxy"]"#),
            ("requestheader-username-headers", r#"["X-Who"]"#),
            ("requestheader-uid-headers", r#"["X-Uid"]"#),
            ("requestheader-group-headers", r#"["X-Group"]"#),
            ("requestheader-extra-headers-prefix", r#"["X-Extra-"]"#),
        ];
        let proxy =
            FrontProxy::from_config(&config.map(|(key, value)| (key.into(), value.into())).into()).unwrap();
        let mut headers = HeaderMap::new();
        for (name, value) in [
            ("x-remote-user", "root"),
            ("x-who", "alice"),
            ("x-uid", "7"),
            ("x-group", "a,system:masters"),
            ("x-group", "b"),
            ("x-extra-example.com%2fscope", "ci"),
        ] {
            headers.append(name, value.parse().unwrap());
        }

        let expected = Caller {
            token: None,
            name: "alice".into(),
            uid: Some("7".into()),
            groups: vec!["a,system:masters".into(), "b".into()],
            extra: [("example.com/scope".into(), vec!["ci".into()])].into(),
        };
        assert_eq!(proxy.authenticate(&peer(&authority, "proxy"), &headers), Ok(expected));
        for impostor in [peer(&authority, "someone"), peer(&other, "proxy"), PeerCertificates::default()] {
            assert!(proxy.authenticate(&impostor, &headers).is_err());
        }
        assert!(proxy.authenticate(&peer(&authority, "proxy"), &HeaderMap::new()).is_err());
    }
}
