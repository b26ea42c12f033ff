//! The checks of this host.

use std::path::PathBuf;

use playpen_api::Architecture;
use playpen_client::HostBridge;
use playpen_netlink::Namespace;
use playpen_runner::{Speed, Survey};

use super::check::{Check, Verdict, all_pass};
use crate::{process::output::progress, servers::state_folder};

/// What every connection needs.
pub(super) fn network() -> Vec<Check> {
    let how = if rustix::process::geteuid().is_root() { "as root" } else { "without root" };
    vec![
        Check::of("TUN", playpen_netlink::check_tun().map(|()| "/dev/net/tun opens"), Verdict::Failed),
        Check::of(
            "namespaces",
            Namespace::create().map(|_| format!("a network namespace can be made {how}")),
            Verdict::Failed,
        ),
    ]
}

/// What plugging a lab into these bridges needs. With none, it only looks for a firewall that may be in the way of any.
pub(super) async fn bridges(names: &[String]) -> Vec<Check> {
    let mut checks = Vec::new();
    for name in names {
        let tried = async {
            let bridge = HostBridge::find(name).await?;
            bridge.check().await?;
            Ok::<_, playpen_client::Error>(bridge.doubt().await)
        };
        checks.push(match tried.await {
            Ok(Some(doubt)) => Check::new("bridge", Verdict::Warning, doubt),
            tried => Check::of(
                "bridge",
                tried.map(|_| format!("a lab can be plugged into {name}")),
                Verdict::Failed,
            ),
        });
    }
    if names.is_empty() && HostBridge::may_be_dropped().await {
        let detail = format!(
            "br_netfilter sends bridged frames through the FORWARD chain, whose policy is DROP. A lab on a bridge may need \
             `sudo {}`; `playpen doctor --bridge BRIDGE` tries it",
            HostBridge::rule("BRIDGE")
        );
        checks.push(Check::new("bridges", Verdict::Warning, detail));
    }
    checks
}

/// What running machines here needs.
pub(super) async fn machines(
    architecture: Architecture,
    has_network: bool,
    otherwise: Verdict,
) -> Vec<Check> {
    let Survey { qemu, swtpm, firmware, .. } = Survey::of(architecture);
    let part = |(name, found): (_, Result<PathBuf, String>)| {
        let needless =
            if otherwise == Verdict::Warning { "; only `run --local` and `serve` need it" } else { "" };
        Check::of(
            name,
            found.map(|path| path.display().to_string()).map_err(|lack| lack + needless),
            otherwise,
        )
    };
    let mut checks = Vec::from([("QEMU", qemu), ("firmware", firmware), ("swtpm", swtpm)].map(part));
    if !has_network || !all_pass(&checks) {
        checks
            .extend(["machine", "KVM"].map(|name| Check::new(name, Verdict::Skipped, "it needs the above")));
        return checks;
    }
    progress("starting a machine on this host");
    let speed =
        async { anyhow::Ok(playpen_runner::try_machine(architecture, state_folder()?.path()).await?) }.await;
    let started = speed.as_ref().map(|_| format!("an {architecture} machine starts"));
    let fix = |error| format!("{error:#}; if that does not say what to do, reinstall QEMU and its firmware");
    checks.push(Check::of("machine", started.map_err(fix), otherwise));
    checks.push(match speed {
        Ok(Speed::Kvm) => Check::new("KVM", Verdict::Ok, "the firmware runs under it"),
        Ok(Speed::Emulated(why)) => Check::new(
            "KVM",
            Verdict::Warning,
            format!("{why}, so machines are emulated and slow; {}", kvm_fix(architecture)),
        ),
        Err(_) => Check::new("KVM", Verdict::Skipped, "it needs the above"),
    });
    checks
}

fn kvm_fix(architecture: Architecture) -> &'static str {
    match std::fs::File::options().read(true).write(true).open("/dev/kvm") {
        _ if Architecture::host() != Some(architecture) => "use a host of that architecture",
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            "run `sudo usermod --append --groups kvm $USER` and log in again; in a CI job, which cannot, add the udev \
             rule KERNEL==\"kvm\", MODE=\"0666\" and run `sudo udevadm trigger --name-match=kvm`"
        }
        Err(_) => {
            "turn on virtualisation in the host's firmware or its hypervisor, or give a container `--device /dev/kvm`"
        }
        Ok(_) => "this host's nested virtualisation does not work, so use another kind of host",
    }
}
