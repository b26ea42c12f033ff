//! A person at the page of a lab, and then at its report.

use fantoccini::key::Key;
use playpen_api::Architecture::Amd64;
use playpen_tests::{Shell, eventually, guest_media, when};
use serde_json::{Value, json};

use crate::{browser::Browser, serve};

const LAB: &str = "
networks: [{name: provision, subnet: 172.22.0.0/24}, {name: storage, subnet: 'fd00:5::/64'}]
machines: [{name: node, count: 2, cpus: 1, memory: 512Mi, nics: [{network: provision}, {network: storage}]}]";

/// What would change a page that took it for more than text.
const HOSTILE: &str =
    r#"</pre></span><img id=made src=x onerror="document.title=1"><script>document.title=1</script>"#;

async fn screen(browser: &Browser) -> Value {
    browser.evaluate("document.getElementById('screen').toDataURL()").await
}

/// Presses Tab until the focus is on this element.
async fn tab_to(browser: &Browser, selector: &str) {
    for _ in 0..100 {
        if browser.evaluate(&format!("document.activeElement.matches({selector:?})")).await == true {
            return;
        }
        browser.press(None, &Key::Tab).await;
    }
    unreachable!("Tab does not lead to {selector}");
}

/// Types a line at the guest's prompt, and waits for this output.
async fn enter(browser: &Browser, line: &str, output: &str) {
    browser.find("#line").await.send_keys(&(line.to_owned() + &Key::Enter)).await.unwrap();
    browser.sees("#terminal", output).await;
}

async fn is_untouched(browser: &Browser, title: &str) {
    let made = "[document.title, document.querySelectorAll('#made, body script').length]";
    assert_eq!(browser.evaluate(made).await, json!([title, 0]));
    assert!(!browser.evaluate("document.body.textContent").await.as_str().unwrap().contains('\x1b'));
    browser.has_no_complaint().await;
}

async fn enters_the_firmwares_setup_by_keyboard_alone(browser: &Browser) {
    let blank = screen(browser).await;
    tab_to(browser, "#power [value=On]").await;
    browser.press(None, &Key::Enter).await;
    browser.sees("#power-state", "On").await;
    tab_to(browser, "#screen").await;
    browser.press(None, &Key::Enter).await;
    eventually("the firmware is in its setup", async || {
        browser.press(None, &Key::F2).await;
        when(browser.find("#terminal").await.text().await.unwrap(), |text| text.contains("Device Manager"))
    })
    .await;
    let menu =
        eventually("the screen shows it", async || when(screen(browser).await, |now| *now != blank)).await;
    browser.press(None, &String::from_iter([Key::Down, Key::Down, Key::Enter].map(char::from))).await;
    browser.sees("#terminal", "Boot Manager Menu").await;
    eventually("the screen follows", async || when(screen(browser).await, |now| *now != menu)).await;
    browser.picture("setup").await;
    browser.press(Some(Key::Control.into()), "]").await;
    tab_to(browser, "#text").await;
}

async fn boots_linux_from_an_upload_and_types_at_its_prompt(browser: &Browser) {
    let image = guest_media(Amd64).await.join("boot.iso");
    browser.find("#media-file").await.send_keys(image.to_str().unwrap()).await.unwrap();
    browser.sees("#notices", "Insert boot.iso: done").await;
    browser.find("#boot-source").await.select_by_value("Cd").await.unwrap();
    browser.sees("#timeline", "The boot override was set to Cd").await;
    browser.click("Reset").await;
    browser.sees("#terminal", "/ # ").await;
    browser.find("#terminal").await.click().await.unwrap();
    browser.press(None, &("echo $((6*7))x".to_owned() + &Key::Backspace + "!" + &Key::Enter)).await;
    browser.sees("#terminal", "42!").await;
}

async fn saves_and_restores(browser: &Browser) {
    enter(browser, "state=kept; echo is-$state", "is-kept").await;
    browser.find("#snapshot-name").await.send_keys(&("no such name".to_owned() + &Key::Enter)).await.unwrap();
    browser.click("Dismiss").await;
    browser.find("#snapshot-name").await.send_keys(&("before".to_owned() + &Key::Enter)).await.unwrap();
    browser.sees("#notices", "Save before: done").await;
    enter(browser, "state=changed; echo is-$state", "is-changed").await;
    browser.click("Restore").await;
    browser.sees("#notices", "Restore before: done").await;
    enter(browser, "echo now-$state", "now-kept").await;
}

#[tokio::test]
async fn a_lab_is_run_from_its_page_and_no_guest_can_change_that_or_the_report() {
    let mut shell = Shell::default();
    shell.set("PLAYPEN_KEY", "the-page");
    std::fs::write(shell.path("lab.yaml"), LAB).unwrap();
    shell.script("playpen up --local --lab lab.yaml").await.success();
    let (mut ui, url) = serve(&shell, &["ui"]).await;
    let browser = Browser::open(&url).await;
    browser.sees("#power-state", "Off").await;
    browser.sees("#machines", "node-1").await;

    enters_the_firmwares_setup_by_keyboard_alone(&browser).await;
    boots_linux_from_an_upload_and_types_at_its_prompt(&browser).await;
    saves_and_restores(&browser).await;

    // The timeline and the diagnosis quote a panic's words.
    let escapes = r"\e]0;1\a\e]8;;http://x/\a\e[31m";
    enter(
        &browser,
        &format!(r"printf '\nKernel panic - not syncing: {escapes}%s\e[m\n' '{HOSTILE}'"),
        "panic",
    )
    .await;
    for part in ["#findings", "#timeline"] {
        browser.sees(part, HOSTILE).await;
    }
    is_untouched(&browser, "node-0 · Playpen").await;

    browser.click("node-1").await;
    browser.click("Pull cable 1").await;
    browser.click("Power on").await;
    browser.sees("#findings", "on provision and got no offer").await;
    assert_eq!(shell.script("playpen fault -m node-1").await.success(), "the cable of NIC 1 is pulled\n");
    assert_eq!(browser.evaluate("document.querySelectorAll('#networks line.pulled').length").await, 1);
    browser.picture("lab").await;

    // The page cannot name one boot option, and so must not offer to set it again.
    for (words, can_repeat) in [("pxe", true), ("pxe --nic 1", false)] {
        shell.script(&format!("playpen boot -m node-1 {words}")).await.success();
        let is_enabled = async || browser.find("#boot-always").await.is_enabled().await.unwrap();
        eventually(words, async || when(is_enabled().await, |is_enabled| *is_enabled == can_repeat)).await;
    }

    shell.script("playpen down --artifacts out").await.success();
    browser.sees("#banner", "the lab was taken down").await;
    assert!(!browser.find("#snapshot-name").await.is_enabled().await.unwrap());
    browser.picture("ended").await;
    ui.wait().await.success();

    browser.client.goto(&format!("file://{}", shell.path("out/report.html").display())).await.unwrap();
    for part in ["#diagnosis", "#timeline", ".transcript"] {
        browser.sees(part, HOSTILE).await;
    }
    let loaded = "[[...document.images].map((it) => it.naturalWidth > 0), performance.getEntriesByType('resource').length]";
    assert_eq!(browser.evaluate(loaded).await, json!([[true, true], 0]));
    is_untouched(&browser, "Playpen report").await;
    browser.picture("report").await;
    browser.close().await;
    shell.has_no_lab().await;
}
