//! IPMI from inside a real guest.

use playpen_tests::{Terminal, guest_with_ipmi};

use crate::Rig;

/// Without ipmitool's complaint that the guest has no list of vendors.
async fn run(terminal: &mut Terminal, command: &str) -> String {
    let printed = terminal.run(&format!("{{ {command}; }} 2>&1 | grep -v IANA")).await;
    Vec::from_iter(printed.split_whitespace()).join(" ")
}

#[tokio::test]
async fn a_guest_finds_its_bmc_makes_users_and_is_reset_by_the_watchdog_when_it_hangs() {
    let rig = Rig::new("machines: [{bmc: {address: 192.168.200.101}}]").await;
    let _dnsmasq = rig.claimed.dnsmasq(&guest_with_ipmi().await, &["--dhcp-boot=boot.efi"]).await;
    rig.run("ipmi chassis bootdev pxe options=efiboot; ipmi power on").await;
    let mut terminal = rig.claimed.terminal().await;
    terminal.booted_from("pxe").await;

    let found = run(&mut terminal, "dmesg | grep ipmi_platform; ls /dev/ipmi0; ipmitool lan print 1").await;
    for text in [
        "ipmi_si: SMBIOS: io 0xca2",
        "IPI0001:00: ipmi_platform: probing via ACPI",
        "IP Address : 192.168.200.101",
    ] {
        assert!(found.contains(text), "{text} is not in {found}");
    }

    let by_ipmitool = "ipmitool user set name 3 agent && ipmitool user set password 3 from-inside && \
        ipmitool user priv 3 4 1 && ipmitool user enable 3 && echo made";
    assert!(run(&mut terminal, by_ipmitool).await.ends_with("made"));
    // As MAAS does, a setting at a time.
    let by_freeipmi = "for pair in Username=maas Password=commissioned Enable_User=Yes Lan_Enable_IPMI_Msgs=Yes \
        Lan_Privilege_Limit=Operator; do ipmi-config --commit -e User4:$pair || echo failed; done";
    assert_eq!(run(&mut terminal, by_freeipmi).await, "");
    let from_outside = r#"host=192.168.200.101; user=agent password=from-inside ipmi power status
        user=maas password=commissioned ipmi -L OPERATOR user list 1
        curl -fsS --cacert "$PLAYPEN_REDFISH_CA" -u agent:from-inside https://$host/redfish/v1/Systems/1 | jq .PowerState"#;
    rig.expect(from_outside, &["Power is on", "4 maas true true true OPERATOR", r#""On""#]).await;

    // For the operating system: a hard reset after 5 s. It is fed for longer than that, and then the kernel stops.
    let feed = "ipmitool raw 6 0x24 4 1 0 0x10 50 0; for _ in 1 2 3 4 5 6 7; do ipmitool mc watchdog reset; sleep 1; done";
    run(&mut terminal, feed).await;
    assert_eq!(rig.logged("watchdog ran out").await, 0);
    terminal.enter("ipmitool mc watchdog reset; echo c >/proc/sysrq-trigger").await;
    terminal.expect("Kernel panic").await;
    terminal.expect("BdsDxe").await;
    let after = ["Watchdog | Hard reset | Asserted", "watchdog expired", "Watchdog Timer Is: Stopped"];
    rig.expect("ipmi sel elist; ipmi chassis restart_cause; ipmi mc watchdog get", &after).await;
}
