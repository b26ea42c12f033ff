//! The timer that acts on a machine whose guest has stopped feeding it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TimeoutAction {
    #[default]
    None,
    Reset,
    PowerOff,
    PowerCycle,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WatchdogSettings {
    /// What it watches, by IPMI's number: 4 is the operating system. It is only reported.
    pub purpose: u8,
    pub action: TimeoutAction,
    pub countdown: Duration,
    /// Whether the guest gets a non-maskable interrupt, `warning` before the end.
    pub interrupts: bool,
    pub warning: Duration,
    pub is_logged: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct WatchdogStatus {
    /// `None` until it has been set.
    pub settings: Option<WatchdogSettings>,
    /// `None` unless it runs.
    pub deadline: Option<Instant>,
    /// Bit `n` is set once it has run out with the purpose `n`.
    pub expired: u8,
    has_warned: bool,
}

/// A watchdog whose time stands still.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(in crate::machine) struct SavedWatchdog {
    settings: Option<WatchdogSettings>,
    left: Option<Duration>,
    expired: u8,
    has_warned: bool,
}

impl SavedWatchdog {
    pub fn stop(&mut self) {
        self.left = None;
    }

    /// Whether IPMI could have set it.
    pub fn is_sound(&self) -> bool {
        let longest = Duration::from_millis(100) * u16::MAX.into();
        let WatchdogSettings { purpose, countdown, warning, .. } = self.settings.unwrap_or_default();
        purpose < 8 && countdown.max(warning) <= longest && self.left.unwrap_or_default() <= countdown
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::machine) enum Alarm {
    Warning,
    Timeout(WatchdogSettings),
}

#[derive(Debug, Default)]
pub(crate) struct Watchdog(watch::Sender<WatchdogStatus>);

impl Watchdog {
    pub fn status(&self) -> WatchdogStatus {
        *self.0.borrow()
    }

    /// It stops, unless it `goes_on`, which it does from the start. `forget` are the bits of `expired` to clear.
    pub fn set(&self, settings: WatchdogSettings, goes_on: bool, forget: u8) {
        self.0.send_modify(|status| {
            let deadline = status.deadline.filter(|_| goes_on).map(|_| Instant::now() + settings.countdown);
            let expired = status.expired & !forget;
            *status = WatchdogStatus { settings: Some(settings), deadline, expired, has_warned: false };
        });
    }

    /// Starts it afresh. Returns whether it has been set.
    pub fn feed(&self) -> bool {
        self.0.send_if_modified(|status| {
            status.deadline = status.settings.map(|settings| Instant::now() + settings.countdown);
            status.has_warned = false;
            status.deadline.is_some()
        })
    }

    pub(in crate::machine) fn save(&self) -> SavedWatchdog {
        let WatchdogStatus { settings, deadline, expired, has_warned } = self.status();
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        SavedWatchdog { settings, left, expired, has_warned }
    }

    pub(in crate::machine) fn restore(
        &self,
        SavedWatchdog { settings, left, expired, has_warned }: SavedWatchdog,
    ) {
        let deadline = left.map(|left| Instant::now() + left);
        self.0.send_replace(WatchdogStatus { settings, deadline, expired, has_warned });
    }

    pub(in crate::machine) fn stop(&self) {
        self.0.send_modify(|status| status.deadline = None);
    }

    /// Waits for the next. It is cancel-safe.
    pub(in crate::machine) async fn alarm(&self) -> Alarm {
        let mut changes = self.0.subscribe();
        loop {
            let WatchdogStatus { settings, deadline, has_warned, .. } = *changes.borrow_and_update();
            let Some((settings, deadline)) = settings.zip(deadline) else {
                let _ = changes.changed().await;
                continue;
            };
            let warns = settings.interrupts && !has_warned;
            let due = if warns { deadline - settings.warning.min(settings.countdown) } else { deadline };
            if timeout_at(due, changes.changed()).await.is_ok() {
                continue;
            }
            self.0.send_modify(|status| {
                status.has_warned = true;
                if !warns {
                    status.deadline = None;
                    status.expired |= 1 << settings.purpose;
                }
            });
            return if warns { Alarm::Warning } else { Alarm::Timeout(settings) };
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_warns_and_then_runs_out_only_if_it_is_not_fed() {
        let seconds = Duration::from_secs;
        let watchdog = Watchdog::default();
        assert!(!watchdog.feed());
        let settings = WatchdogSettings {
            purpose: 4,
            countdown: seconds(10),
            interrupts: true,
            warning: seconds(3),
            ..WatchdogSettings::default()
        };
        watchdog.set(settings, true, 0);
        assert!(timeout(seconds(60), watchdog.alarm()).await.is_err(), "setting it does not start it");
        for _ in 0..3 {
            assert!(watchdog.feed() && timeout(seconds(6), watchdog.alarm()).await.is_err());
        }
        let start = Instant::now();
        assert_eq!((watchdog.alarm().await, start.elapsed()), (Alarm::Warning, seconds(1)));
        assert_eq!((watchdog.alarm().await, start.elapsed()), (Alarm::Timeout(settings), seconds(4)));
        assert_eq!((watchdog.status().expired, watchdog.status().deadline), (0x10, None));
    }
}
