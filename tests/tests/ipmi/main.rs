//! IPMI as its real clients see it, through the tunnel and from inside a guest.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod access;
mod boots;
mod clients;
mod in_band;
mod inventory;

use playpen_tests::{Claimed, Exit, LocalServer, built};

/// `ipmi` is ipmitool as the holder, and `free NAME` one of FreeIPMI's programs. `$patience` is for a lossy path.
const PRELUDE: &str = r#"
    host=$PLAYPEN_BMC_ADDRESS user=$PLAYPEN_REDFISH_USERNAME password=$PLAYPEN_REDFISH_PASSWORD
    ipmi() { ipmitool -I lanplus -H "$host" -U "$user" -P "$password" $patience "$@"; }
    free() { "$1" -D LAN_2_0 -h "$host" -u "$user" -p "$password" "${@:2}"; }
"#;

/// Loses every tenth datagram, in each direction. One on its way out is spoilt, since a drop would be reported.
///
/// At random, ipmitool would lose all four of its tries to log in once in twenty calls, whatever the BMC does.
const LOSE: &str = "nft -f - <<RULES
    table ip loss {
        chain to { type filter hook postrouting priority 0; udp dport 623 numgen inc mod 10 2 counter udp length set 0; }
        chain from { type filter hook input priority 0; udp sport 623 numgen inc mod 10 7 counter drop; }
    }
RULES";

struct Rig {
    claimed: Claimed,
    server: LocalServer,
    is_lossy: bool,
}

impl Rig {
    async fn new(lab: &str) -> Self {
        let (server, claimed) = LocalServer::lend_lab(lab).await;
        Self { claimed, server, is_lossy: false }
    }

    /// With `is_lossy`, the path to the BMC loses a tenth.
    async fn with_loss(is_lossy: bool) -> Self {
        let rig = Self { is_lossy, ..Self::new("").await };
        if is_lossy {
            rig.claimed.script(LOSE).await.success();
        }
        rig
    }

    fn whole(&self, script: &str) -> String {
        let patience = if self.is_lossy { "-N 1 -R 20" } else { "" };
        let tools = built("../hack").display().to_string();
        let home = self.server.shell.path("").display().to_string();
        format!("patience='{patience}' tools='{tools}'; cd '{home}'; {PRELUDE}\n{script}")
    }

    async fn try_script(&self, script: &str) -> Exit {
        self.claimed.script(&self.whole(script)).await
    }

    /// What a script prints, with single spaces. It must succeed, and complain of nothing unless datagrams are lost.
    async fn run(&self, script: &str) -> String {
        let exit = self.try_script(script).await;
        assert!(exit.stderr.is_empty() || self.is_lossy, "{script}\n{exit:?}");
        let printed = exit.success();
        Vec::from_iter(printed.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")))
            .join("\n")
    }

    /// Checks that what a script prints has each of these.
    async fn expect(&self, script: &str, wanted: &[&str]) {
        let printed = self.run(script).await;
        for text in wanted {
            assert!(printed.contains(text), "`{script}` did not print {text:?} in:\n{printed}");
        }
    }

    async fn check_that_datagrams_were_lost(&self) {
        assert!(!self.is_lossy || self.run("nft list table loss").await.matches("packets 0 ").count() == 0);
    }

    /// How often the log has this.
    async fn logged(&self, text: &str) -> usize {
        self.run("playpen log").await.matches(text).count()
    }
}
