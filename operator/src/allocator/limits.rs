//! How large a claim may be, how long it may last, and how long a request may go on.

use std::time::Duration;

use jiff::{RoundMode, Timestamp, TimestampRound, Unit};
use playpen_api::{Cause, Invalid};

use crate::{
    Config, Refusal,
    model::{ClaimSpec, Pool, after},
};

/// How often one request starts over after losing a race, before it leaves that to its caller.
pub(super) const MAX_ATTEMPTS: usize = 16;

/// The longest that a request is held. The API server's proxy gives up at 60 s.
pub(crate) const MAX_HOLD: Duration = Duration::from_secs(40);

/// How long a Pending claim outlives the last sign of its caller.
pub(crate) const PENDING_GRACE: Duration = Duration::from_secs(20);

/// Refuses a claim that no amount of waiting would fill. `pools` are its own.
pub(crate) fn check_size(
    pools: &[Pool],
    spec: &ClaimSpec,
    nodes: usize,
    config: &Config,
) -> Result<(), Invalid> {
    let size = spec.size();
    let ports = config.host_ports.as_ref().map(|ports| ports.len() * nodes.max(1));
    let addresses = (1..=u8::MAX).take(size - 1).find(|index| config.runner.for_member(*index).is_err());
    let shared = [
        (ports, "the host ports of its nodes"),
        (addresses.map(usize::from), "the addresses that are set for guests and tunnels"),
    ];
    let shared = shared.into_iter().filter_map(|(most, cause)| Some((most?, cause, size, &spec.pool)));
    let own = pools
        .iter()
        .filter_map(|pool| Some((pool.maximum?, "its maximum", spec.need_of(&pool.name), &pool.name)));
    match shared.chain(own).filter(|(most, _, asked, _)| most < asked).min() {
        Some((most, cause, asked, pool)) => {
            Err(Invalid::new(format!("{asked} can never fit: pool {pool} is limited to {most} by {cause}"))
                .at("count"))
        }
        None => Ok(()),
    }
}

/// How long claims last. `None` is for ever.
#[derive(Clone, Copy)]
pub(crate) struct Lifetimes {
    default: Option<Duration>,
    longest: Option<Duration>,
}

impl Lifetimes {
    pub fn of(config: &Config) -> Self {
        Self { default: config.ttl, longest: config.max_ttl.or(config.ttl) }
    }

    pub fn check(self, seconds: Option<u32>) -> Result<(), Refusal> {
        let limit = self.longest.and_then(|longest| u32::try_from(longest.as_secs()).ok());
        match seconds.zip(limit) {
            Some((asked, limit)) if asked > limit => {
                let message =
                    format!("must be from 1 to this server's limit of {limit}; ask for less, and renew");
                Err(Refusal::from(Invalid::new(message).at("ttlSeconds")).with(Cause::TtlOverLimit { limit }))
            }
            _ => Ok(()),
        }
    }

    /// The lifetime that a claim gets. The limit may have been lowered since it asked.
    pub(super) fn grant(self, seconds: Option<u32>) -> Option<Duration> {
        let ttl = seconds.map(|seconds| Duration::from_secs(seconds.into())).or(self.default)?;
        Some(self.longest.map_or(ttl, |longest| ttl.min(longest)))
    }

    /// When a lifetime that starts `now` ends, in whole seconds.
    pub(super) fn expiry(self, seconds: Option<u32>, now: Timestamp) -> Option<Timestamp> {
        let end = after(now, self.grant(seconds)?);
        Some(end.round(TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Ceil)).unwrap_or(end))
    }
}
