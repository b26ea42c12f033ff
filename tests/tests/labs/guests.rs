//! Real guests in a lab.

use std::collections::BTreeSet;

use playpen_client::{BootSource, Client, Lab, LabOptions, Reset};
use playpen_tests::{Claimed, LocalServer, Shell, contract::Site, eventually, guest_node, repository, when};
use tower_http::services::ServeDir;

#[tokio::test]
async fn the_example_script_boots_three_machines_that_meet_and_join_the_control_plane() {
    let shell = Shell::default();
    let guest = guest_node().await;
    let script = repository("examples/lab.sh");
    let run = ["playpen", "run", "--local", "--count=3", "--control-plane", "--"];
    let mut run = shell.start(&[&run[..], &[script.to_str().unwrap(), guest.to_str().unwrap()]].concat());
    let report = run.wait_long().await.success();
    assert_eq!(
        report.matches("reached all of 192.168.200.10 192.168.200.11 192.168.200.12").count(),
        3,
        "{report}"
    );
    let nodes = report.lines().filter_map(|line| line.split_once(' ')).map(|(name, _)| name);
    assert_eq!(
        Vec::from_iter(nodes.filter(|name| name.starts_with("guest-"))),
        ["guest-10", "guest-11", "guest-12"]
    );
    shell.assert_tidy();
}

/// So a kubelet that does join has verified the certificate.
#[tokio::test]
async fn a_kubelet_that_trusts_another_control_plane_does_not_join() {
    let server = LocalServer::open_with_control_planes().await;
    let guest = guest_node().await;
    let client = Client::from_config(server.caller.config.clone()).unwrap();
    let mut request = playpen_api::AllocRequest::control_plane("other".parse().unwrap(), None);
    request.wait_seconds = Some(240);
    let held = client.hold(&request).await.unwrap();
    let plane = held.allocation().clone();
    let claimed = Claimed::with(&server.caller, |_, options| options.control_plane = Some(plane)).await;

    let stranger = playpen_https::Authority::generate("kubernetes").unwrap().certificate_pem().to_owned();
    let cluster = playpen_protocol::control_plane::Cluster::new(stranger, [192, 168, 200, 1].into());
    let bootstrap = cluster.kubeconfig(&cluster.guest_server, None);
    let files = axum::Router::new().route("/bootstrap.conf", axum::routing::get(bootstrap));
    let files = claimed.serve(files.fallback_service(ServeDir::new(&guest)), None);
    let _dnsmasq = claimed.dnsmasq(&guest, &["--dhcp-boot=boot.efi"]).await;
    claimed.script("playpen boot pxe; playpen power on").await.success();
    let mut terminal = claimed.terminal().await;
    terminal.booted_from("pxe").await;
    let said = terminal.run(&format!("wget -q {0}/join.sh; sh join.sh {0}", files.url(""))).await;
    assert!(
        said.contains("x509: certificate signed by unknown authority") && !said.contains("joined"),
        "{said}"
    );
    claimed.release().await;
    held.release().await.unwrap();
    server.close().await;
}

/// Lets the lab's firmware ask for an address, again and again.
async fn make_noise(lab: &Lab) {
    for machine in 0..lab.allocation().machines.len() {
        let bmc = lab.connection().bmc_of(machine).unwrap();
        bmc.boot_always(BootSource::Pxe).await.unwrap();
        bmc.reset(Reset::On).await.unwrap();
    }
}

#[tokio::test]
async fn each_machine_hears_the_frames_of_its_own_claim_and_of_no_other() {
    let server = LocalServer::open().await;
    let client = Client::from_config(server.caller.config.clone()).unwrap();
    let mut labs = Vec::new();
    for name in ["a", "b"] {
        let mut options = LabOptions::default();
        options.count = 2;
        options.connect.pcap = Some(server.shell.path(name));
        labs.push((client.claim_lab(&options).await.unwrap(), [name.to_owned(), format!("{name}.1")]));
    }
    let macs = |lab: &Lab| {
        BTreeSet::from_iter(
            lab.allocation().machines.iter().map(|one| one.access.network.guest_mac.to_string()),
        )
    };
    // The guests that have sent a frame along one cable. tcpdump may not open files of ours.
    let heard = async |file: &str| {
        let frames = server.shell.script(&format!("tcpdump -enqtr - <{file}")).await.stdout;
        BTreeSet::from_iter(
            frames.lines().filter(|line| line.starts_with("52:54:00")).map(|line| line[..17].to_owned()),
        )
    };
    for (lab, _) in &labs {
        make_noise(lab).await;
    }
    for _ in ["until all four have spoken", "and then once more"] {
        for (lab, files) in &labs {
            for file in files {
                let all = eventually("both are heard", async || {
                    when(heard(file).await, |seen| seen.is_superset(&macs(lab)))
                });
                assert_eq!(all.await, macs(lab));
            }
        }
    }
    for (lab, _) in labs {
        lab.release().await.unwrap();
    }
    server.close().await;
}
