//! Traces over OTLP, as OpenTelemetry's own variables ask for them.

use std::{env, fs, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{SdkTracer, SdkTracerProvider},
};
use reqwest::{Certificate, Identity, Url, blocking::Client};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// Sends the last spans when it is dropped.
pub struct Traces(SdkTracerProvider);

impl Traces {
    /// `None` if no collector is named, or traces are turned off.
    pub fn from_environment() -> Result<Option<Self>> {
        let is = |name, wanted| value(name).is_some_and(|value| value.eq_ignore_ascii_case(wanted));
        let is_off = is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none");
        let Some((name, endpoint)) = setting("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };
        let url = Url::parse(&endpoint).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url
            .with_context(|| format!("{name}: use the http or https URL of a collector's OTLP/HTTP port"))?;
        if let Some((name, protocol)) = setting("PROTOCOL") {
            ensure!(
                protocol.to_lowercase().starts_with("http/"),
                "{name}: use http/protobuf, and that port of the collector"
            );
        }
        let exporter = SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary);
        let exporter = exporter.with_http_client(client(&url)?).build().context(name)?;
        let resource =
            Resource::builder().with_service_name(value("OTEL_SERVICE_NAME").unwrap_or("playpen".into()));
        let provider =
            SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build());
        Ok(Some(Self(provider.build())))
    }

    pub fn tracer(&self) -> SdkTracer {
        self.0.tracer("playpen")
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown() {
            tracing::warn!(%error, "cannot send the last traces");
        }
    }
}

fn value(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The name and the value of a variable for traces, or else of that for every signal.
fn setting(suffix: &str) -> Option<(String, String)> {
    let names = [format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"), format!("OTEL_EXPORTER_OTLP_{suffix}")];
    names.into_iter().find_map(|name| value(&name).map(|value| (name, value)))
}

fn file(suffix: &str) -> Result<Option<Vec<u8>>> {
    setting(suffix).map(|(name, path)| fs::read(&path).with_context(|| format!("{name}: {path}"))).transpose()
}

fn client(url: &Url) -> Result<Client> {
    let timeout = setting("TIMEOUT")
        .map(|(name, text)| text.parse().map_err(|_| anyhow!("{name}: use a number of milliseconds")))
        .transpose()?;
    let mut builder = Client::builder().timeout(timeout.map_or(DEFAULT_TIMEOUT, Duration::from_millis));
    match file("CERTIFICATE")? {
        Some(authorities) => builder = builder.tls_certs_only(Certificate::from_pem_bundle(&authorities)?),
        // The system need not have any authority then.
        None if url.scheme() == "http" => builder = builder.tls_certs_only([]),
        None => {}
    }
    if let Some(certificate) = file("CLIENT_CERTIFICATE")? {
        let key = file("CLIENT_KEY")?
            .context("OTEL_EXPORTER_OTLP_CLIENT_KEY must go with the client's certificate")?;
        builder = builder.identity(Identity::from_pem(&[certificate, key].join(&b'\n'))?);
    }
    Ok(builder.build()?)
}
