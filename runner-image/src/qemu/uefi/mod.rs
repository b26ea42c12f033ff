//! Tells UEFI what the next boot is to be, by editing its variables while the machine is off.

mod boot_entry;
mod store;
mod templates;

use std::io;
use std::path::Path;

use playpen_api::{Architecture, MacAddress};
use playpen_https::CertificateDer;
use tokio::fs;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use uuid::{Uuid, uuid};

use self::store::{Name, Store, Variable};
pub(super) use self::templates::unpack_templates;
use super::environment::Environment;
use super::error::QemuError;
use super::storage;
use crate::machine::{BootMode, BootNext, BootPlan, KeyReset, PreparedFirmware, SecureBoot};

/// Bounds what is read of a chip. arm64's has 64 MiB, of which the firmware uses the first 768 KiB.
const USED_BYTES: u64 = 1 << 20;

const GLOBAL: Uuid = uuid!("8be4df61-93ca-11d2-aa0d-00e098032b8c");
const IMAGE_SECURITY: Uuid = uuid!("d719b2cb-3d3a-4596-a3bc-dad00e67656f");

const PLATFORM_KEY: Name = Name("PK", GLOBAL);
const KEYS: [Name; 4] =
    [PLATFORM_KEY, Name("KEK", GLOBAL), Name("db", IMAGE_SECURITY), Name("dbx", IMAGE_SECURITY)];
const SECURE_BOOT_ENABLE: Name = Name("SecureBootEnable", uuid!("f0a30bc7-af08-4556-99c4-001009c93a44"));
const BOOT_NEXT: Name = Name("BootNext", GLOBAL);
const OS_INDICATIONS: Name = Name("OsIndications", GLOBAL);
const BOOT_TO_SETUP_MENU: u64 = 1;

/// Far above the numbers that firmware and installers choose, which are the lowest free ones.
const OUR_ENTRY: (Name, u16) = (Name("BootFFF0", GLOBAL), 0xfff0);

/// Attributes of a variable that is kept in flash, and that the operating system sees too.
const FOR_FIRMWARE: u32 = 0b011;
const FOR_ALL: u32 = 0b111;

/// Makes the chip as it leaves the factory: with the default keys if the host has any, and Secure Boot off.
pub(super) async fn reset_to_factory(environment: &Environment) -> Result<SecureBoot, QemuError> {
    let template = &environment.host.firmware.plain.variables.path;
    let flash = read(template).await?;
    let is_blank = environment.architecture == Architecture::Arm64 && flash.iter().all(|byte| *byte == 0);
    let mut store = if is_blank { Store::for_blank_arm64_flash() } else { parse(template, &flash)? };
    reset_keys(environment, &mut store, KeyReset::ResetAllKeysToDefault).await?;
    let secure_boot = set_secure_boot(&mut store, false);

    let path = environment.work_dir.join(storage::VARIABLES);
    let create = async {
        let mut chip = storage::make_sparse(&path, fs::metadata(template).await?.len()).await?;
        chip.write_all(&flash).await?;
        chip.flush().await
    };
    create.await.map_err(storage::failed(&path))?;
    save(&path, &store).await.map(|()| secure_boot)
}

/// What the chip says now, if it can be read.
pub(super) async fn secure_boot(environment: &Environment) -> Option<SecureBoot> {
    load(&environment.work_dir.join(storage::VARIABLES)).await.ok().as_ref().map(read_secure_boot)
}

/// Readies the firmware's files for a boot, which is from the NIC with `mac` if it is from the network.
pub(super) async fn prepare(
    environment: &Environment,
    plan: &BootPlan,
    mac: MacAddress,
    authorities: &[CertificateDer<'static>],
) -> Result<PreparedFirmware, QemuError> {
    let prepared = match apply(environment, plan, mac).await {
        // The guest has spoilt the store, or left no room in it.
        Err(error @ QemuError::Variables { .. }) => {
            reset_to_factory(environment).await?;
            let secure_boot = apply(environment, plan, mac).await?;
            PreparedFirmware { secure_boot, reset_cause: Some(error.to_string()) }
        }
        outcome => PreparedFirmware { secure_boot: outcome?, reset_cause: None },
    };

    let path = environment.work_dir.join(storage::BOOT_AUTHORITIES);
    let lists: Vec<_> = authorities.iter().flat_map(|certificate| signature_list(certificate)).collect();
    fs::write(&path, lists).await.map_err(storage::failed(&path))?;
    Ok(prepared)
}

async fn apply(environment: &Environment, plan: &BootPlan, mac: MacAddress) -> Result<SecureBoot, QemuError> {
    let path = environment.work_dir.join(storage::VARIABLES);
    let mut store = load(&path).await?;
    for reset in &plan.key_resets {
        reset_keys(environment, &mut store, *reset).await?;
    }
    let secure_boot = set_secure_boot(&mut store, plan.wants_secure_boot);
    if plan.bios.boot_mode == BootMode::Uefi {
        set_boot_next(&mut store, plan, mac);
    }
    save(&path, &store).await.map(|()| secure_boot)
}

fn set_boot_next(store: &mut Store, plan: &BootPlan, mac: MacAddress) {
    let (our_entry, our_number) = OUR_ENTRY;
    store.remove(our_entry);
    // The firmware takes these back as it acts on them, but a run may have ended before that.
    let is_left_over = store.get(BOOT_NEXT).is_some_and(|next| next.data == our_number.to_le_bytes());
    if plan.boot_next != BootNext::Unchanged || is_left_over {
        store.remove(BOOT_NEXT);
        store.remove(OS_INDICATIONS);
    }
    let entry = match &plan.boot_next {
        BootNext::Unchanged | BootNext::Cleared => return,
        BootNext::Pxe => Some(boot_entry::pxe(mac, plan.bios.network_boot_protocol)),
        BootNext::Http(uri) => {
            Some(boot_entry::http(mac, plan.bios.network_boot_protocol, uri.as_deref().unwrap_or_default()))
        }
        BootNext::SetupMenu => None,
    };
    store.set(match entry {
        Some(entry) => Variable::new(our_entry, FOR_ALL, entry),
        None => Variable::new(OS_INDICATIONS, FOR_ALL, BOOT_TO_SETUP_MENU.to_le_bytes().into()),
    });
    // For the menu this names no entry, and only marks the request as ours.
    store.set(Variable::new(BOOT_NEXT, FOR_ALL, our_number.to_le_bytes().into()));
}

async fn reset_keys(environment: &Environment, store: &mut Store, reset: KeyReset) -> Result<(), QemuError> {
    let keys = if reset == KeyReset::DeletePK { &[PLATFORM_KEY][..] } else { &KEYS };
    keys.iter().for_each(|key| store.remove(*key));
    if reset == KeyReset::ResetAllKeysToDefault
        && let Some(secure) = &environment.host.firmware.secure
    {
        let enrolled = load(&secure.variables.path).await?;
        KEYS.into_iter().filter_map(|key| enrolled.get(key)).for_each(|key| store.set(key.clone()));
    }
    Ok(())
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
