//! What must hold of a spec, whatever the operator's flags are.

use std::{ops::RangeInclusive, time::Duration};

use k8s_openapi::api::core::v1::Volume;

use super::{Autoscaling, KvmSource, MAX_WARM, Machine, Placement, PoolSpec, rules::FIXED};
use crate::{
    Architecture, Invalid, ResourceType,
    lab::NicModel,
    names,
    runner::{Accelerator, DISK_SIZES, MAX_DISKS, MAX_MEMBERS, MEMORY_SIZES, POD_WORK_DIR},
};

/// Bounds the schedules of a pool, each of which is looked at whenever a claim changes.
const MAX_SCHEDULES: usize = 64;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// What is said of a `key=value` that is no label.
pub const NOT_A_LABEL: &str = "is not a label, whose name and value each have at most 63 letters, digits, '-', '_' \
                               or '.', with a letter or a digit at each end";

/// The names of a pod's own volumes.
const OWN_VOLUMES: [&str; 2] = ["machine", "tun"];

/// The taint that `kubectl cordon` stands for.
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

fn require(holds: bool, field: &str, remedy: &str) -> Result<(), Invalid> {
    Invalid::unless(holds, &format!("spec.{field}"), remedy)
}

/// What a field that holds a count may hold, by the field's own name.
pub(super) fn bounds(name: &str) -> Option<RangeInclusive<u32>> {
    match name {
        "warm" => Some(0..=MAX_WARM),
        "maximum" => Some(1..=i32::MAX.unsigned_abs()),
        "cpus" => Some(1..=255),
        "machinesPerJob" => Some(1..=MAX_MEMBERS.into()),
        _ => None,
    }
}

pub(super) fn describe(bounds: &RangeInclusive<u32>) -> String {
    format!("must be a whole number from {} to {}", bounds.start(), bounds.end())
}

fn require_count(count: u32, field: &str) -> Result<(), Invalid> {
    let bounds = field.rsplit('.').next().and_then(bounds);
    bounds.iter().try_for_each(|bounds| require(bounds.contains(&count), field, &describe(bounds)))
}

impl PoolSpec {
    /// Checks the spec. An error begins with the field.
    pub fn validate(&self) -> Result<(), Invalid> {
        let is_plane = self.resource_type == ResourceType::ControlPlane;
        let remedy = "is for resourceType controlPlane, which needs it";
        require(self.kubernetes_version.is_some() == is_plane, "kubernetesVersion", remedy)?;
        let foreign = self.placement.as_ref().and_then(|placement| placement.node_architecture);
        for (field, is_set) in [
            ("machine", self.machine.is_some()),
            ("kvm", self.kvm.is_some()),
            ("placement.nodeArchitecture", foreign.is_some()),
        ] {
            require(!(is_plane && is_set), field, "is for machines, and this pool holds control planes")?;
        }
        self.maximum.iter().try_for_each(|most| require_count(*most, "maximum"))?;
        self.check_warm(self.warm, "warm")?;
        let is_word = |text: &String| !text.is_empty() && !text.contains(char::is_whitespace);
        require(self.image.as_ref().is_none_or(is_word), "image", "must be the name of an image")?;
        for (index, secret) in self.image_pull_secrets.iter().enumerate() {
            require(
                names::is_dns_name(&secret.name),
                &format!("imagePullSecrets[{index}].name"),
                "must name a Secret",
            )?;
        }
        if let Some(access) = &self.access {
            let names = || access.users.iter().chain(&access.groups);
            let is_clear =
                names().next().is_some() && names().all(|name| !name.is_empty() && name.trim() == name);
            require(is_clear, "access", "must name users or groups; leave it out to allow everybody")?;
        }
        let architecture = self.architecture.unwrap_or_default();
        self.machine.iter().try_for_each(|machine| check_machine(machine, architecture))?;
        self.check_kvm(foreign.is_some_and(|nodes| nodes != architecture))?;
        self.placement.iter().try_for_each(check_placement)?;
        self.check_volumes()?;
        self.autoscaling.iter().try_for_each(|autoscaling| self.check_autoscaling(autoscaling))
    }

    /// Checks that a pool may go from `earlier` to this spec. Its queue and its idle pods are of the earlier kind.
    pub fn validate_change(&self, earlier: &Self) -> Result<(), Invalid> {
        require(self.resource_type == earlier.resource_type, "resourceType", FIXED)?;
        require(self.architecture == earlier.architecture, "architecture", FIXED)?;
        require(self.kubernetes_version == earlier.kubernetes_version, "kubernetesVersion", FIXED)
    }

    fn check_warm(&self, warm: u32, field: &str) -> Result<(), Invalid> {
        if let Some(most) = self.maximum.filter(|most| *most < MAX_WARM) {
            require(warm <= most, field, &format!("cannot be more than maximum, which is {most}"))?;
        }
        require_count(warm, field)
    }

    fn check_kvm(&self, is_foreign: bool) -> Result<(), Invalid> {
        let accelerator = self.named_accelerator();
        let remedy = "cannot be kvm, since placement.nodeArchitecture is another architecture; use auto";
        require(!is_foreign || accelerator != Some(Accelerator::Kvm), "machine.accelerator", remedy)?;
        let Some(kvm) = &self.kvm else { return Ok(()) };
        let (contrary, source) = match kvm.source {
            KvmSource::HostDevice => (Accelerator::Emulated, "hostDevice"),
            KvmSource::DevicePlugin => (Accelerator::Emulated, "devicePlugin"),
            KvmSource::Optional => (Accelerator::Kvm, "optional"),
        };
        let remedy = format!("{contrary} contradicts spec.kvm.source {source}; leave one of them out");
        require(accelerator != Some(contrary), "machine.accelerator", &remedy)?;
        let remedy = "must be optional, since the nodes have another architecture";
        require(!is_foreign || kvm.source == KvmSource::Optional, "kvm.source", remedy)?;
        let remedy = "is for source devicePlugin, and must be a name such as devices.kubevirt.io/kvm";
        let is_resource = |name: &String| name.contains('/') && names::is_label(name, "");
        let fits = match kvm.source {
            KvmSource::DevicePlugin => kvm.resource.as_ref().is_none_or(is_resource),
            _ => kvm.resource.is_none(),
        };
        require(fits, "kvm.resource", remedy)
    }

    fn check_volumes(&self) -> Result<(), Invalid> {
        for (index, volume) in self.volumes.iter().enumerate() {
            let name = &volume.name;
            let field = &format!("volumes[{index}].name");
            require(
                names::is_dns_label(name),
                field,
                "must be 1 to 63 lower-case letters, digits and '-', with no '-' at either end",
            )?;
            let earlier = self.volumes[..index].iter().map(|volume| volume.name.as_str());
            require(
                !earlier.chain(OWN_VOLUMES).any(|other| other == name),
                field,
                "is taken by another volume; a pod has its own named machine and tun",
            )?;
            let is_mounted = self.volume_mounts.iter().any(|mount| mount.name == *name);
            require(is_mounted, field, "is in no entry of volumeMounts")?;
        }
        for (index, mount) in self.volume_mounts.iter().enumerate() {
            let field = &format!("volumeMounts[{index}].name");
            let volume = self.volumes.iter().find(|volume| volume.name == mount.name);
            require(volume.is_some(), field, "names no entry of volumes")?;
            // Any other would be shared between pods. A control plane is not root, and cannot write to a new disk.
            let is_own = |volume: &Volume| {
                volume.empty_dir.is_some()
                    || (volume.ephemeral.is_some() && self.kubernetes_version.is_none())
            };
            let remedy = format!(
                "must name an emptyDir, or for machines an ephemeral volume, to be at {POD_WORK_DIR}"
            );
            require(Some(mount) != self.work_dir_mount() || volume.is_some_and(is_own), field, &remedy)?;
            require(
                mount.mount_path.starts_with('/'),
                &format!("volumeMounts[{index}].mountPath"),
                "must be an absolute path",
            )?;
        }
        Ok(())
    }

    fn check_autoscaling(&self, autoscaling: &Autoscaling) -> Result<(), Invalid> {
        require(
            autoscaling.scale_down_delay.0 <= 7 * DAY,
            "autoscaling.scaleDownDelay",
            "must be at most 7d",
        )?;
        let remedy = format!("may have at most {MAX_SCHEDULES} entries");
        require(autoscaling.schedules.len() <= MAX_SCHEDULES, "autoscaling.schedules", &remedy)?;
        for (index, schedule) in autoscaling.schedules.iter().enumerate() {
            let field = format!("autoscaling.schedules[{index}]");
            schedule.validate().map_err(|error| Invalid::new(format!("spec.{field}.{error}")))?;
            self.check_warm(schedule.warm, &format!("{field}.warm"))?;
        }
        let Some(github) = &autoscaling.github else { return Ok(()) };
        let is_clear =
            !github.labels.is_empty() && github.labels.iter().all(|label| !label.trim().is_empty());
        require(is_clear, "autoscaling.github.labels", "must have at least one label, and no empty one")?;
        require_count(github.machines_per_job, "autoscaling.github.machinesPerJob")?;
        let expires = (Duration::from_secs(1)..=DAY).contains(&github.reservation.0);
        require(expires, "autoscaling.github.reservation", "must be from 1s to 24h")
    }
}

fn check_machine(machine: &Machine, architecture: Architecture) -> Result<(), Invalid> {
    machine.cpus.iter().try_for_each(|cpus| require_count((*cpus).into(), "machine.cpus"))?;
    let fits = machine.memory.is_none_or(|memory| MEMORY_SIZES.contains(&memory));
    require(fits, "machine.memory", "must be from 128Mi to 1Ti")?;
    require(
        machine.disks.len() <= MAX_DISKS,
        "machine.disks",
        &format!("may have at most {MAX_DISKS} entries"),
    )?;
    for (index, disk) in machine.disks.iter().enumerate() {
        require(
            DISK_SIZES.contains(&disk.size),
            &format!("machine.disks[{index}].size"),
            "must be from 1Mi to 8Ti",
        )?;
    }
    let boots = architecture == Architecture::Amd64
        || machine.nic_model.is_none_or(|model| model == NicModel::Virtio);
    require(boots, "machine.nicModel", "must be virtio on arm64, whose firmware boots from no other")
}

fn check_placement(placement: &Placement) -> Result<(), Invalid> {
    for (key, value) in &placement.node_selector {
        let term = Invalid::quote(&format!("{key}={value}"));
        require(names::is_label(key, value), "placement.nodeSelector", &format!("{term} {NOT_A_LABEL}"))?;
        let remedy = "cannot have kubernetes.io/arch; use architecture, or placement.nodeArchitecture";
        require(key != "kubernetes.io/arch", "placement.nodeSelector", remedy)?;
    }
    for (index, toleration) in placement.tolerations.iter().enumerate() {
        // Such pods would go on being placed on a node where none may be handed out.
        let ignores_cordon = ["", CORDON_TAINT].contains(&toleration.key.as_deref().unwrap_or_default())
            && ["", "NoSchedule"].contains(&toleration.effect.as_deref().unwrap_or_default());
        require(
            !ignores_cordon,
            &format!("placement.tolerations[{index}].key"),
            "would defeat kubectl cordon; name another taint",
        )?;
    }
    Ok(())
}
