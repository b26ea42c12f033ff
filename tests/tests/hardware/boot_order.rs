//! The one boot order that the firmware, the guest and Redfish share, and the USB stick.

use http::Method;
use playpen_tests::{Claimed, Terminal, eventually, when};
use serde_json::json;

use crate::Rig;

const ORDER: &str = "/sys/firmware/efi/efivars/BootOrder-8be4df61-93ca-11d2-aa0d-00e098032b8c";

async fn order(claimed: &Claimed) -> Vec<String> {
    serde_json::from_value(claimed.get("").await["Boot"]["BootOrder"].take()).unwrap()
}

/// The first option with this alias.
async fn option(claimed: &Claimed, alias: &str) -> String {
    for reference in order(claimed).await {
        if claimed.get(&format!("/BootOptions/{reference}")).await["Alias"] == alias {
            return reference;
        }
    }
    unreachable!("no option is for {alias}")
}

async fn first_in_guest(terminal: &mut Terminal) -> String {
    terminal.run(&format!(r#"head -c 6 {ORDER} | tail -c 2 | hexdump -e '"Boot%04X"'"#)).await
}

async fn redfish_and_the_guest_edit_one_order_and_an_override_wins_once(architecture: &str) {
    let rig = Rig::new(&format!("machines: [{{architecture: {architecture}}}]")).await;
    let claimed = &rig.claimed;
    let _dnsmasq = claimed.dnsmasq(&rig.media, &["--dhcp-boot=boot.efi"]).await;
    let cd = option(claimed, "Cd").await;
    let pxe = option(claimed, "Pxe").await;
    claimed.send(Method::PATCH, "", json!({"Boot": {"BootOrder": [cd]}})).await.unwrap();
    let mut terminal =
        rig.boot_after(&format!("playpen media insert '{}/boot.iso'", rig.media.display())).await;
    terminal.booted_from("cd").await;
    assert_eq!(first_in_guest(&mut terminal).await, cd);

    // As `efibootmgr -o` does.
    let number = |reference: &str| format!("{}{}", &reference[6..], &reference[4..6]);
    let write = format!(
        "echo 07000000{}{} | xxd -r -p >/tmp/order; cat /tmp/order >{ORDER}",
        number(&pxe),
        number(&cd)
    );
    assert_eq!(terminal.run(&write).await, "");
    eventually("Redfish has it", async || when(order(claimed).await, |order| *order == [&*pxe, &cd])).await;
    terminal.enter("reboot -f").await;
    terminal.booted_from("pxe").await;

    let mut terminal = rig.boot_after("playpen boot cd").await;
    terminal.booted_from("cd").await;
    assert_eq!(first_in_guest(&mut terminal).await, pxe);
    assert_eq!(order(claimed).await[..2], [&*pxe, &cd]);
    rig.boot_after("").await.expect("Start PXE over IPv4").await;
}

#[tokio::test]
async fn redfish_and_the_guest_edit_one_order_and_an_override_wins_once_on_amd64() {
    redfish_and_the_guest_edit_one_order_and_an_override_wins_once("amd64").await;
}

#[tokio::test]
async fn redfish_and_the_guest_edit_one_order_and_an_override_wins_once_on_arm64() {
    redfish_and_the_guest_edit_one_order_and_an_override_wins_once("arm64").await;
}

#[tokio::test]
async fn the_usb_stick_boots_beside_a_cd_and_can_be_changed_while_the_machine_runs() {
    for architecture in ["amd64", "arm64"] {
        let rig = Rig::new(&format!("machines: [{{architecture: {architecture}}}]")).await;
        let folder = format!("cd '{}'", rig.media.display());
        let both = format!(
            "{folder}; playpen media insert boot.iso; playpen media insert --usb disk.img; playpen boot usb"
        );
        rig.boot_after(&both).await.booted_from("disk").await;
        let change = format!(
            "{folder}; playpen media eject --usb; playpen media --usb
             playpen media --usb insert linux; playpen media --usb insert disk.img; playpen media --usb; playpen media"
        );
        let said = rig.claimed.script(&change).await.success();
        assert_eq!(
            Vec::from_iter(said.lines().filter_map(|url| url.rsplit('/').next())),
            ["empty", "disk.img", "boot.iso"]
        );
    }
}
