//! What crosses a lab's networks, and what does not.

use playpen_tests::{Claimed, Program, Terminal, eventually, example_lab, when};

use crate::{Rig, reaches, will_reach};

async fn boot_pair() -> (Rig, Terminal, Terminal) {
    let rig = Rig::new(&example_lab("bonded-pair")).await;
    let (first, second) = tokio::join!(rig.boot_iso("node-0"), rig.boot_iso("node-1"));
    (rig, first, second)
}

/// Prints a line for each frame that the job's end of a network hears.
async fn listen(claimed: &Claimed, network: &str) -> Program {
    let mut tcpdump = claimed.start(&["tcpdump", "-Z", "root", "-len", "--immediate-mode", "-i", network]);
    tcpdump.printed("listening on").await;
    tcpdump
}

fn bond(mode: &str) -> String {
    format!(
        "dmesg -n 1; cd /sys/class/net; echo +bond0 >bonding_masters; echo {mode} >bond0/bonding/mode; \
         echo 100 >bond0/bonding/miimon; echo +eth1 >bond0/bonding/slaves; echo +eth2 >bond0/bonding/slaves; \
         ip link set bond0 mtu 9000 up"
    )
}

#[tokio::test]
async fn a_bond_survives_a_pulled_cable_and_its_lacp_reaches_the_job() {
    let (rig, mut first, mut second) = boot_pair().await;
    let claimed = &rig.claimed;
    assert_eq!(
        first.run(&format!("{}; ip address add 10.10.0.10/24 dev bond0", bond("active-backup"))).await,
        ""
    );
    will_reach(&mut first, "-s 8972 10.10.0.1").await;

    for (nic, other) in [(1, 2), (2, 1)] {
        let said = claimed
            .script(&format!("playpen fault clear; playpen fault cable --nic {nic} -m node-0; playpen fault"))
            .await;
        assert_eq!(said.success(), format!("the cable of NIC {nic} is pulled\n"));
        let state = format!("cat eth{nic}/carrier eth{other}/carrier bond0/bonding/active_slave");
        let expected = format!("0\n1\neth{other}");
        eventually("the bond has moved", async || when(first.run(&state).await, |seen| *seen == expected))
            .await;
        for (index, status) in [(nic, "LinkDown"), (other, "LinkUp")] {
            assert_eq!(
                claimed.get(&format!("/EthernetInterfaces/{}", index + 1)).await["LinkStatus"],
                status
            );
        }
        will_reach(&mut first, "-s 8972 10.10.0.1").await;
    }

    claimed.script("playpen fault clear; playpen fault loss 100% --nic provision").await.success();
    assert_eq!(first.run("ip address add 192.168.200.10/24 dev eth0").await, "");
    assert!(!reaches(&mut first, "192.168.200.1").await && reaches(&mut first, "10.10.0.1").await);
    claimed.script("playpen fault cable --nic data").await.failure(1, &["[1, 2]", "by its number"]);

    let mut data = listen(claimed, "data").await;
    assert_eq!(second.run(&bond("802.3ad")).await, "");
    data.printed("LACPv1").await;
}

#[tokio::test]
async fn tagged_and_jumbo_frames_pass_between_guests_and_none_crosses_to_another_network_or_loops() {
    let (rig, mut first, mut second) = boot_pair().await;
    let claimed = &rig.claimed;
    let mut provision = listen(claimed, "provision").await;
    let mut data = listen(claimed, "data").await;
    for (terminal, host) in [(&mut first, 1), (&mut second, 2)] {
        let script = format!(
            "ip link set eth1 mtu 9000 up; ip link set eth2 up; ip link add link eth1 name tagged type vlan id 7; \
             ip address add 10.7.0.{host}/24 dev tagged; ip link set tagged up; \
             echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore"
        );
        assert_eq!(terminal.run(&script).await, "");
    }
    will_reach(&mut first, "-s 8972 10.7.0.2").await;
    data.printed("vlan 7").await;

    // One subnet on two networks, and then on one.
    assert_eq!(first.run("ip address add 10.9.0.1/24 dev eth0").await, "");
    assert_eq!(second.run("ip address add 10.9.0.2/24 dev eth1").await, "");
    assert!(!reaches(&mut second, "10.9.0.1").await);
    assert_eq!(second.run("ip address flush dev eth1; ip address add 10.9.0.2/24 dev eth0").await, "");
    assert!(reaches(&mut second, "10.9.0.1").await);
    provision.printed("who-has 10.9.0.1").await;
    let machines = claimed.lab.allocation().all_hardware();
    for nic in machines.iter().flat_map(|machine| &machine.nics) {
        let other = if nic.network == "data" { &provision } else { &data };
        assert!(!other.output().contains(&nic.mac.to_string()), "{nic:?} was heard in:\n{}", other.output());
    }

    // Each of the four ports on that network has been offered this broadcast.
    first.run("arping -c 1 -w 2 -I eth1 -s 10.7.0.1 10.7.0.99").await;
    data.printed("who-has 10.7.0.99").await;
    assert!(reaches(&mut first, "10.7.0.2").await);
    assert_eq!(data.output().matches("who-has 10.7.0.99").count(), 1, "{}", data.output());
}

#[tokio::test]
async fn the_largest_frame_passes_and_so_does_one_on_a_link_that_the_job_has_widened() {
    let lab =
        "{networks: [{name: wide, subnet: 'fd00:5::/64', mtu: 9216}, {name: plain, subnet: 10.1.0.0/24}],
               machines: [{nics: [{network: wide}, {network: plain}]}]}";
    let rig = Rig::new(lab).await;
    let mut terminal = rig.boot_iso("0").await;
    let script = "ip link set eth0 mtu 9216; ip address add fd00:5::a/64 dev eth0; \
                  ip link set eth1 mtu 9216 up; ip address add 10.1.0.10/24 dev eth1";
    assert_eq!(terminal.run(script).await, "");
    will_reach(&mut terminal, "fd00:5::1").await;
    let whole = "ping -c 1 -w 60 -M do";
    let script = format!("{whole} -s 9168 fd00:5::a; ip link set plain mtu 9216; {whole} -s 9188 10.1.0.10");
    rig.claimed.script(&script).await.success();
}
