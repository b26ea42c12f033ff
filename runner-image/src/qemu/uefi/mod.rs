//! Tells UEFI what the next boot is to be, by editing its variables while the machine is off.

mod boot_entry;
mod order;
mod store;
mod templates;

use std::io;
use std::path::Path;

use playpen_api::Architecture;
use playpen_https::CertificateDer;
use tokio::fs;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use uuid::{Uuid, uuid};

use self::store::{FOR_FIRMWARE, GLOBAL, Name, Store, Variable};
pub(super) use self::templates::unpack_templates;
use super::environment::Environment;
use super::error::QemuError;
use super::storage;
use crate::machine::{BootMode, BootOrder, BootPlan, Hardware, KeyReset, PreparedFirmware, SecureBoot};
use crate::store::files;

/// Bounds what is read of a chip. arm64's has 64 MiB, of which the firmware uses the first 768 KiB.
const USED_BYTES: u64 = 1 << 20;

const IMAGE_SECURITY: Uuid = uuid!("d719b2cb-3d3a-4596-a3bc-dad00e67656f");

const PLATFORM_KEY: Name<'_> = Name("PK", GLOBAL);
const KEYS: [Name<'_>; 4] =
    [PLATFORM_KEY, Name("KEK", GLOBAL), Name("db", IMAGE_SECURITY), Name("dbx", IMAGE_SECURITY)];
const SECURE_BOOT_ENABLE: Name<'_> = Name("SecureBootEnable", uuid!("f0a30bc7-af08-4556-99c4-001009c93a44"));

/// The vendors of the iSCSI driver's blank settings, and of its list of them.
const ISCSI: [Uuid; 2] =
    [uuid!("59324945-ec44-4c0d-b1cd-9db139df070c"), uuid!("4b47d616-a8d6-4552-9d44-ccad2e0f4cf9")];

/// Makes the chip as it leaves the factory: with the default keys if the host has any, and Secure Boot off.
pub(super) async fn reset_to_factory(environment: &Environment) -> Result<SecureBoot, QemuError> {
    let template = &environment.host.firmware.plain.variables.path;
    let flash = read(template).await?;
    let is_blank = environment.architecture == Architecture::Arm64 && flash.iter().all(|byte| *byte == 0);
    let mut store = if is_blank { Store::for_blank_arm64_flash() } else { parse(template, &flash)? };
    let enrolled = load_enrolled(environment).await?;
    replace_keys(&mut store, enrolled.as_ref());
    // A firmware with that driver would spend a tenth of its first boot on writing them, a byte at a time.
    let blanks = enrolled.iter().flat_map(|enrolled| enrolled.of_vendors(&ISCSI));
    blanks.for_each(|blank| store.set(blank.clone()));
    let secure_boot = set_secure_boot(&mut store, false);

    let path = environment.folder().join(files::VARIABLES);
    let create = async {
        let mut chip = storage::make_sparse(&path, fs::metadata(template).await?.len()).await?;
        chip.write_all(&flash).await?;
        chip.flush().await
    };
    create.await.map_err(storage::failed(&path))?;
    save(&path, &store).await.map(|()| secure_boot)
}

/// Tidies the chip of a machine that has just stopped, and returns what it says, if it can be read.
pub(super) async fn after_boot(environment: &Environment, hardware: &Hardware) -> Option<SecureBoot> {
    let path = environment.folder().join(files::VARIABLES);
    let mut store = load(&path).await.ok()?;
    order::tidy(&mut store, hardware);
    // The next boot meets the same failure, and has somebody to tell.
    let _ = save(&path, &store).await;
    Some(read_secure_boot(&store))
}

/// The lasting order that the chip has now, if it can be read.
pub(super) async fn boot_order(environment: &Environment) -> Option<BootOrder> {
    Some(order::read(&load(&environment.folder().join(files::VARIABLES)).await.ok()?).unwrap_or_default())
}

/// Readies the firmware's files for a boot.
pub(super) async fn prepare(
    environment: &Environment,
    plan: &BootPlan,
    hardware: &Hardware,
    authorities: &[CertificateDer<'static>],
) -> Result<PreparedFirmware, QemuError> {
    let prepared = match apply(environment, plan, hardware).await {
        // The guest has spoilt the store, or left no room in it.
        Err(error @ QemuError::Variables { .. }) => {
            reset_to_factory(environment).await?;
            let secure_boot = apply(environment, plan, hardware).await?;
            PreparedFirmware { secure_boot, reset_cause: Some(error.to_string()) }
        }
        outcome => PreparedFirmware { secure_boot: outcome?, reset_cause: None },
    };

    let path = environment.folder().join(files::BOOT_AUTHORITIES);
    let lists: Vec<_> = authorities.iter().flat_map(|certificate| signature_list(certificate)).collect();
    fs::write(&path, lists).await.map_err(storage::failed(&path))?;
    Ok(prepared)
}

async fn apply(
    environment: &Environment,
    plan: &BootPlan,
    hardware: &Hardware,
) -> Result<SecureBoot, QemuError> {
    let path = environment.folder().join(files::VARIABLES);
    let mut store = load(&path).await?;
    for reset in &plan.key_resets {
        match reset {
            KeyReset::DeletePK => store.remove(PLATFORM_KEY),
            KeyReset::DeleteAllKeys => replace_keys(&mut store, None),
            KeyReset::ResetAllKeysToDefault => {
                replace_keys(&mut store, load_enrolled(environment).await?.as_ref());
            }
        }
    }
    let secure_boot = set_secure_boot(&mut store, plan.wants_secure_boot);
    let lasting = order::write_lasting(&mut store, plan, hardware);
    if plan.bios.boot_mode == BootMode::Uefi {
        order::write_override(&mut store, plan, &lasting, hardware);
    }
    save(&path, &store).await.map(|()| secure_boot)
}

/// The host's template that has the default keys, if it has one.
async fn load_enrolled(environment: &Environment) -> Result<Option<Store>, QemuError> {
    let Some(secure) = &environment.host.firmware.secure else { return Ok(None) };
    load(&secure.variables.path).await.map(Some)
}

fn replace_keys(store: &mut Store, source: Option<&Store>) {
    KEYS.into_iter().for_each(|key| store.remove(key));
    KEYS.into_iter().filter_map(|key| source?.get(key)).for_each(|key| store.set(key.clone()));
}

fn set_secure_boot(store: &mut Store, is_wanted: bool) -> SecureBoot {
    match store.get(PLATFORM_KEY) {
        Some(_) => store.set(Variable::new(SECURE_BOOT_ENABLE, FOR_FIRMWARE, vec![is_wanted.into()])),
        None => store.remove(SECURE_BOOT_ENABLE),
    }
    read_secure_boot(store)
}

fn read_secure_boot(store: &Store) -> SecureBoot {
    match (store.get(PLATFORM_KEY), store.get(SECURE_BOOT_ENABLE)) {
        (None, _) => SecureBoot::SetupMode,
        (Some(_), Some(switch)) if switch.data != [1] => SecureBoot::Disabled,
        (Some(_), _) => SecureBoot::Enabled,
    }
}

/// An `EFI_SIGNATURE_LIST` of one certificate, which nobody owns.
fn signature_list(certificate: &[u8]) -> Vec<u8> {
    const X509: Uuid = uuid!("a5c059a1-94e4-4aa7-87b5-ab155c2bf072");
    let signature_bytes = 16 + certificate.len() as u32;
    let sizes = [28 + signature_bytes, 0, signature_bytes].map(u32::to_le_bytes);
    [&X509.to_bytes_le(), sizes.as_flattened(), &[0; 16], certificate].concat()
}

fn unusable(path: &Path, problem: impl ToString) -> QemuError {
    QemuError::Variables { path: path.into(), problem: problem.to_string() }
}

async fn read(path: &Path) -> Result<Vec<u8>, QemuError> {
    let mut flash = Vec::with_capacity(USED_BYTES as usize);
    let read: io::Result<_> =
        async { fs::File::open(path).await?.take(USED_BYTES).read_to_end(&mut flash).await }.await;
    read.map(|_| flash).map_err(|cause| unusable(path, cause))
}

fn parse(path: &Path, flash: &[u8]) -> Result<Store, QemuError> {
    Store::parse(flash).map_err(|problem| unusable(path, problem))
}

async fn load(path: &Path) -> Result<Store, QemuError> {
    parse(path, &read(path).await?)
}

async fn save(path: &Path, store: &Store) -> Result<(), QemuError> {
    let bytes = store.to_bytes().map_err(|problem| unusable(path, problem))?;
    let write = async {
        let mut chip = fs::OpenOptions::new().write(true).open(path).await?;
        chip.write_all(&bytes).await?;
        chip.flush().await
    };
    write.await.map_err(storage::failed(path))
}
