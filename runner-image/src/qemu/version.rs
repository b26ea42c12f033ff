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

    fn from_banner(banner: &str) -> Self {
        Self(
            banner.split_whitespace().skip_while(|word| *word != "version").nth(1).unwrap_or_default().into(),
        )
    }

    /// Whether SMBIOS shows all of any machine's memory as one module.
    pub fn has_one_memory_module(&self) -> bool {
        self.0.split('.').map_while(|number| number.parse::<u32>().ok()).ge([9, 1])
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
        let has_one = |number| {
            QemuVersion::from_banner(&format!("QEMU emulator version {number} (Debian 1:11.0)"))
                .has_one_memory_module()
        };
        assert_eq!(
            ["7.2.22", "9.0.4", "9.1.0", "10.0.2", "?"].map(has_one),
            [false, false, true, true, false]
        );
    }
}
