//! The flags that say which machines to claim.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::Args;
use playpen_api::{
    Architecture, ByteSize, Invalid,
    lab::{DiskSpec, LabSpec, Layout, MachineSpec},
    runner::{MAX_MEMBERS, RunnerSettings},
};
use playpen_client::LabOptions;

use super::file;
use crate::flags::values::{self, trimmed, within};

#[derive(Args)]
pub struct Choice {
    /// A lab file, which describes the machines and their networks. --arch and --pool are its defaults
    #[arg(long, value_name = "FILE", conflicts_with_all = ["count", "cpus", "memory", "disk"])]
    lab: Option<PathBuf>,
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
    #[arg(long, value_name = "N", value_parser = within(1..=255_u16))]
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

fn disk(text: &str) -> Result<DiskSpec, Invalid> {
    let (size, bus) = text.rsplit_once(',').map_or((text, None), |(size, bus)| (size, Some(bus)));
    let mut disk = DiskSpec::default();
    disk.size = Some(trimmed(size)?);
    disk.bus = bus.map(trimmed).transpose()?;
    Ok(disk)
}

impl Choice {
    pub fn options(&self) -> Result<LabOptions> {
        let mut options = match &self.lab {
            Some(path) => file::read(path)?.into(),
            None => self.of_flags()?,
        };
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
