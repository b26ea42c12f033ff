//! The hardware that lab files describe, judged from inside real guests.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod boot_order;
mod cluster;
mod network_boot;
mod networks;
mod parts;
mod raid;

use std::path::PathBuf;

use playpen_api::Architecture;
use playpen_tests::{Claimed, LocalServer, Program, Terminal, guest_media};

/// A lab of its own server, and what its machines can boot.
struct Rig {
    claimed: Claimed,
    media: PathBuf,
    _server: LocalServer,
}

impl Rig {
    async fn new(lab: &str) -> Self {
        let (_server, claimed) = LocalServer::lend_lab(lab).await;
        let architecture: Architecture = claimed.lab.allocation().pod.architecture;
        Self { claimed, media: guest_media(architecture).await, _server }
    }

    async fn boot_iso(&self, machine: &str) -> Terminal {
        self.claimed.boot_iso(machine, &self.media).await
    }

    /// Runs these commands of the BMC, restarts the first machine, and watches it boot.
    async fn boot_after(&self, script: &str) -> Terminal {
        self.claimed.script(&format!("{script}\nplaypen power off; playpen power on")).await.success();
        self.claimed.terminal().await
    }

    /// Starts dnsmasq on one network, with TFTP and these options.
    async fn dnsmasq(&self, network: &str, options: &str) -> Program {
        let script = format!(
            "exec dnsmasq --no-daemon --conf-file=/dev/null --leasefile-ro --log-facility=- --port=0 \
             --interface={network} --bind-dynamic --enable-tftp --tftp-root='{}' {options}",
            self.media.display()
        );
        let mut dnsmasq = self.claimed.start(&["sh", "-fc", &script]);
        dnsmasq.printed("started, version").await;
        dnsmasq
    }
}

/// Whether a guest gets an answer, given these options of `ping`.
async fn reaches(terminal: &mut Terminal, options: &str) -> bool {
    terminal.run(&format!("ping -c 1 -W 5 {options} >/dev/null 2>&1; echo $?")).await == "0"
}

/// Waits until it does. An IPv6 address or a bond takes a moment to come up.
async fn will_reach(terminal: &mut Terminal, options: &str) {
    playpen_tests::eventually(options, async || {
        reaches(terminal, options).await.then_some(()).ok_or("no answer")
    })
    .await;
}
