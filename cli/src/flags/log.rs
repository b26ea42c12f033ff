//! The flags that shape the log.

use clap::Args;
use tracing::level_filters::LevelFilter;

use super::values::variable;
use crate::process::{logging::Log, output::Format};

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Output")]
pub struct LogFlags {
    /// The least level to log, for everything or by module: `debug`, `info,playpen_operator=debug`
    /// [default: info for servers, else warn]
    #[arg(long, global = true, env = variable("PLAYPEN_LOG_LEVEL"), value_name = "LEVEL", value_parser = levels)]
    log_level: Option<String>,
    /// The form of log lines [default: json in pods, else text]
    #[arg(long, global = true, env = variable("PLAYPEN_LOG_FORMAT"), value_name = "FORMAT", ignore_case = true)]
    log_format: Option<Format>,
}

/// On its own, `Targets` would take a mistyped level for the name of a module, and log nothing.
fn levels(text: &str) -> Result<String, &'static str> {
    let text = text.replace(char::is_whitespace, "");
    let is_level = |level: &str| !level.is_empty() && level.parse::<LevelFilter>().is_ok();
    let valid = text.split(',').all(|term| is_level(term.split_once('=').map_or(term, |(_, level)| level)));
    valid.then_some(text).ok_or("use off, error, warn, info, debug or trace, or MODULE=LEVEL terms")
}

impl LogFlags {
    /// These settings, with defaults for those that were not given.
    pub fn or(self, format: Format, levels: &str) -> Log {
        Log { levels: self.log_level.unwrap_or(levels.into()), format: self.log_format.unwrap_or(format) }
    }
}
