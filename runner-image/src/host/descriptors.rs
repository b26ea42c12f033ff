//! Finds the host's firmware by the descriptors that QEMU specifies in `docs/interop/firmware.json`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use playpen_api::Architecture;
use serde::Deserialize;

use super::firmware::{Build, Firmware, Format, Image};

/// The part of a descriptor that matters here. One for anything but two flash chips does not parse.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Descriptor {
    interface_types: Vec<String>,
    mapping: Mapping,
    targets: Vec<Target>,
    features: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Mapping {
    executable: Image,
    nvram_template: Image,
}

#[derive(Deserialize)]
struct Target {
    architecture: String,
    machines: Vec<String>,
}

struct Candidate {
    build: Build,
    has_secure_boot: bool,
    has_keys: bool,
    store_bytes: u64,
    /// Whether the administrator or the user put it there, and not a package.
    is_local: bool,
}

/// The distribution's folder, the administrator's and the user's.
pub(super) fn usual_folders() -> Vec<PathBuf> {
    let chosen = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let user = chosen.or_else(|| Some(env::home_dir()?.join(".config")));
    let roots = ["/usr/share".into(), "/etc".into()].into_iter().chain(user);
    roots.map(|root: PathBuf| root.join("qemu/firmware")).collect()
}

/// `folders` go from the distribution's to the most specific. A variable store in qcow2 needs `qemu-img`.
pub(crate) fn find(architecture: Architecture, folders: &[PathBuf], has_qemu_img: bool) -> Option<Firmware> {
    // A file replaces one of the same name in an earlier folder. An empty one does not parse, and so masks it.
    let mut files = BTreeMap::new();
    for (index, folder) in folders.iter().enumerate() {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        files.extend(entries.map(|entry| (entry.file_name(), (entry.path(), index > 0))));
    }
    let candidates: Vec<_> = files
        .values()
        .filter(|(path, _)| path.extension().is_some_and(|extension| extension == "json"))
        .filter_map(|(path, is_local)| read(path, *is_local, architecture))
        .filter(|candidate| has_qemu_img || candidate.build.variables.format == Format::Raw)
        .collect();

    let secure_for = |plain: &Candidate| {
        let suits =
            |it: &&Candidate| it.has_secure_boot && it.has_keys && it.store_bytes == plain.store_bytes;
        candidates.iter().find(suits).map(|secure| secure.build.clone())
    };
    // The first that asks least of KVM. A distribution's may be for a size of store that it has no keys for.
    let plain = candidates.iter().min_by_key(|it| {
        let loses_secure_boot = !it.is_local && secure_for(it).is_none();
        (it.build.needs_smm, it.has_secure_boot, it.has_keys, loses_secure_boot)
    })?;
    Some(Firmware { plain: plain.build.clone(), secure: secure_for(plain) })
}

/// `None` if it is not UEFI for our machine, or if its files are not installed.
fn read(path: &Path, is_local: bool, architecture: Architecture) -> Option<Candidate> {
    let parsed = serde_json::from_slice(&fs::read(path).ok()?);
    let Descriptor { interface_types, mapping, targets, features } =
        parsed.inspect_err(|error| tracing::debug!(%error, "passing over {}", path.display())).ok()?;
    let is_uefi = interface_types.iter().any(|interface| interface == "uefi");
    if !is_uefi
        || !targets.iter().any(|target| target.includes(architecture))
        || !mapping.executable.path.is_file()
    {
        return None;
    }
    let has = |feature| features.iter().any(|listed| listed == feature);
    Some(Candidate {
        store_bytes: mapping.nvram_template.chip_bytes()?,
        build: Build {
            code: mapping.executable,
            variables: mapping.nvram_template,
            needs_smm: has("requires-smm"),
        },
        has_secure_boot: has("secure-boot"),
        has_keys: has("enrolled-keys"),
        is_local,
    })
}

impl Target {
    /// Our machine is the newest version of its type, so a pattern for any version will do.
    fn includes(&self, architecture: Architecture) -> bool {
        let (name, machine) = match architecture {
            Architecture::Amd64 => ("x86_64", "pc-q35-"),
            Architecture::Arm64 => ("aarch64", "virt-"),
        };
        let matches = |pattern: &String| {
            pattern.starts_with(machine)
                || pattern.strip_suffix('*').is_some_and(|start| machine.starts_with(start))
        };
        self.architecture == name && self.machines.iter().any(matches)
    }
}
