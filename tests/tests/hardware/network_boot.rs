//! Boots through any NIC, over IPv6, and without DHCP.

use http::Method;
use playpen_tests::GATEWAY;
use serde_json::json;

use crate::{Rig, will_reach};

#[tokio::test]
async fn the_second_nic_boots_when_it_is_named_or_when_the_first_has_no_cable() {
    let lab = "{networks: [{name: quiet}, {name: provision, subnet: 172.22.0.0/24}],
               machines: [{nics: [{network: quiet}, {network: provision}, {network: provision, model: e1000e}]}]}";
    let rig = Rig::new(lab).await;
    let order = async || rig.claimed.get("").await["Boot"]["BootOrder"].as_array().unwrap().clone();
    let factory = order().await;
    let nics = rig.claimed.bmc().hardware().nics.clone();
    let leases = format!("--dhcp-host={},172.22.0.10 --dhcp-host={},172.22.0.11", nics[1].mac, nics[2].mac);
    let mut dnsmasq = rig
        .dnsmasq("provision", &format!("--dhcp-range=172.22.0.0,static {leases} --dhcp-boot=boot.efi"))
        .await;

    let seen = rig.boot_after("playpen boot pxe --nic 1").await.booted_from("pxe").await;
    assert!(
        seen.contains("address 172.22.0.10") && seen.contains("reached the gateway 172.22.0.1"),
        "{seen}"
    );
    assert!(!seen.contains("failed to load"), "{seen}");

    rig.boot_after("playpen fault cable --nic quiet; playpen boot pxe").await.expect("Loading Linux").await;
    assert!(!dnsmasq.output().contains("172.22.0.11"));

    rig.boot_after("playpen boot pxe --nic 2").await.expect("Start PXE over IPv4").await;
    dnsmasq.printed("/boot.efi to 172.22.0.11").await;
    assert_eq!(order().await[..factory.len()], factory, "the firmware has changed the order");
}

async fn a_network_with_only_ipv6_boots_by_pxe_and_by_http(architecture: &str) {
    let rig = Rig::new(&format!(
        "{{networks: [{{name: six, subnet: 'fd00:5::/64'}}], machines: [{{architecture: {architecture}}}]}}"
    ))
    .await;
    let said = rig
        .claimed
        .script("echo $PLAYPEN_GATEWAY_IP $PLAYPEN_GUEST_IP; ip -4 address show six")
        .await
        .success();
    assert_eq!(said, "fd00:5::1 fd00:5::a\n");
    let lease = "--enable-ra --dhcp-range=fd00:5::a,fd00:5::ff,64";
    let dnsmasq = rig
        .dnsmasq("six", &format!("{lease} --dhcp-option=option6:bootfile-url,tftp://[fd00:5::1]/boot.efi"))
        .await;
    let mut terminal = rig.boot_after("playpen boot pxe").await;
    let seen = terminal.booted_from("pxe").await;
    assert!(seen.contains("over IPv6") && !seen.contains("over IPv4"), "{seen}");
    will_reach(&mut terminal, "fd00:5::1").await;

    drop(dnsmasq);
    let _dnsmasq = rig.dnsmasq("six", lease).await;
    let _web = rig.claimed.serve_to_firmware(&rig.media, &["80"]).await;
    rig.boot_after("playpen boot http --uri 'http://[fd00:5::1]/boot.efi'").await.booted_from("http").await;
}

#[tokio::test]
async fn a_network_with_only_ipv6_boots_by_pxe_and_by_http_on_amd64() {
    a_network_with_only_ipv6_boots_by_pxe_and_by_http("amd64").await;
}

#[tokio::test]
async fn a_network_with_only_ipv6_boots_by_pxe_and_by_http_on_arm64() {
    a_network_with_only_ipv6_boots_by_pxe_and_by_http("arm64").await;
}

#[tokio::test]
async fn http_boot_takes_a_static_address_from_the_nic_or_from_the_bios() {
    let rig = Rig::new("").await;
    let mut web = rig.claimed.serve_to_firmware(&rig.media, &["80"]).await;
    let mask = "255.255.255.0";
    let of_nic = json!({
        "DHCPv4": {"DHCPEnabled": false},
        "IPv4StaticAddresses": [{"Address": "192.168.200.77", "SubnetMask": mask, "Gateway": GATEWAY}],
    });
    let of_bios = json!({"Attributes": {"Dhcpv4": "Disabled", "Ipv4Address": "192.168.200.78", "Ipv4SubnetMask": mask}});
    for (part, change, host) in [("/EthernetInterfaces/1", of_nic, 77), ("/Bios/Settings", of_bios, 78)] {
        rig.claimed.send(Method::PATCH, part, change).await.unwrap();
        rig.boot_after(&format!("playpen boot http --uri http://{GATEWAY}/boot.efi"))
            .await
            .expect("Loading Linux")
            .await;
        web.printed(&format!("192.168.200.{host} - -")).await;
    }
}
