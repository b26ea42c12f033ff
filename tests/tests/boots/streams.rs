//! Images that the BMC fetches as the guest reads them.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
};

use axum::{Router, middleware::map_response, response::Response};
use http::header::CONTENT_LENGTH;
use playpen_api::Architecture;
use playpen_client::{BootMode, BootSource};
use playpen_tests::{Served, Terminal};
use tokio::sync::watch;
use tower_http::services::ServeDir;

use crate::{Rig, on_both};

const MIB: u64 = 1 << 20;
const LENGTH: u64 = 512 * MIB;
/// Where `large.iso` has each of these words, far behind all that boots.
const MARKS: [(u64, &str); 3] = [(200 * MIB, "first"), (300 * MIB, "other"), (LENGTH - 2048, "final")];

#[derive(Default)]
struct Traffic {
    /// The bytes of all answers, with those that are held back.
    sent: u64,
    is_stalled: bool,
}

/// Serves `large.iso`.
fn serve_large(rig: &Rig) -> (Served, watch::Sender<Traffic>) {
    let path = rig.server.shell.path("large.iso");
    fs::copy(rig.media.join("boot.iso"), &path).unwrap();
    let file = File::options().write(true).open(path).unwrap();
    file.set_len(LENGTH).unwrap();
    MARKS.iter().for_each(|(offset, word)| file.write_all_at(word.as_bytes(), *offset).unwrap());

    let traffic = watch::Sender::<Traffic>::default();
    let counter = traffic.clone();
    let count = move |response: Response| {
        let length: u64 = response.headers()[CONTENT_LENGTH].to_str().unwrap().parse().unwrap();
        counter.send_modify(|traffic| traffic.sent += length);
        let mut traffic = counter.subscribe();
        async move { traffic.wait_for(|traffic| !traffic.is_stalled).await.map(|_| response).unwrap() }
    };
    let files = Router::new().fallback_service(ServeDir::new(rig.server.shell.path("")));
    (rig.claimed.serve(files.layer(map_response(count)), None), traffic)
}

async fn read(terminal: &mut Terminal, offset: u64) -> String {
    let block = offset / 2048;
    terminal
        .run(&format!("dd if=/dev/sr0 bs=2048 skip={block} count=1 iflag=direct 2>/dev/null | head -c 5"))
        .await
}

async fn stream_and_boot(rig: &Rig, web: &Served) -> Terminal {
    rig.claimed.script(&format!("playpen media insert --stream {}", web.url("/large.iso"))).await.success();
    let mut terminal = rig.boot(BootSource::Cd).await;
    terminal.booted_from("cd").await;
    terminal.run("dmesg -n 1").await;
    terminal
}

async fn only_what_is_read_is_fetched_and_a_snapshot_has_the_rest(architecture: Architecture) {
    let rig = Rig::new(architecture, &[]).await;
    let (web, traffic) = serve_large(&rig);
    let mut terminal = stream_and_boot(&rig, &web).await;
    assert_eq!(rig.claimed.get("/VirtualMedia/Cd").await["TransferMethod"], "Stream");
    assert_eq!(read(&mut terminal, MARKS[0].0).await, MARKS[0].1);
    let boots = fs::metadata(rig.media.join("boot.iso")).unwrap().len();
    let sent = traffic.borrow().sent;
    assert!(sent < boots + 16 * MIB, "{sent} bytes were fetched");

    rig.claimed.script("playpen snapshot save whole").await.success();
    drop(web);
    assert_eq!(read(&mut terminal, MARKS[1].0).await, MARKS[1].1);
    rig.claimed.script("playpen media eject; playpen snapshot restore whole").await.success();
    assert_eq!(read(&mut terminal, MARKS[2].0).await, MARKS[2].1);
}

on_both!(only_what_is_read_is_fetched_and_a_snapshot_has_the_rest);

#[tokio::test]
async fn an_image_that_changes_or_goes_away_gives_read_errors_and_never_wrong_bytes() {
    let rig = Rig::new(Architecture::Amd64, &[]).await;
    let claimed = &rig.claimed;
    let (web, _) = serve_large(&rig);
    let mut terminal = stream_and_boot(&rig, &web).await;
    assert_eq!(read(&mut terminal, MARKS[0].0).await, MARKS[0].1);

    let file = File::options().write(true).open(rig.server.shell.path("large.iso")).unwrap();
    MARKS.iter().for_each(|(offset, _)| file.write_all_at(b"newer", *offset).unwrap());
    assert_eq!(read(&mut terminal, MARKS[1].0).await, "");
    assert_eq!(read(&mut terminal, MARKS[0].0).await, MARKS[0].1);
    assert!(claimed.script("playpen log").await.success().contains("it has changed on its server"));
    claimed.script("playpen snapshot save broken").await.failure(1, &["the rest of a streamed image"]);

    claimed.bmc().cd().stream(&web.url("/large.iso"), |_| {}).await.unwrap();
    terminal.run("until head -c 1 /dev/sr0 >/dev/null; do sleep 1; done").await;
    assert_eq!(read(&mut terminal, MARKS[1].0).await, "newer");

    drop(web);
    assert_eq!(read(&mut terminal, MARKS[2].0).await, "");
    assert!(claimed.script("playpen log").await.success().contains("cannot connect"));
    claimed.script("playpen media eject").await.success();
}

#[tokio::test]
async fn a_part_that_is_here_is_read_while_a_save_waits_for_another() {
    let rig = Rig::new(Architecture::Amd64, &[]).await;
    let (web, traffic) = serve_large(&rig);
    let mut terminal = stream_and_boot(&rig, &web).await;
    assert_eq!(read(&mut terminal, MARKS[0].0).await, MARKS[0].1);

    traffic.send_modify(|traffic| traffic.is_stalled = true);
    let sent = traffic.borrow().sent;
    let _save = rig.claimed.start(&["playpen", "snapshot", "save", "whole"]);
    traffic.subscribe().wait_for(|traffic| traffic.sent > sent).await.unwrap();
    assert_eq!(read(&mut terminal, MARKS[0].0).await, MARKS[0].1);
    assert!(!rig.claimed.script("playpen log").await.success().contains("did not come"));
}

#[tokio::test]
async fn a_legacy_bios_boots_a_stream_and_uefi_boots_a_streamed_stick() {
    let rig = Rig::new(Architecture::Amd64, &[]).await;
    let web = rig.claimed.serve(rig.files(), None);
    rig.claimed.bmc().usb().stream(&web.url("/disk.img"), |_| {}).await.unwrap();
    rig.boot(BootSource::Usb).await.booted_from("disk").await;

    rig.claimed.bmc().cd().stream(&web.url("/boot.iso"), |_| {}).await.unwrap();
    rig.claimed.bmc().set_boot_mode(BootMode::Legacy).await.unwrap();
    rig.boot(BootSource::Cd).await.booted_from("legacy-cd").await;
}
