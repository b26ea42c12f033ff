//! `BootOrder` and `BootNext`.
//!
//! The order is the firmware's own, and lasts. A new machine's is written before its first boot, so that the BMC has one
//! to show. What an override tries first gets entries of its own, which are taken out again afterwards.

use std::ops::RangeInclusive;

use super::boot_entry;
use super::store::{FOR_ALL, GLOBAL, Name, Store, Variable};
use crate::machine::{Attempt, BootOption, BootOrder, BootPlan, BootTarget, Hardware, Source};

const BOOT_ORDER: Name<'_> = Name("BootOrder", GLOBAL);
const BOOT_NEXT: Name<'_> = Name("BootNext", GLOBAL);
const OS_INDICATIONS: Name<'_> = Name("OsIndications", GLOBAL);
const BOOT_TO_SETUP_MENU: u64 = 1;

/// The numbers of an override's entries, from the last down. Firmware and installers choose the lowest free ones.
const TEMPORARY: RangeInclusive<u16> = 0xff00..=FIRST_TEMPORARY;
const FIRST_TEMPORARY: u16 = 0xfff0;

/// Bounds what is read of an order that the guest has written.
const MAX_OPTIONS: usize = 128;

fn entry(store: &Store, number: u16) -> Option<&[u8]> {
    store.get(Name(&format!("Boot{number:04X}"), GLOBAL)).map(|variable| &variable.data[..])
}

fn set_entry(store: &mut Store, number: u16, entry: Option<Vec<u8>>) {
    let name = format!("Boot{number:04X}");
    match entry {
        Some(entry) => store.set(Variable::new(Name(&name, GLOBAL), FOR_ALL, entry)),
        None => store.remove(Name(&name, GLOBAL)),
    }
}

/// Those of the lasting order, each once.
fn numbers(store: &Store) -> Option<Vec<u16>> {
    let mut numbers = Vec::new();
    for number in store.get(BOOT_ORDER)?.data.as_chunks().0.iter().map(|bytes| u16::from_le_bytes(*bytes)) {
        if !TEMPORARY.contains(&number) && !numbers.contains(&number) && numbers.len() < MAX_OPTIONS {
            numbers.push(number);
        }
    }
    Some(numbers)
}

fn set_numbers(store: &mut Store, numbers: &[u16]) {
    match numbers {
        // UEFI has no empty variable.
        [] => store.remove(BOOT_ORDER),
        _ => store.set(Variable::new(
            BOOT_ORDER,
            FOR_ALL,
            numbers.iter().flat_map(|n| n.to_le_bytes()).collect(),
        )),
    }
}

/// The lasting order, if there is one.
pub(super) fn read(store: &Store) -> Option<BootOrder> {
    let options =
        numbers(store)?.into_iter().filter_map(|number| boot_entry::parse(number, entry(store, number)?));
    Some(BootOrder(options.collect()))
}

/// Takes out all that an override has added. The firmware takes back `BootNext` as it acts on it, but a run may have
/// ended before that.
fn remove_override(store: &mut Store) {
    let is_ours = store.get(BOOT_NEXT).is_some_and(|next| next.data == FIRST_TEMPORARY.to_le_bytes());
    if is_ours {
        store.remove(BOOT_NEXT);
        store.remove(OS_INDICATIONS);
    }
    for number in TEMPORARY.rev() {
        // They have no gap but where the firmware has dropped one.
        if entry(store, number).or(entry(store, number - 1)).or(entry(store, number - 2)).is_none() {
            break;
        }
        set_entry(store, number, None);
    }
    set_numbers(store, &numbers(store).unwrap_or_default());
}

/// Tidies up after a boot.
///
/// The name that the firmware has for a disk cannot be foreseen, so it adds its own entry beside the one that a new
/// machine has. The two become one here, in the earlier place and under the number that the BMC has shown.
pub(super) fn tidy(store: &mut Store, hardware: &Hardware) {
    remove_override(store);
    let Some(BootOrder(options)) = read(store) else { return };
    let mut numbers = numbers(store).unwrap_or_default();
    for ours in BootOrder::factory(hardware.disks.len(), &hardware.nics).0 {
        let is_untouched = entry(store, ours.number) == boot_entry::of_factory(&ours, hardware).as_deref();
        let is_its_twin = |option: &&BootOption| {
            option.source == ours.source
                && entry(store, option.number).is_some_and(boot_entry::is_made_by_firmware)
        };
        let Some(twin) = options.iter().find(is_its_twin).filter(|_| is_untouched) else { continue };
        if entry(store, ours.number).is_some_and(boot_entry::is_made_by_firmware) {
            continue;
        }
        set_entry(store, ours.number, entry(store, twin.number).map(Vec::from));
        set_entry(store, twin.number, None);
        numbers.iter_mut().filter(|number| **number == twin.number).for_each(|number| *number = ours.number);
        if store.get(BOOT_NEXT).is_some_and(|next| next.data == twin.number.to_le_bytes()) {
            store.set(Variable::new(BOOT_NEXT, FOR_ALL, ours.number.to_le_bytes().into()));
        }
    }
    set_numbers(store, &numbers);
    // Without the repeats that this has made.
    set_numbers(store, &self::numbers(store).unwrap_or_default());
}

/// Writes the lasting order of a plan, and returns it.
pub(super) fn write_lasting(store: &mut Store, plan: &BootPlan, hardware: &Hardware) -> BootOrder {
    remove_override(store);
    let stored = read(store).unwrap_or_else(|| {
        let factory = BootOrder::factory(hardware.disks.len(), &hardware.nics).0;
        // A guest that has removed the order may have entries of its own.
        for option in &factory {
            let kept = entry(store, option.number).map(Vec::from);
            set_entry(store, option.number, kept.or_else(|| boot_entry::of_factory(option, hardware)));
        }
        let read = |option: &BootOption| boot_entry::parse(option.number, entry(store, option.number)?);
        BootOrder(factory.iter().filter_map(read).collect())
    });
    let order = stored.arranged_as(&plan.order);
    set_numbers(store, &Vec::from_iter(order.0.iter().map(|option| option.number)));
    order
}

/// Puts the attempts of a plan ahead of `order`, for one boot.
pub(super) fn write_override(store: &mut Store, plan: &BootPlan, order: &BootOrder, hardware: &Hardware) {
    if plan.target != BootTarget::None {
        store.remove(BOOT_NEXT);
        store.remove(OS_INDICATIONS);
    }

    // Where the order already begins as it should, the guest sees the entry that it knows as the one that booted.
    let mut attempts = &plan.attempts[..];
    let mut kept = 0;
    for (index, option) in order.0.iter().enumerate().filter(|(_, option)| option.is_enabled) {
        match attempts {
            [Attempt::Listed(listed), rest @ ..] if listed == option => attempts = rest,
            _ => break,
        }
        kept = index + 1;
    }

    let entries = attempts.iter().flat_map(|attempt| entries_of(attempt, store, hardware));
    let mut temporary = Vec::from_iter(TEMPORARY.rev().zip(entries));
    temporary.iter().for_each(|(number, entry)| set_entry(store, *number, Some(entry.clone())));
    // The first need not show in the order.
    let goes_next = kept == 0
        && !temporary.is_empty()
        && !matches!(plan.target, BootTarget::None | BootTarget::BiosSetup);
    if goes_next {
        temporary.remove(0);
        store.set(Variable::new(BOOT_NEXT, FOR_ALL, FIRST_TEMPORARY.to_le_bytes().into()));
    }
    if plan.target == BootTarget::BiosSetup {
        store.set(Variable::new(OS_INDICATIONS, FOR_ALL, BOOT_TO_SETUP_MENU.to_le_bytes().into()));
        // This marks the request as ours.
        store.set(Variable::new(BOOT_NEXT, FOR_ALL, FIRST_TEMPORARY.to_le_bytes().into()));
    }
    let mut numbers = Vec::from_iter(order.0.iter().map(|option| option.number));
    numbers.splice(kept..kept, temporary.into_iter().map(|(number, _)| number));
    set_numbers(store, &numbers);
}

fn entries_of(attempt: &Attempt, store: &Store, hardware: &Hardware) -> Vec<Vec<u8>> {
    let of_device = |source| {
        let name = if matches!(source, Source::Pxe(..)) { "BMC PXE boot" } else { "BMC boot override" };
        boot_entry::of_device(name, source, hardware)
    };
    let entry = match attempt {
        Attempt::Halt => return boot_entry::dead_end(hardware.board.architecture).into(),
        Attempt::Device(source) => of_device(*source),
        Attempt::Http { nic, version, uri } => {
            boot_entry::http(hardware, *nic, *version, uri.as_deref().unwrap_or_default())
        }
        Attempt::Listed(option) => {
            of_device(option.source).or_else(|| entry(store, option.number).map(Vec::from))
        }
    };
    Vec::from_iter(entry)
}
