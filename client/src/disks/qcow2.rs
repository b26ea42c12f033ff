//! Opens a qcow2 image, if it is whole and all that it has is in it.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use imago::{DenyImplicitOpenGate, FormatAccess, Mapping, file::File as Storage, qcow2::Qcow2};
use playpen_api::Invalid;

use crate::error::printable;

const REMEDY: &str = "make a plain one of it with `qemu-img convert -O qcow2`";

// Where the header has each.
const CLUSTER_BITS: Range<u64> = 20..24;
const ENCRYPTION: Range<u64> = 32..36;
const TABLE_COUNT: Range<u64> = 36..40;
const TABLE_LIST: Range<u64> = 40..48;

/// The bits of an entry in that list that say where its table is.
const TABLE_OFFSET: u64 = 0x00ff_ffff_ffff_fe00;

pub(super) fn open(file: &File, file_bytes: u64) -> io::Result<FormatAccess<Storage>> {
    let refuse = |what: String| io::Error::other(format!("{what}; {REMEDY}"));
    let mut qcow2 = Qcow2::<Storage>::open_image(file.try_clone()?.try_into()?, false).map_err(|error| {
        io::Error::other(format!("{}; if it is whole, {REMEDY}", printable(&error.to_string())))
    })?;
    if let Some(other) = qcow2.implicit_backing_file() {
        return Err(refuse(format!("it has a backing file, {}", Invalid::quote(other))));
    }
    if qcow2.requires_external_data_file() {
        return Err(refuse("its data is in another file".into()));
    }
    if number(file, ENCRYPTION)? != 0 {
        return Err(refuse("it is encrypted".into()));
    }
    qcow2.open_implicit_dependencies_gated(DenyImplicitOpenGate::default())?;
    let qcow2 = FormatAccess::new(qcow2);
    check_whole(&qcow2, file, file_bytes).map(|()| qcow2)
}

/// Calls `visit` with each range that is no hole, and with its place in the file unless it is compressed.
pub(super) fn for_each_stored<E: From<io::Error>>(
    qcow2: &FormatAccess<Storage>,
    mut visit: impl FnMut(Range<u64>, Option<u64>) -> Result<(), E>,
) -> Result<(), E> {
    let mut offset = 0;
    while offset < qcow2.size() {
        let (mapping, length) = qcow2.get_mapping(offset, qcow2.size() - offset)?;
        match mapping {
            Mapping::Eof { .. } => break,
            Mapping::Zero { .. } => {}
            Mapping::Raw { offset: place, .. } => visit(offset..offset + length, Some(place))?,
            _ => visit(offset..offset + length, None)?,
        }
        offset += length;
    }
    Ok(())
}

/// Tables and data past the file's end would read as zeros, so half a download would pass for a disk.
fn check_whole(qcow2: &FormatAccess<Storage>, file: &File, file_bytes: u64) -> io::Result<()> {
    let within = |end: u64, limit: u64| {
        (end <= limit).then_some(()).ok_or_else(|| io::Error::other("it is cut short"))
    };
    let cluster_bytes = 1_u64.wrapping_shl(number(file, CLUSTER_BITS)? as u32);
    let list = number(file, TABLE_LIST)?;
    let list = list..list.saturating_add(8 * number(file, TABLE_COUNT)?);
    within(list.end, file_bytes)?;
    for entry in list.step_by(8) {
        within((number(file, entry..entry + 8)? & TABLE_OFFSET) + cluster_bytes, file_bytes)?;
    }
    // QEMU does not fill up the last cluster.
    for_each_stored(qcow2, |range, place| {
        within(
            place.map_or(0, |place| place + (range.end - range.start)),
            file_bytes.next_multiple_of(cluster_bytes),
        )
    })
}

fn number(file: &File, place: Range<u64>) -> io::Result<u64> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes[8 - (place.end - place.start) as usize..], place.start)?;
    Ok(u64::from_be_bytes(bytes))
}
