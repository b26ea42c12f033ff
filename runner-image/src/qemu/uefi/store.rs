//! EDK II's format for UEFI variables in flash.
//!
//! A firmware volume holds a store, which is a log of records, and then the blocks in which the firmware
//! makes its own rewrites safe. The guest can write the whole chip, so nothing in it is trusted.

use std::collections::HashSet;

use uuid::{Uuid, uuid};

const VOLUME_KIND: Uuid = uuid!("fff12b8d-7696-4c8b-a985-2747075b4f50");
const STORE_KIND: Uuid = uuid!("aaf32c78-947b-439a-a180-2e144ec37792");
const STORE_HEADER_BYTES: usize = 28;

const RECORD_START: [u8; 2] = [0xaa, 0x55];
const RECORD_HEADER_BYTES: usize = 60;
/// Flash can only clear bits, so a record's state loses one at each step of its life.
const ADDED: u8 = 0x3f;
const BEING_REPLACED: u8 = 0x3e;
const ERASED: u8 = 0xff;

/// The vendor of the variables that the specification defines.
pub(super) const GLOBAL: Uuid = uuid!("8be4df61-93ca-11d2-aa0d-00e098032b8c");

/// Attributes of a variable that is kept in flash, and that the operating system sees too.
pub(super) const FOR_FIRMWARE: u32 = 0b011;
pub(super) const FOR_ALL: u32 = 0b111;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum StoreError {
    #[error("it is not in EDK II's format")]
    Format,
    #[error("it is full")]
    Full,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Variable {
    /// In UTF-16, with its terminator.
    name: Vec<u8>,
    vendor: [u8; 16],
    attributes: u32,
    /// The counter, time and key index of the last authenticated write.
    authentication: [u8; 28],
    pub data: Vec<u8>,
}

/// A variable's name and vendor.
#[derive(Debug, Clone, Copy)]
pub(super) struct Name<'a>(pub &'a str, pub Uuid);

pub(super) fn utf16(text: &str) -> Vec<u8> {
    utf16_bytes(text).collect()
}

fn utf16_bytes(text: &str) -> impl Iterator<Item = u8> {
    text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes)
}

impl Variable {
    pub fn new(Name(name, vendor): Name<'_>, attributes: u32, data: Vec<u8>) -> Self {
        Self { name: utf16(name), vendor: vendor.to_bytes_le(), attributes, authentication: [0; 28], data }
    }

    fn is(&self, Name(name, vendor): Name<'_>) -> bool {
        self.vendor == vendor.to_bytes_le() && self.name.iter().copied().eq(utf16_bytes(name))
    }

    /// A record's state, its variable, and its length.
    fn parse(record: &[u8]) -> Option<(u8, Self, usize)> {
        let header = record.get(..RECORD_HEADER_BYTES).filter(|header| header.starts_with(&RECORD_START))?;
        let data_at = RECORD_HEADER_BYTES.checked_add(number(header, 36)? as usize)?;
        let end = data_at.checked_add(number(header, 40)? as usize)?;
        let variable = Self {
            name: record.get(RECORD_HEADER_BYTES..data_at)?.into(),
            vendor: header[44..].try_into().ok()?,
            attributes: number(header, 4)?,
            authentication: header[8..36].try_into().ok()?,
            data: record.get(data_at..end)?.into(),
        };
        Some((header[2], variable, end.next_multiple_of(4)))
    }

    fn write(&self, log: &mut Vec<u8>) {
        let [name_bytes, data_bytes] = [&self.name, &self.data].map(|part| (part.len() as u32).to_le_bytes());
        let header: [&[u8]; 7] = [
            &RECORD_START,
            &[ADDED, 0],
            &self.attributes.to_le_bytes(),
            &self.authentication,
            &name_bytes,
            &data_bytes,
            &self.vendor,
        ];
        log.extend([&header.concat()[..], &self.name, &self.data].concat());
        log.resize(log.len().next_multiple_of(4), ERASED);
    }
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[derive(Debug, Clone)]
pub(super) struct Store {
    /// The volume's header and the store's.
    headers: Vec<u8>,
    /// The room for records.
    capacity: usize,
    variables: Vec<Variable>,
}

impl Store {
    /// Reads the start of a flash chip, as far as the store goes.
    pub fn parse(flash: &[u8]) -> Result<Self, StoreError> {
        let (headers, mut log) = Self::split(flash).ok_or(StoreError::Format)?;
        let mut store = Self { headers: headers.into(), capacity: log.len(), variables: Vec::new() };
        // A record that a loss of power cut short ends the log.
        while let Some((state, variable, length)) = Variable::parse(log) {
            // Its replacement, if that was finished, comes later.
            if matches!(state, ADDED | BEING_REPLACED) {
                store.variables.push(variable);
            }
            log = log.get(length..).unwrap_or_default();
        }
        // A guest can write thousands of records, so none is compared with every other.
        let mut seen = HashSet::new();
        store.variables.reverse();
        store.variables.retain(|variable| seen.insert((variable.name.clone(), variable.vendor)));
        store.variables.reverse();
        Ok(store)
    }

    fn split(flash: &[u8]) -> Option<(&[u8], &[u8])> {
        let store_at = usize::from(u16::from_le_bytes(*flash.get(48..)?.first_chunk()?));
        let store = flash.get(store_at..)?;
        let is_ours =
            flash[16..32] == VOLUME_KIND.to_bytes_le() && store.starts_with(&STORE_KIND.to_bytes_le());
        let log = store.get(STORE_HEADER_BYTES..number(store, 16)? as usize)?;
        is_ours.then(|| (&flash[..store_at + STORE_HEADER_BYTES], log))
    }

    /// The empty store that arm64's firmware would make of a blank chip: one block of the volume's three.
    pub fn for_blank_arm64_flash() -> Self {
        const BLOCK_BYTES: u32 = 256 << 10;
        const VOLUME_HEADER_BYTES: u16 = 72;
        const READABLE_WRITABLE_MAPPED: u32 = 0x0e36;
        let store_bytes = BLOCK_BYTES - u32::from(VOLUME_HEADER_BYTES);
        let parts: [&[u8]; 10] = [
            &[0; 16],
            &VOLUME_KIND.to_bytes_le(),
            &u64::from(3 * BLOCK_BYTES).to_le_bytes(),
            b"_FVH",
            &READABLE_WRITABLE_MAPPED.to_le_bytes(),
            &VOLUME_HEADER_BYTES.to_le_bytes(),
            // The checksum, no extension, and revision 2.
            &[0, 0, 0, 0, 0, 2],
            &3u32.to_le_bytes(),
            &BLOCK_BYTES.to_le_bytes(),
            &[0; 8],
        ];
        let mut headers = parts.concat();
        let sum = headers
            .chunks(2)
            .fold(0u16, |sum, word| sum.wrapping_add(u16::from_le_bytes([word[0], word[1]])));
        headers[50..52].copy_from_slice(&sum.wrapping_neg().to_le_bytes());
        let formatted_and_healthy = [0x5a, 0xfe, 0, 0, 0, 0, 0, 0];
        headers.extend(
            [&STORE_KIND.to_bytes_le()[..], &store_bytes.to_le_bytes(), &formatted_and_healthy].concat(),
        );
        Self { headers, capacity: store_bytes as usize - STORE_HEADER_BYTES, variables: Vec::new() }
    }

    pub fn get(&self, name: Name<'_>) -> Option<&Variable> {
        self.variables.iter().find(|variable| variable.is(name))
    }

    pub fn of_vendors(&self, vendors: &[Uuid]) -> impl Iterator<Item = &Variable> {
        self.variables.iter().filter(|variable| vendors.contains(&Uuid::from_bytes_le(variable.vendor)))
    }

    pub fn set(&mut self, variable: Variable) {
        self.variables.retain(|old| (&old.name, old.vendor) != (&variable.name, variable.vendor));
        self.variables.push(variable);
    }

    pub fn remove(&mut self, name: Name<'_>) {
        self.variables.retain(|variable| !variable.is(name));
    }

    /// What to write at the start of the chip.
    pub fn to_bytes(&self) -> Result<Vec<u8>, StoreError> {
        let mut log = Vec::new();
        self.variables.iter().for_each(|variable| variable.write(&mut log));
        if log.len() > self.capacity {
            return Err(StoreError::Full);
        }
        log.resize(self.capacity, ERASED);
        Ok([&self.headers[..], &log].concat())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const NAME: Name<'_> = Name("Name", VOLUME_KIND);

    fn flash_with(records: &[(u8, &[u8])]) -> Vec<u8> {
        let mut flash = Store::for_blank_arm64_flash().to_bytes().unwrap();
        let mut at = 100;
        for (state, data) in records {
            let mut record = Vec::new();
            Variable::new(NAME, 7, data.to_vec()).write(&mut record);
            record[2] = *state;
            flash[at..at + record.len()].copy_from_slice(&record);
            at += record.len();
        }
        flash
    }

    #[test]
    fn a_write_that_a_loss_of_power_interrupted_counts_only_if_it_was_finished() {
        let value =
            |records| Store::parse(&flash_with(records)).unwrap().get(NAME).map(|found| found.data.clone());
        assert_eq!(value(&[(BEING_REPLACED, b"old"), (0x7f, b"new")]).unwrap(), b"old");
        assert_eq!(value(&[(BEING_REPLACED, b"old"), (ADDED, b"new")]).unwrap(), b"new");
        assert_eq!(value(&[(0x3c, b"old"), (0x3d, b"new")]), None);
    }

    #[test]
    fn what_does_not_fit_is_refused() {
        let mut store = Store::for_blank_arm64_flash();
        store.set(Variable::new(NAME, 7, vec![0; store.capacity]));
        assert_eq!(store.to_bytes(), Err(StoreError::Full));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn whatever_a_guest_leaves_in_the_flash_is_refused_or_survives_a_rewrite(
            damage in prop::collection::vec((0..300usize, any::<u8>()), 0..4),
            length in prop_oneof![0..400usize, Just(usize::MAX)],
        ) {
            let mut flash = flash_with(&[(ADDED, b"one"), (ADDED, b"another")]);
            damage.into_iter().for_each(|(at, byte)| flash[at] = byte);
            flash.truncate(length);
            if let Ok(store) = Store::parse(&flash) && let Ok(rewritten) = store.to_bytes() {
                prop_assert_eq!(Store::parse(&rewritten).unwrap().variables, store.variables);
            }
        }
    }
}
