//! Logs.

use std::io;

use anyhow::Result;
use clap::Args;
use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{
    Layer,
    filter::{FilterExt, Targets},
    fmt,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use crate::{output::Format, traces::Traces, values::variable};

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
