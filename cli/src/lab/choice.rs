//! The flags that say which machines to claim.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::Args;
use playpen_api::runner::CPUS;
use playpen_api::{
    Architecture, ByteSize, Invalid,
    lab::{DiskSpec, LabSpec, Layout, MachineSpec},
    runner::{MAX_MEMBERS, RunnerSettings},
    text,
};
use playpen_client::LabOptions;

use super::file;
use crate::{
    flags::values::{self, trimmed, within},
    process::output,
};

#[derive(Args)]
pub struct Choice {
    /// A lab file, which describes the machines and their networks. --arch and --pool are its defaults
    #[arg(long, value_name = "FILE", conflicts_with_all = ["count", "cpus", "memory", "disk"])]
    lab: Option<PathBuf>,
    /// Start from a file of `playpen snapshot export`: the same machines, where they were when they were saved
    #[arg(long, value_name = "FILE", conflicts_with_all = ["lab", "count", "cpus", "memory", "disk", "arch"])]
    from: Option<PathBuf>,
    /// With --from, boot the machines from their disks, and do not resume their memory
    #[arg(long)]
    cold: bool,
    /// Plug a network of the lab file or the snapshot into this bridge of the host, in place of any that it names. Repeatable
    #[arg(long, value_name = "NETWORK=BRIDGE", value_parser = bridge)]
    bridge: Vec<(String, String)>,
    /// amd64 or arm64 [default: amd64; for `run --local`, this host's]
    #[arg(long, visible_alias = "architecture")]
    arch: Option<Architecture>,
    /// The pool to borrow from, as `playpen status` names them [default: the smallest that fits]
    #[arg(long)]
    pool: Option<String>,
    /// How many machines, up to 16: all of them, or none
    #[arg(long, value_name = "N", default_value = "1", value_parser = within(1..=MAX_MEMBERS))]
    count: u8,
    /// The cores of each [default: its pool's]
    #[arg(long, value_name = "N", value_parser = within(CPUS))]
    cpus: Option<u16>,
    /// The memory of each, such as 8Gi [default: its pool's]
    #[arg(long, value_name = "SIZE", value_parser = trimmed::<ByteSize>)]
    memory: Option<ByteSize>,
    /// A disk for each, such as 50Gi,nvme. BUS is virtio, scsi, sata or nvme. Repeatable [default: its pool's]
    #[arg(long, value_name = "SIZE[,BUS]", value_parser = disk)]
    disk: Vec<DiskSpec>,
    /// How long to wait for a machine. 0: fail if none is ready
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = values::seconds)]
    pub wait: u32,
}

fn bridge(text: &str) -> Result<(String, String), Invalid> {
    let pair = text.split_once('=').map(|(network, bridge)| (network.trim().into(), bridge.trim().into()));
    pair.ok_or_else(|| Invalid::new("use the name of a network, '=', and that of a bridge"))
}

fn disk(text: &str) -> Result<DiskSpec, Invalid> {
    let (size, bus) = text.rsplit_once(',').map_or((text, None), |(size, bus)| (size, Some(bus)));
    let mut disk = DiskSpec::default();
    disk.size = Some(trimmed(size)?);
    disk.bus = bus.map(trimmed).transpose()?;
    Ok(disk)
}

impl Choice {
    pub fn options(&self) -> Result<LabOptions> {
        let mut options = match (&self.lab, &self.from) {
            (Some(path), _) => file::read(path)?.into(),
            (_, Some(path)) => LabOptions::from_snapshot(path, self.cold)?,
            (None, None) => self.of_flags()?,
        };
        ensure!(!self.cold || self.from.is_some(), "--cold needs --from");
        if self.from.is_some() && self.pool.is_some() {
            options.machines.iter_mut().for_each(|machine| machine.pool = None);
        }
        for (name, bridge) in &self.bridge {
            let names = options
                .networks
                .iter()
                .enumerate()
                .filter_map(|(index, it)| Some((it.name.as_deref()?, index)));
            let names = Vec::from_iter(names);
            ensure!(!names.is_empty(), "--bridge needs a lab file or a snapshot that names its networks");
            let index = text::choose(name, &names).map_err(|error| error.at("--bridge"))?;
            options.networks[index].bridge = Some(bridge.clone());
        }
        options.take_images()?;
        options.progress = output::transfers();
        options.claim.architecture = self.arch;
        options.claim.pool.clone_from(&self.pool);
        options.claim.wait = Duration::from_secs(self.wait.into());
        Ok(options)
    }

    fn of_flags(&self) -> Result<LabOptions, Invalid> {
        let mut machine = MachineSpec::default();
        machine.cpus = self.cpus;
        machine.memory = self.memory;
        machine.disks = Some(self.disk.clone()).filter(|disks| !disks.is_empty());
        if machine == MachineSpec::default() {
            let mut options = LabOptions::default();
            options.count = self.count.into();
            return Ok(options);
        }
        machine.count = Some(self.count).filter(|count| *count > 1);
        let mut lab = LabSpec::default();
        lab.machines.push(machine);
        Layout::of(&lab, &RunnerSettings::default()).map_err(name_the_flag)?;
        Ok(lab.into())
    }
}

/// From `machines[0].disks[1].size: why` to `--disk: why`.
fn name_the_flag(error: Invalid) -> Invalid {
    let text = error.to_string();
    let named = text.strip_prefix("machines[0].").and_then(|rest| {
        let flag = ["cpus", "memory", "disk"].into_iter().find(|flag| rest.starts_with(flag))?;
        Some(Invalid::new(rest.split_once(": ")?.1).at(&format!("--{flag}")))
    });
    named.unwrap_or(error)
}
