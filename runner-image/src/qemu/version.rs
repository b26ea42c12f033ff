//! Which QEMU a host has, and what follows from that.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use tokio::process::Command;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// As QEMU prints it. If it does not, this is empty and counts as old, and starting a machine will show what is wrong.
#[derive(Debug, Clone, Default)]
pub(super) struct QemuVersion(String);

impl QemuVersion {
    pub async fn of(qemu: &Path) -> Self {
        let output = Command::new(qemu).arg("--version").kill_on_drop(true).output();
        let output = tokio::time::timeout(ANSWER_TIMEOUT, output).await.ok().and_then(Result::ok);
        Self::from_banner(&String::from_utf8_lossy(&output.map(|output| output.stdout).unwrap_or_default()))
    }

    pub fn from_banner(banner: &str) -> Self {
        Self(
            banner.split_whitespace().skip_while(|word| *word != "version").nth(1).unwrap_or_default().into(),
        )
    }

    fn is_at_least(&self, least: [u32; 2]) -> bool {
        self.0.split('.').map_while(|number| number.parse::<u32>().ok()).ge(least)
    }

    /// Whether SMBIOS shows all of any machine's memory as one module.
    pub fn has_one_memory_module(&self) -> bool {
        self.is_at_least([9, 1])
    }

    /// Whether each emulated core can have a thread. In 7.2, one may then run code that another has just rewritten,
    /// and Linux, which patches itself as it boots, panics. The `boots` suite provokes that, and 10.0 bears it.
    pub fn can_emulate_in_parallel(&self) -> bool {
        self.is_at_least([10, 0])
    }
}

impl fmt::Display for QemuVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number_and_an_unknown_one_is_old() {
        let features = |number| {
            let version =
                QemuVersion::from_banner(&format!("QEMU emulator version {number} (Debian 1:11.0)"));
            [version.has_one_memory_module(), version.can_emulate_in_parallel()].map(u8::from)
        };
        assert_eq!(
            ["7.2.22", "9.0.4", "9.1.0", "10.0.2", "?"].map(features),
            [[0, 0], [0, 0], [1, 0], [1, 1], [0, 0]]
        );
    }
}
