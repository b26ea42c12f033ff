//! Logs.

use std::io;

use anyhow::Result;
use tracing::Level;
use tracing_subscriber::{
    Layer,
    filter::{FilterExt, Targets},
    fmt,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use super::{output::Format, traces::Traces};

pub struct Log {
    pub levels: String,
    pub format: Format,
}

impl Log {
    /// The flags that make another `playpen` log in the same way.
    pub fn arguments(&self) -> Vec<String> {
        let format = if self.format == Format::Json { "json" } else { "text" };
        vec![format!("--log-level={}", self.levels), format!("--log-format={format}")]
    }

    /// Starts logging to stderr. A server also exports traces, if OpenTelemetry's variables say where.
    pub fn start(&self, is_server: bool) -> Result<Option<Traces>> {
        let lines = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
        let lines = match self.format {
            Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
            Format::Text => lines.with_target(false).with_ansi(false).boxed(),
        };
        let traces = if is_server { Traces::from_environment() } else { Ok(None) };
        let spans = traces.as_ref().ok().and_then(Option::as_ref).map(|traces| {
            let ours = Targets::new().with_target("playpen", Level::INFO);
            tracing_opentelemetry::layer().with_tracer(traces.tracer()).with_filter(ours)
        });
        // boringtun warns of handshakes that are routine after a pause.
        let levels: Targets = format!("boringtun=off,{}", self.levels).parse()?;
        // Below that level, libraries log what they send, credentials and all.
        let levels =
            levels.and(Targets::new().with_default(Level::INFO).with_target("playpen", Level::TRACE));
        tracing_subscriber::registry().with(lines.with_filter(levels)).with(spans).try_init()?;
        // The variables may be meant for other programs, and a server is of use without its traces.
        Ok(traces.inspect_err(|error| tracing::warn!("no traces are sent: {error:#}")).unwrap_or_default())
    }
}
