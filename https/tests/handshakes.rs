//! Who may talk to whom, over real TLS on loopback.

use std::{net::SocketAddr, time::Duration};

use axum::{Extension, Router, routing::get};
use bytes::Bytes;
use http::Request;
use playpen_https::{
    Authority, ClientAuth, ClientVerifier, Connector, Credentials, Error, PeerCertificates, serve,
    server_config,
};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const HOUR: Duration = Duration::from_secs(3600);

/// A server that answers whether `judge` trusts its client.
async fn start(auth: ClientAuth, judge: ClientVerifier) -> Outcome<(SocketAddr, Credentials)> {
    let credentials = Credentials::self_signed("server", &["127.0.0.1".into()])?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let offered = credentials.clone();
    let verdict =
        async move |Extension(peer): Extension<PeerCertificates>| judge.verify(&peer).is_ok().to_string();
    let config = server_config(move || offered.clone(), auth)?;
    tokio::spawn(serve(listener, config, Router::new().route("/", get(verdict)), CancellationToken::new()));
    Ok((address, credentials))
}

async fn ask(address: SocketAddr, pin: &Credentials, client: Option<&Credentials>) -> Result<Bytes, Error> {
    let stream = TcpStream::connect(address).await.map_err(Error::Handshake)?;
    let connector = Connector::pinned(pin.certificate_pem(), client)?;
    Ok(connector.send(stream, Request::new(Bytes::new())).await?.into_body())
}

#[tokio::test]
async fn a_required_certificate_must_be_a_client_certificate_of_the_authority() -> Outcome {
    let ours = Authority::generate("ca")?;
    let theirs = Authority::generate("ca")?;
    let verifier = ClientVerifier::new(ours.certificate_pem())?;
    let (address, server) = start(ClientAuth::Required(verifier.clone()), verifier).await?;

    assert_eq!(ask(address, &server, Some(&ours.issue_client("c", HOUR)?)).await?, "true");
    assert!(ask(address, &server, None).await.is_err());
    assert!(ask(address, &server, Some(&theirs.issue_client("c", HOUR)?)).await.is_err());
    assert!(ask(address, &server, Some(&ours.issue_server("c", &[], HOUR)?)).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_deferred_certificate_is_judged_by_the_handler() -> Outcome {
    let ours = Authority::generate("ca")?;
    let theirs = Authority::generate("ca")?;
    let (address, server) = start(ClientAuth::Deferred, ClientVerifier::new(ours.certificate_pem())?).await?;
    let reloaded = Authority::from_pem(ours.certificate_pem(), &ours.private_key_pem())?;

    assert_eq!(ask(address, &server, Some(&reloaded.issue_client("c", HOUR)?)).await?, "true");
    assert_eq!(ask(address, &server, Some(&theirs.issue_client("c", HOUR)?)).await?, "false");
    assert_eq!(ask(address, &server, None).await?, "false");
    Ok(())
}

#[tokio::test]
async fn a_server_with_another_certificate_is_refused() -> Outcome {
    let verifier = ClientVerifier::new(Authority::generate("ca")?.certificate_pem())?;
    let (address, _) = start(ClientAuth::None, verifier).await?;
    let other = Credentials::self_signed("server", &["127.0.0.1".into()])?;
    assert!(matches!(ask(address, &other, None).await, Err(Error::Handshake(_))));
    Ok(())
}

#[test]
fn an_authority_does_not_load_with_the_key_of_another() -> Outcome {
    let ours = Authority::generate("ca")?;
    let theirs = Authority::generate("ca")?;
    assert!(Authority::from_pem(ours.certificate_pem(), &theirs.private_key_pem()).is_err());
    Ok(())
}

#[tokio::test]
async fn a_stored_authority_with_a_p384_key_still_issues_certificates() -> Outcome {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384)?;
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Constrained(0));
    let authority = Authority::from_pem(&params.self_signed(&key)?.pem(), &key.serialize_pem())?;
    let verifier = ClientVerifier::new(authority.certificate_pem())?;
    let (address, server) = start(ClientAuth::Required(verifier.clone()), verifier).await?;
    assert_eq!(ask(address, &server, Some(&authority.issue_client("c", HOUR)?)).await?, "true");
    Ok(())
}

#[tokio::test]
async fn the_keys_are_agreed_by_x25519() -> Outcome {
    let judge = ClientVerifier::new(Authority::generate("ca")?.certificate_pem())?;
    let (address, server) = start(ClientAuth::None, judge).await?;
    let stream = Connector::pinned(server.certificate_pem(), None)?
        .connect(TcpStream::connect(address).await?)
        .await?;
    let group = stream.get_ref().1.negotiated_key_exchange_group().map(|group| group.name());
    assert_eq!(group, Some(rustls::NamedGroup::X25519));
    Ok(())
}
