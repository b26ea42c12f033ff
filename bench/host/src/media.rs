//! Virtual media: how fast an image is inserted, and how soon a streamed one boots.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use playpen_bench_figures::{Target, print};
use playpen_client::{BootSource, Lab, Reset};
use rand::RngCore;
use serde_json::json;

use crate::hosts::{Daemon, eventually, succeed};
use crate::machine::{self, RunningQemu};
use crate::server::LocalServer;
use crate::statistics::median;

const MIB: u64 = 1 << 20;
const IMAGE_MIB: u64 = 1024;
const ISOS: [(&str, u64); 2] = [("small.iso", 10), ("large.iso", 2048)];
const SERVER: &str = "http://10.88.0.2:8080";
const LOADERS_FIRST_LINE: &str = "Welcome to GRUB";

const NGINX: &str = "daemon off; master_process off; user root; pid nginx.pid; error_log stderr; events {}
    http {
        access_log off; sendfile on; server { listen 8080; root .; }
        client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    }";

#[derive(Args)]
pub struct Settings {
    /// The playpen to measure
    #[arg(long, value_name = "PATH")]
    binary: PathBuf,
    /// The ISO of `hack/guest --media`, whose loader is used
    #[arg(long, value_name = "PATH")]
    iso: PathBuf,
    /// How many rounds each median is taken from
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

pub fn run(settings: &Settings) -> Result<()> {
    let server = LocalServer::start(&settings.binary, 1)?;
    server.wait_for_rest()?;
    make_images(&server, &settings.iso)?;
    let [[insert, download, discard], [small, large, uploaded]] = machine::block_on(async {
        let lab = machine::claim(&server, json!({"memory": "512Mi"})).await?;
        let _nginx = serve(&server, &lab)?;
        server.wait_for_rest()?;
        let times = [transfers(&server, &lab, settings.rounds).await?, boots(&lab, settings.rounds).await?];
        lab.release().await?;
        Ok(times)
    })?;
    let rate = |seconds: f64| (IMAGE_MIB * MIB * 8) as f64 / seconds / 1e9;
    print([
        ("insert_over_download", download / insert, Some(Target::AtLeast(0.8))),
        ("large_over_small", large / small, Some(Target::AtMost(1.5))),
        ("insert_over_discarding", discard / insert, None),
        ("insert_gbit_per_s", rate(insert), None),
        ("download_gbit_per_s", rate(download), None),
        ("discarding_gbit_per_s", rate(discard), None),
        ("small_seconds", small, None),
        ("large_seconds", large, None),
        ("large_uploaded_seconds", uploaded, None),
    ]);
    Ok(())
}

fn write_noise(path: &Path, bytes: u64) -> Result<()> {
    let mut file = File::create(path)?;
    let mut block = vec![0; MIB as usize];
    for start in (0..bytes).step_by(block.len()) {
        rand::rng().fill_bytes(&mut block);
        file.write_all(&block[..MIB.min(bytes - start) as usize])?;
    }
    Ok(())
}

fn make_images(server: &LocalServer, original: &Path) -> Result<()> {
    let folder = server.folder.path();
    write_noise(&folder.join("image"), IMAGE_MIB * MIB)?;
    let mut extract = server.command("xorriso", &["-osirrox", "on", "-indev"]);
    extract.arg(original.canonicalize()?).args(["-extract", "/", "disc"]);
    succeed(extract, "")?;
    for unread in ["linux", "initrd.gz"] {
        fs::remove_file(folder.join("disc").join(unread))?;
    }
    let loader = folder.join("disc/esp.img").metadata()?.len();
    for (name, mib) in ISOS {
        write_noise(&folder.join("disc/contents"), (mib * MIB).saturating_sub(loader))?;
        server.output(
            &["xorriso", "-as", "mkisofs", "-r", "-o", name, "-e", "esp.img", "-no-emul-boot", "disc"],
            "",
        )?;
    }
    fs::remove_dir_all(folder.join("disc"))?;
    // Or the kernel would write them out during the rounds.
    rustix::fs::syncfs(File::open(folder)?)?;
    Ok(())
}

fn serve(server: &LocalServer, lab: &Lab) -> Result<Daemon> {
    fs::write(server.folder.path().join("nginx.conf"), NGINX)?;
    let mut nginx = lab.connection().command("nginx");
    let nginx =
        Daemon(nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(server.folder.path()).spawn()?);
    eventually(|| {
        let mut curl = lab.connection().command("curl");
        curl.args(["--fail", "--head", &format!("{SERVER}/image")]);
        succeed(curl, "")
    })?;
    Ok(nginx)
}

/// The median seconds of an insert, of curl into a file, and of curl into nothing. curl runs where the BMC does.
async fn transfers(server: &LocalServer, lab: &Lab, rounds: u8) -> Result<[f64; 3]> {
    let bmc = lab.connection().bmc()?;
    bmc.reset(Reset::On).await?;
    let network = File::open(RunningQemu::find()?.process.join("ns/net"))?;
    bmc.reset(Reset::ForceOff).await?;
    let enter =
        format!("--net=/proc/{}/fd/{}", std::process::id(), std::os::fd::AsRawFd::as_raw_fd(&network));
    let url = format!("{SERVER}/image");
    let curl = |file| {
        let start = Instant::now();
        let words = [
            "nsenter",
            &enter,
            "curl",
            "--fail",
            "--interface",
            "wg0",
            "-w",
            "%{size_download}",
            "-o",
            file,
            &url,
        ];
        ensure!(server.output(&words, "")? == (IMAGE_MIB * MIB).to_string(), "curl did not get all of it");
        Ok(start.elapsed().as_secs_f64())
    };

    let mut times = [const { Vec::new() }; 3];
    for round in 1..=rounds {
        let start = Instant::now();
        bmc.cd().insert(&url, |_| {}).await?;
        let insert = start.elapsed().as_secs_f64();
        bmc.cd().eject().await?;
        let sample = [insert, curl("download")?, curl("/dev/null")?];
        fs::remove_file(server.folder.path().join("download"))?;
        eprintln!("round {round} of {rounds}: inserted, downloaded and discarded in {sample:.2?} s");
        times.iter_mut().zip(sample).for_each(|(times, time)| times.push(time));
    }
    Ok(times.map(median))
}

/// The median seconds from an insert to the loader: of each ISO streamed, and of the large one uploaded.
async fn boots(lab: &Lab, rounds: u8) -> Result<[f64; 3]> {
    let bmc = lab.connection().bmc()?;
    let [(small, _), (large, _)] = ISOS;
    let mut times = [const { Vec::new() }; 3];
    for round in 1..=rounds {
        for (times, (name, streams)) in times.iter_mut().zip([(small, true), (large, true), (large, false)]) {
            bmc.boot_once(BootSource::Cd).await?;
            let url = format!("{SERVER}/{name}");
            let start = Instant::now();
            if streams { bmc.cd().stream(&url, |_| {}).await } else { bmc.cd().insert(&url, |_| {}).await }?;
            bmc.reset(Reset::On).await?;
            let mut console = bmc.console().await?;
            let loader = console.read_until(LOADERS_FIRST_LINE, |_| Ok(()));
            tokio::time::timeout(std::time::Duration::from_secs(120), loader)
                .await
                .context("no loader")??;
            times.push(start.elapsed().as_secs_f64());
            bmc.reset(Reset::ForceOff).await?;
            bmc.cd().eject().await?;
        }
        eprintln!(
            "round {round} of {rounds}: booted in {:.2?} s",
            times.each_ref().map(|times| times[times.len() - 1])
        );
    }
    Ok(times.map(median))
}
