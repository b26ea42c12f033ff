//! The settings that only `playpen serve` has.

use std::path::PathBuf;

use playpen_api::{Invalid, names};

use super::Config;
use crate::Quota;

/// The settings of the backend for one host.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocalConfig {
    /// The folder for credentials, claims and the machines' disks.
    pub state_dir: PathBuf,
    /// The address or name at which callers reach this host.
    pub public_address: String,
    /// The `playpen` program, which is started as `playpen runner` for each machine.
    pub program: PathBuf,
    /// More arguments for `playpen runner`, such as how to log.
    pub runner_arguments: Vec<String>,
    /// A file of `Pool` resources, which is read again when it changes.
    pub pools_file: Option<PathBuf>,
}

impl LocalConfig {
    /// For callers on this host.
    pub fn new(state_dir: impl Into<PathBuf>, program: impl Into<PathBuf>) -> Self {
        Self {
            state_dir: state_dir.into(),
            public_address: "127.0.0.1".into(),
            program: program.into(),
            runner_arguments: Vec::new(),
            pools_file: None,
        }
    }

    /// Checks that an operator can run with these settings and those of `config`.
    pub fn validate(&self, config: &Config) -> Result<(), Invalid> {
        config.validate()?;
        config.quotas.iter().try_for_each(Quota::check_on_one_host)?;
        let remedy = "must be an IP address or a DNS name that callers can reach, without a port";
        Invalid::unless(names::is_host(&self.public_address), "--public-address", remedy)
    }
}
