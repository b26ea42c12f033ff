//! The first half of `lab.sh`, as a test that uses the client library: two machines boot from one dnsmasq, and join a
//! control plane with kubeadm.
//!
//! It finds a server as kubectl does, which must lend control planes. Run it with
//!
//! ```sh
//! PLAYPEN_GUEST_DIR=$(hack/guest --node) cargo test --workspace --test lab
//! ```

use std::{env, future::IntoFuture, io::Write, path::Path, process::Child, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::{Router, routing::get};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, config::Kubeconfig};
use playpen_client::{BootSource, Client, ControlPlaneVersion, Lab, LabOptions, Reset};
use tower_http::services::ServeDir;

#[tokio::test]
async fn two_machines_boot_from_the_network_and_join_a_cluster() -> Result<()> {
    let guest =
        env::var("PLAYPEN_GUEST_DIR").context("set PLAYPEN_GUEST_DIR to what hack/guest --node prints")?;
    let mut options = LabOptions::default();
    options.count = 2;
    options.control_plane = Some(ControlPlaneVersion::Newest);
    let lab = Client::infer().await?.claim_lab(&options).await?;

    let outcome = tokio::select! {
        outcome = tokio::time::timeout(Duration::from_secs(10 * 60), provision(&lab, guest.as_ref())) => outcome,
        error = lab.lost() => Ok(Err(error.into())),
    };
    // After a panic, the lease would give it back.
    lab.release().await?;
    assert_eq!(outcome??, ["guest-10", "guest-11"]);
    Ok(())
}

/// Returns the names of the cluster's nodes.
async fn provision(lab: &Lab, guest: &Path) -> Result<Vec<String>> {
    let plane =
        lab.control_plane().and_then(|answer| answer.control_plane.as_ref()).context("no control plane")?;
    let kubeconfig = Kubeconfig::from_yaml(plane.kubeconfig.expose())?;
    let cluster =
        kube::Client::try_from(kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?)?;

    // A socket of the lab's namespace works from any thread, so this process can be the guests' web server.
    let machines = &lab.allocation().machines;
    let gateway = machines[0].access.network.gateway_ipv4;
    let socket = lab.connection().namespace().async_tcp_socket(gateway.into())?;
    socket.bind((gateway, 8000).into())?;
    let url = format!("http://{gateway}:8000");
    let join = lab.connection().control_plane().context("its runner is too old")?.join().await?;
    let script = format!("wget -q {url}/join.sh && sh join.sh {url} {}", join.command());
    let files = Router::new().route("/provision.sh", get(script)).fallback_service(ServeDir::new(guest));
    tokio::spawn(axum::serve(socket.listen(16)?, files).into_future());
    // It ends with the lab, as does all else in the namespace.
    let _dnsmasq = start_dnsmasq(lab, guest, &url)?;

    try_join_all((0..machines.len()).map(|machine| boot(lab, machine))).await?;
    Ok(Api::<Node>::all(cluster).list(&Default::default()).await?.iter().map(ResourceExt::name_any).collect())
}

/// `netboot.sh` explains its options.
fn start_dnsmasq(lab: &Lab, guest: &Path, url: &str) -> Result<Child> {
    let first = &lab.allocation().machines[0].access;
    let mut dnsmasq = lab.connection().command("dnsmasq");
    dnsmasq
        .current_dir(guest)
        .args(["--no-daemon", "--conf-file=/dev/null", "--leasefile-ro", "--log-facility=-", "--port=0"])
        .args(["--bind-interfaces", "--interface", &first.vxlan.interface])
        .args(["--dhcp-boot=boot.efi", "--enable-tftp", "--tftp-root=/proc/self/cwd"])
        .arg(format!("--dhcp-range={},static", first.network.guest_ipv4))
        .arg(format!("--dhcp-option=option:root-path,{url}/provision.sh"));
    for network in lab.allocation().machines.iter().map(|machine| &machine.access.network) {
        dnsmasq.arg(format!("--dhcp-host={},{}", network.guest_mac, network.guest_ipv4));
    }
    dnsmasq.spawn().context("cannot start dnsmasq, which is often in /usr/sbin")
}

async fn boot(lab: &Lab, machine: usize) -> Result<()> {
    let bmc = lab.connection().bmc_of(machine)?;
    bmc.boot_once(BootSource::Pxe).await?;
    bmc.reset(Reset::On).await?;
    let mut seen = Vec::new();
    bmc.console().await?.read_until("playpen-guest: ready", |piece| seen.write_all(piece)).await?;
    let seen = String::from_utf8_lossy(&seen);
    ensure!(seen.contains("playpen-guest: joined"), "machine {machine} did not join:\n{seen}");
    Ok(())
}
