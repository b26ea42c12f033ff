//! The private server of `run --local` and `up --local`.

use std::{collections::BTreeSet, env, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use playpen_api::runner::DISK_SIZES;
use playpen_api::{
    Architecture,
    lab::{DiskSpec, MachineSpec},
    runner::RunnerSettings,
};
use playpen_client::{ControlPlaneVersion, LabOptions, ScratchFolder};
use playpen_operator::{CancellationToken, Config, Operator};
use tokio::task::JoinHandle;

use super::{serve::local_config, settings::Machines};
use crate::process::{logging::Log, output::progress};

/// How many starts in a row must fail. One may only have lost a race for a port, or met a busy moment.
const STARTS: usize = 3;

pub struct Embedded {
    pub kubeconfig: PathBuf,
    operator: Operator,
    stop: CancellationToken,
    task: JoinHandle<Result<(), playpen_operator::Error>>,
    _folder: ScratchFolder,
}

impl Embedded {
    /// The settings of one that can make `lab`, in which it fills in what that leaves to a server. It fails if this
    /// host lacks a program.
    pub fn plan(lab: &mut LabOptions, machines: &Machines) -> Result<RunnerSettings> {
        let mut settings = Config::local().runner;
        machines.apply(&mut settings)?;
        settings.validate()?;
        fit(&mut settings, &mut lab.machines);
        let usual = *lab.claim.architecture.get_or_insert(Architecture::host().unwrap_or_default());
        let named = lab.machines.iter().map(|machine| machine.architecture.unwrap_or(usual));
        for architecture in BTreeSet::from_iter(named.chain(lab.machines.is_empty().then_some(usual))) {
            playpen_runner::check_host(architecture)?;
        }
        Ok(settings)
    }

    pub async fn start(
        settings: RunnerSettings,
        control_plane: Option<&ControlPlaneVersion>,
        log: &Log,
    ) -> Result<Self> {
        let mut config = Config::local();
        config.listen_addr.set_port(0);
        // The requests start what they need, and no spare follows.
        config.amd64_count = 0;
        config.arm64_count = 0;
        config.ttl = None;
        config.is_private = true;
        // It has few pods, and somebody is waiting for each.
        config.plan_spacing = Duration::from_millis(1);
        config.runner = settings;
        if let Some(wanted) = control_plane {
            config.control_planes.versions.insert(playpen_runner::find_control_plane(wanted.as_requested())?);
        }

        let folder = state_folder()?;
        let state = folder.path().join("state");
        let operator = Operator::local(config, local_config(state.clone(), log)?)?;
        let server = operator.listen().await?;
        let kubeconfig = state.join("kubeconfig");
        let stop = CancellationToken::new();
        Ok(Self { task: tokio::spawn(server.run(stop.clone())), kubeconfig, operator, stop, _folder: folder })
    }

    /// Whether anybody holds a machine, or waits for one.
    pub fn is_in_use(&self) -> bool {
        self.operator.all_allocs().items.iter().any(|claim| !claim.status.phase.has_ended())
    }

    /// Resolves if the machine keeps failing to start. A shared server would go on trying.
    pub async fn failure(&self) -> String {
        loop {
            let pools = self.operator.capacity().pools.into_iter();
            if let Some(failure) =
                pools.filter(|pool| pool.failed_starts >= STARTS).find_map(|pool| pool.last_failure)
            {
                return failure;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// Returns once the machine and its files are gone.
    pub async fn stop(self) -> Result<()> {
        self.stop.cancel();
        Ok(self.task.await??)
    }
}

/// Gives each machine the sizes of `settings` where it has none of its own, and then grows those to the largest.
fn fit(settings: &mut RunnerSettings, machines: &mut [MachineSpec]) {
    let usual = settings.clone();
    for machine in machines {
        if let Some(pool) = machine.pool.take() {
            progress(format_args!("--local has no pools, so pool {pool:?} lends no sizes"));
        }
        machine.cpus.get_or_insert(machine.needs().cpus.max(usual.cpus));
        let memory = *machine.memory.get_or_insert(usual.memory);
        for disk in machine.disks.get_or_insert_with(|| vec![DiskSpec::default()]) {
            disk.size.get_or_insert(usual.disk_size);
        }
        let needs = machine.needs();
        settings.cpus = settings.cpus.max(needs.cpus);
        settings.memory = settings.memory.max(memory);
        settings.disk_size = settings.disk_size.max(needs.disk);
    }
    // One disk has a bound, and a machine may use what they have together.
    let parts = settings.disk_size.0.div_ceil(DISK_SIZES.end().0);
    if parts > 1 {
        settings.disk_size.0 = settings.disk_size.0.div_ceil(parts);
        settings.extra_disks = vec![settings.disk_size; parts as usize - 1];
    }
}

/// The machine's disk goes in here, and `/tmp` is often memory.
pub fn state_folder() -> Result<ScratchFolder> {
    let make = |parent: PathBuf| {
        let folder = ScratchFolder::new_in(&parent);
        folder.with_context(|| format!("cannot make a folder in {}; set TMPDIR", parent.display()))
    };
    match env::var_os("TMPDIR").filter(|folder| !folder.is_empty()) {
        Some(folder) => make(folder.into()),
        None => make("/var/tmp".into()).or_else(|_| make("/tmp".into())),
    }
}
