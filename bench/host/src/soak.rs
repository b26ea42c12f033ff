//! Many cycles of claim, use and release, and what they leave behind.
//!
//! In the namespaces that `hack/bench` gives it, `/proc` shows all that it has started and nothing else.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Seek};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use playpen_bench_figures::{Target, print};

use crate::server::{LocalServer, largest_mib, processes};

const AT_ONCE: usize = 4;
const CYCLE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Settings {
    /// The playpen to measure
    #[arg(long, value_name = "PATH")]
    binary: PathBuf,
    /// How many cycles. Memory is compared with that after a fifth of them
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(5..))]
    cycles: u16,
}

pub fn run(&Settings { ref binary, cycles }: &Settings) -> Result<()> {
    let server = LocalServer::start(binary, AT_ONCE)?;
    let started = Instant::now();
    server.wait_for_rest()?;
    fs::write(server.folder.path().join("lab.yaml"), LAB)?;
    // A client makes these once, and keeps them.
    for name in ["keys", "labs"] {
        fs::create_dir_all(server.folder.path().join(".local/state/playpen").join(name))?;
    }
    let before = census(&server)?;
    let early_mib = work(&server, 1..=cycles / 5)?;
    let late_mib = work(&server, cycles / 5 + 1..=cycles)?;

    let more = |((kind, before), (_, after)): ((_, usize), (_, usize))| {
        (format!("leaked_{kind}"), after.saturating_sub(before) as f64, None)
    };
    let leaks: Vec<_> = before.into_iter().zip(census(&server)?).map(more).collect();
    let figures = [
        ("leaked", leaks.iter().map(|(_, count, _)| count).sum(), Some(Target::AtMost(0.0))),
        ("rss_growth", late_mib / early_mib, Some(Target::AtMost(1.1))),
        ("early_rss_mib", early_mib, None),
        ("late_rss_mib", late_mib, None),
        ("cycles", cycles.into(), None),
        ("seconds", started.elapsed().as_secs_f64(), None),
    ];
    print(figures.map(|(name, value, target)| (name.to_owned(), value, target)).into_iter().chain(leaks));
    Ok(())
}

/// Runs the cycles, and returns the server's memory once it is at rest again.
fn work(server: &LocalServer, cycles: RangeInclusive<u16>) -> Result<f64> {
    let queue = Mutex::new(cycles);
    let next = || queue.lock().ok()?.next();
    let worker = || {
        std::iter::from_fn(next)
            .try_for_each(|number| cycle(server, number).with_context(|| format!("cycle {number}")))
    };
    std::thread::scope(|scope| {
        let workers = [(); AT_ONCE].map(|()| scope.spawn(worker));
        workers.into_iter().try_for_each(|worker| worker.join().map_err(|_| anyhow!("a worker panicked"))?)
    })?;
    server.wait_for_rest()?;
    largest_mib("serve")
}

/// The cycles take turns at these scripts, each with what it must print. `$key` is new each time.
const JOBS: [(&str, &str); 10] = [
    PLAIN,
    WITH_KEY,
    ("playpen run -q -- sh -ec 'playpen power on; playpen power'", "on"),
    ("playpen run -q --lab lab.yaml -- playpen power --machine 1", "off"),
    PLAIN,
    (
        r#"playpen run -q -- sh -ec 'ipmitool -I lanplus -C 17 -H "$PLAYPEN_BMC_ADDRESS" -U "$PLAYPEN_REDFISH_USERNAME" \
            -P "$PLAYPEN_REDFISH_PASSWORD" power status'"#,
        "Chassis Power is off",
    ),
    WITH_KEY,
    (
        "playpen run -q --lab lab.yaml -- sh -ec 'playpen power on --machine 0; playpen snapshot save a
            playpen power off --machine 0; playpen snapshot restore a; playpen power --machine 0'",
        "on",
    ),
    (
        "playpen up -q --key $key >/dev/null; playpen exec --key $key -- playpen power; playpen down -q --key $key",
        "off",
    ),
    (
        "playpen up -q --local --key $key --lab lab.yaml >/dev/null; playpen power --key $key --machine 1
        playpen down -q --key $key",
        "off",
    ),
];
const PLAIN: (&str, &str) = ("playpen run -q -- playpen power", "off");
const WITH_KEY: (&str, &str) = ("playpen run -q --key $key -- playpen power", "off");

const LAB: &str = "{networks: [{name: a}, {name: b}],
    machines: [{count: 2, memory: 256Mi, nics: [{network: a}, {network: b}], disks: [{}, {bus: scsi}]}]}";

fn cycle(server: &LocalServer, number: u16) -> Result<()> {
    let (script, expected) = JOBS[usize::from(number) % JOBS.len()];
    let script = format!(r#"PATH=${{0%/*}}:$PATH key=soak-{number}; {script}"#);
    let mut shell = server.command("sh", &["-ec", &script]);
    shell.arg(server.playpen(&[]).get_program());
    let answer = output_in_time(shell)?;
    ensure!(answer.trim_end() == expected, "`{script}` said {answer:?}");
    if number.is_multiple_of(50) {
        eprintln!("cycle {number}");
    }
    Ok(())
}

/// Through a file, since a process that leaked would keep a pipe open.
fn output_in_time(mut command: Command) -> Result<String> {
    let mut file = tempfile::tempfile()?;
    let started = Instant::now();
    let mut child = command.stdin(Stdio::null()).stdout(file.try_clone()?).spawn()?;
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if started.elapsed() > CYCLE_TIMEOUT => child.kill()?,
            None => {}
        }
        std::thread::sleep(Duration::from_millis(10));
    };
    ensure!(status.success(), "playpen ended with {status} after {:?}", started.elapsed());
    file.rewind()?;
    Ok(io::read_to_string(file)?)
}

/// How many there are of each kind of thing that can leak.
fn census(server: &LocalServer) -> Result<[(&'static str, usize); 5]> {
    let processes = processes()?;
    let links = |folder: &str| {
        let entries =
            processes.iter().flat_map(|process| fs::read_dir(process.join(folder))).flatten().flatten();
        Vec::from_iter(entries.filter_map(|entry| fs::read_link(entry.path()).ok()))
    };
    let descriptors = links("fd");
    // A namespace lives for as long as a process is in it, or holds it open.
    let held = descriptors.iter().filter(|target| {
        ["net:", "user:", "mnt:"].iter().any(|kind| target.to_string_lossy().starts_with(kind))
    });
    let namespaces: BTreeSet<_> = links("ns").into_iter().chain(held.cloned()).collect();
    Ok([
        ("processes", processes.len()),
        ("namespaces", namespaces.len()),
        ("descriptors", descriptors.len()),
        ("files", files(server.folder.path())?),
        ("ports", ports()),
    ])
}

fn files(folder: &Path) -> Result<usize> {
    let count = |entry: fs::DirEntry| {
        if entry.file_type()?.is_dir() { files(&entry.path()).map(|inside| inside + 1) } else { Ok(1) }
    };
    fs::read_dir(folder)?.flatten().map(count).sum()
}

/// Sockets that a process holds. One that only the kernel remembers, as in TIME_WAIT, has the inode 0.
fn ports() -> usize {
    let tables = ["tcp", "tcp6", "udp", "udp6"]
        .map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    tables
        .iter()
        .flat_map(|table| table.lines().skip(1))
        .filter(|row| row.split_whitespace().nth(9) != Some("0"))
        .count()
}
