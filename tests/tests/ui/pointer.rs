//! The pointer, judged from inside a guest.

use fantoccini::actions::{InputSource, MOUSE_BUTTON_LEFT, MouseActions, PointerAction};
use playpen_api::Architecture::Amd64;
use playpen_client::{ListenAddress, Page, Subject};
use playpen_tests::{LocalServer, guest_with_ipmi};

use crate::browser::Browser;

#[tokio::test]
async fn a_click_in_the_middle_of_the_screen_is_one_in_the_middle_of_the_guests_tablet() {
    let (_server, claimed) = LocalServer::lend(Amd64, &[]).await;
    // Only this guest has drivers for USB.
    let _dnsmasq = claimed.dnsmasq(&guest_with_ipmi().await, &["--dhcp-boot=boot.efi"]).await;
    claimed.script("playpen boot pxe; playpen power on").await.success();
    let mut terminal = claimed.terminal().await;
    terminal.booted_from("pxe").await;
    let device = terminal.run("grep -l Tablet /sys/class/input/event*/device/name | cut -d/ -f5").await;
    // Each event ends in its type, its code and its value.
    let format = r#"'12/2 " %d" ";\n"'"#;
    terminal
        .enter(&format!("(echo op''en; dd bs=24 count=6 | hexdump -v -e {format}) </dev/input/{device}"))
        .await;
    terminal.expect("open").await;

    let listener = ListenAddress::default().listen().await.unwrap();
    let page = Page::serve(listener, Subject::Lab(claimed.lab.connection().handle())).unwrap();
    let browser = Browser::open(page.url()).await;
    browser.sees("#power-state", "On").await;
    let element = browser.find("#screen").await;
    let click = [
        PointerAction::MoveToElement { element, duration: None, x: 0.0, y: 0.0 },
        PointerAction::Down { button: MOUSE_BUTTON_LEFT },
        PointerAction::Up { button: MOUSE_BUTTON_LEFT },
    ];
    let click = click.into_iter().fold(MouseActions::new("mouse".into()), InputSource::then);
    browser.client.perform_actions(click).await.unwrap();
    let events = terminal.expect("records out").await + &terminal.expect("# ").await;
    // Both axes at the middle of 32,768, and the left button.
    assert!([" 3 0 16", " 3 1 16", " 1 272 1 0;"].iter().all(|event| events.contains(event)), "{events}");
    browser.close().await;
}
