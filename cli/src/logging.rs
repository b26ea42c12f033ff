//! Logs, and traces over OTLP.

use std::{env, io};

use anyhow::{Context, Result, ensure};
use clap::Args;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{
    Layer,
    filter::{FilterExt, Targets},
    fmt,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use crate::{output::Format, values::variable};

/// OpenTelemetry's own variables, the more specific first. Either turns traces on.
const ENDPOINT_VARIABLES: [&str; 2] = ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"];

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Output")]
pub struct Settings {
    /// The least level to log, for everything or by module: `debug`, `info,playpen_operator=debug`
    /// [default: info for servers, else warn]
    #[arg(long, global = true, env = variable("PLAYPEN_LOG_LEVEL"), value_name = "LEVEL", value_parser = levels)]
    log_level: Option<String>,
    /// The form of log lines [default: json in pods, else text]
    #[arg(long, global = true, env = variable("PLAYPEN_LOG_FORMAT"), value_name = "FORMAT", ignore_case = true)]
    log_format: Option<Format>,
}

pub struct Log {
    levels: String,
    format: Format,
}

/// Sends the last spans when it is dropped.
pub struct Traces(Option<SdkTracerProvider>);

/// On its own, `Targets` would take a mistyped level for the name of a module, and log nothing.
fn levels(text: &str) -> Result<String, &'static str> {
    let text = text.replace(char::is_whitespace, "");
    let is_level = |level: &str| !level.is_empty() && level.parse::<LevelFilter>().is_ok();
    let valid = text.split(',').all(|term| is_level(term.split_once('=').map_or(term, |(_, level)| level)));
    valid.then_some(text).ok_or("use off, error, warn, info, debug or trace, or MODULE=LEVEL terms")
}

impl Settings {
    /// These settings, with defaults for those that were not given.
    pub fn or(self, format: Format, levels: &str) -> Log {
        Log { levels: self.log_level.unwrap_or(levels.into()), format: self.log_format.unwrap_or(format) }
    }
}

impl Log {
    /// The flags that make another `playpen` log in the same way.
    pub fn arguments(&self) -> Vec<String> {
        let format = if self.format == Format::Json { "json" } else { "text" };
        vec![format!("--log-level={}", self.levels), format!("--log-format={format}")]
    }

    /// Starts logging to stderr. A server also exports traces, if OpenTelemetry's variables say where.
    pub fn start(&self, is_server: bool) -> Result<Traces> {
        let lines = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
        let lines = match self.format {
            Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
            Format::Text => lines.with_target(false).with_ansi(false).boxed(),
        };
        let provider = if is_server { exporter()? } else { None };
        let spans = provider.as_ref().map(|provider| {
            let ours = Targets::new().with_target("playpen", Level::INFO);
            tracing_opentelemetry::layer().with_tracer(provider.tracer("playpen")).with_filter(ours)
        });
        // kube logs every failed request as an error. We report those that matter, with their cause. And
        // boringtun warns of handshakes that are routine after a pause.
        let levels: Targets =
            format!("kube_client::client::builder=off,boringtun=off,{}", self.levels).parse()?;
        // Below that level, libraries log what they send, credentials and all.
        let levels =
            levels.and(Targets::new().with_default(Level::INFO).with_target("playpen", Level::TRACE));
        tracing_subscriber::registry().with(lines.with_filter(levels)).with(spans).try_init()?;
        Ok(Traces(provider))
    }
}

fn exporter() -> Result<Option<SdkTracerProvider>> {
    let value = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let Some((name, endpoint)) = ENDPOINT_VARIABLES.into_iter().find_map(|name| Some((name, value(name)?)))
    else {
        return Ok(None);
    };
    ensure!(
        endpoint.starts_with("http://"),
        "{name}: use the http:// address of a collector's OTLP/HTTP port"
    );
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build().context(name)?;
    let resource =
        Resource::builder().with_service_name(value("OTEL_SERVICE_NAME").unwrap_or("playpen".into()));
    Ok(Some(
        SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build()).build(),
    ))
}

impl Drop for Traces {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.as_ref().map(SdkTracerProvider::shutdown) {
            tracing::warn!(%error, "cannot send the last traces");
        }
    }
}
