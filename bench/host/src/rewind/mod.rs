//! Restoring a snapshot, against booting again and against QEMU's own `loadvm`.

mod guests;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use playpen_bench_figures::{Target, print};

use self::guests::{Guest, Lent, Plain};
use crate::server::LocalServer;
use crate::statistics::median;

/// Puts 1 GiB in a file in memory, without the time that an emulated guest needs to draw all of it.
const FILL: &str =
    "head -c 4194304 /dev/urandom >/tmp/seed; for _ in $(seq 256); do cat /tmp/seed; done >/tmp/full";
const READ_MEMORY: &str = "dd if=/tmp/full of=/dev/null bs=1M";
const USE_DISK: &str = "dd if=/tmp/full of=/dev/vda bs=1M seek=512 oflag=direct && \
    dd if=/dev/vda of=/dev/null bs=1M skip=512 count=1024 iflag=direct";

#[derive(Args)]
pub struct Settings {
    /// The playpen to measure
    #[arg(long, value_name = "PATH")]
    binary: PathBuf,
    /// A disk image that boots Linux to a shell
    #[arg(long, value_name = "PATH")]
    image: PathBuf,
    /// How many restores each median is taken from
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

/// In milliseconds.
struct Times {
    save: f64,
    restore: f64,
}

/// The same with 1 GiB in use.
struct FullTimes {
    times: Times,
    read: f64,
    disk: f64,
}

async fn time(work: impl Future<Output = Result<()>>) -> Result<f64> {
    let start = Instant::now();
    work.await.map(|()| start.elapsed().as_secs_f64() * 1e3)
}

async fn measure(guest: &mut impl Guest, rounds: u8) -> Result<Times> {
    let save = time(guest.save()).await?;
    let mut restores = Vec::new();
    for _ in 0..rounds {
        guest.run("touch /tmp/later").await?;
        restores.push(
            time(async {
                guest.restore().await?;
                guest.run("[ ! -e /tmp/later ]").await
            })
            .await?,
        );
    }
    Ok(Times { save, restore: median(restores) })
}

async fn measure_full(guest: &mut impl Guest, rounds: u8) -> Result<FullTimes> {
    guest.run(FILL).await?;
    let times = measure(guest, rounds).await?;
    Ok(FullTimes { times, read: time(guest.run(READ_MEMORY)).await?, disk: time(guest.run(USE_DISK)).await? })
}

pub fn run(settings: &Settings) -> Result<()> {
    let server = LocalServer::start(&settings.binary, 0)?;
    server.wait_for_rest()?;
    crate::machine::block_on(compare(&server, settings))
}

async fn compare(server: &LocalServer, Settings { image, rounds, .. }: &Settings) -> Result<()> {
    eprintln!("with 512 MiB");
    let mut guest = Lent::claim(server, "512Mi", image).await?;
    let boot = time(guest.boot()).await?;
    let small = measure(&mut guest, *rounds).await?;
    guest.release().await?;

    eprintln!("with 4 GiB");
    let mut guest = Lent::claim(server, "4Gi", image).await?;
    guest.boot().await?;
    let large = measure(&mut guest, *rounds).await?;
    let full = measure_full(&mut guest, *rounds).await?;
    let board = guest.board()?;
    guest.release().await?;

    eprintln!("with QEMU alone");
    let peer = measure_full(&mut Plain::boot(server, &board, image).await?, *rounds).await?;

    let figures = [
        ("boot_ms", boot, None),
        ("save_ms", small.save, None),
        ("restore_ms", small.restore, None),
        ("boot_over_restore", boot / small.restore, Some(Target::AtLeast(50.0))),
        ("save_4gib_ms", large.save, None),
        ("restore_4gib_ms", large.restore, None),
        ("growth", large.restore / small.restore, Some(Target::AtMost(2.0))),
        ("save_full_ms", full.times.save, None),
        ("savevm_ms", peer.times.save, None),
        ("restore_full_ms", full.times.restore, None),
        ("loadvm_ms", peer.times.restore, None),
        ("loadvm_over_restore", peer.times.restore / full.times.restore, Some(Target::AtLeast(1.5))),
        ("read_after_restore_ms", full.read, None),
        ("read_after_loadvm_ms", peer.read, None),
        ("disk_ms", full.disk, None),
        ("peer_disk_ms", peer.disk, None),
    ];
    print(figures);
    Ok(())
}
