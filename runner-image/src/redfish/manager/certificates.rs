//! A collection of trusted certificates, as virtual media and HTTP boot each have.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::{StatusCode, Uri, header};
use playpen_https::{Connector, parse_certificates};
use serde_json::json;
use x509_parser::public_key::PublicKey;

use crate::machine::{Certificate, MAX_CERTIFICATES, TrustStore};
use crate::redfish::protocol::body::Body;
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, find};
use crate::redfish::service::{Routes, Service, Shared};

const TYPES: [&str; 1] = ["PEM"];

/// Who is to check servers against a collection.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verifier {
    Bmc,
    /// It knows only RSA.
    Firmware,
}

pub(crate) fn routes(path: &str, verifier: Verifier, store: fn(&Service) -> &TrustStore) -> Routes {
    let list = async move |State(service): Shared, uri: Uri| {
        Resource::collection(
            uri.path(),
            "Certificate",
            "Trusted certificates",
            store(&service).list().into_keys(),
        )
    };
    let create = async move |State(service): Shared, uri: Uri, body: Body| {
        add(store(&service), verifier, uri.path().trim_end_matches("/Members"), body)
    };
    let read = async move |State(service): Shared, uri: Uri| {
        find(&uri, |id| store(&service).list().remove(&id))
            .map(|(id, found)| render(uri.path(), id, &found.pem))
    };
    let delete = async move |State(service): Shared, uri: Uri| {
        find(&uri, |id| store(&service).remove(id)).map(|_| StatusCode::NO_CONTENT)
    };
    Routes::new()
        .route(path, get(list).post(create))
        .route(&format!("{path}/Members"), post(create))
        .route(&format!("{path}/{{id}}"), get(read).delete(delete))
}

fn add(
    store: &TrustStore,
    verifier: Verifier,
    collection: &str,
    mut body: Body,
) -> Result<Response, RedfishError> {
    body.take("CertificateType", |value| value.one_of(&TYPES))?;
    let certificate = body.require("CertificateString", |value| value.parse(|pem| parse(pem, verifier)))?;
    body.finish()?;
    let pem = certificate.pem.clone();
    let id = store
        .add(certificate)
        .ok_or_else(|| RedfishError::Full(format!("{MAX_CERTIFICATES} certificates")))?;
    let path = format!("{collection}/{id}");
    Ok((StatusCode::CREATED, [(header::LOCATION, &path)], render(&path, id, &pem)).into_response())
}

fn parse(pem: &str, verifier: Verifier) -> Result<Certificate, String> {
    let must = || "one X.509 certificate in PEM, without its key".to_owned();
    let certificates = parse_certificates(pem).map_err(|_| must())?;
    match (&certificates[..], pem.matches("-----BEGIN").count()) {
        ([der], 1) if verifier == Verifier::Firmware && !has_rsa_key(der) => {
            Err("a certificate with an RSA key, since the firmware knows no other".into())
        }
        ([der], 1) if Connector::trusting(certificates.clone()).is_ok() => {
            Ok(Certificate { pem: pem.into(), der: der.clone() })
        }
        _ => Err(must()),
    }
}

fn has_rsa_key(der: &[u8]) -> bool {
    x509_parser::parse_x509_certificate(der)
        .is_ok_and(|(_, certificate)| matches!(certificate.public_key().parsed(), Ok(PublicKey::RSA(_))))
}

fn render(path: &str, id: u64, pem: &str) -> Resource {
    let properties = json!({
        "Id": id.to_string(),
        "Name": "Trusted certificate",
        "CertificateType": TYPES[0],
        "CertificateString": pem,
    });
    Resource::new(path, "Certificate", properties)
}
