//! The machine's identity, in the format of IPMI's FRU Information Storage Definition.

use playpen_ipmi::{Answer, Code, checksum};

use super::service::Call;
use crate::machine::Hardware;

/// The most that a field holds.
const MAX_FIELD_BYTES: usize = 63;

/// Bounds one read, so that its answer fits any transport.
const MAX_READ_BYTES: usize = 128;

/// `head` is what goes between an area's length and its fields.
fn area(head: &[u8], fields: &[&str]) -> Vec<u8> {
    const TEXT: u8 = 0xc0;
    const NO_MORE_FIELDS: u8 = 0xc1;
    let mut area = [&[1, 0], head].concat();
    for field in fields {
        // A text of one character would read as the end.
        let text = if field.len() == 1 { format!("{field} ") } else { (*field).into() };
        let text = &text.as_bytes()[..text.len().min(MAX_FIELD_BYTES)];
        area.extend([TEXT | text.len() as u8].iter().chain(text));
    }
    area.push(NO_MORE_FIELDS);
    area.resize((area.len() + 1).next_multiple_of(8) - 1, 0);
    area[1] = ((area.len() + 1) / 8) as u8;
    area.push(checksum(&area));
    area
}

fn image(hardware: &Hardware) -> Vec<u8> {
    const RACK_MOUNT: u8 = 0x17;
    const ENGLISH: u8 = 0;
    let identity = &hardware.identity;
    let [maker, model, serial] =
        [&identity.manufacturer, &identity.model, &identity.serial_number].map(String::as_str);
    let [sku, asset_tag] =
        [&identity.sku, &identity.asset_tag].map(|text| text.as_deref().unwrap_or_default());
    let chassis = area(&[RACK_MOUNT], &[sku, serial]);
    let board = area(&[ENGLISH, 0, 0, 0], &[maker, model, serial, sku, ""]);
    let product = area(&[ENGLISH], &[maker, model, sku, "", serial, asset_tag, ""]);
    let header = [1, 0, 1, 1 + chassis[1], 1 + chassis[1] + board[1], 0, 0];
    [&header[..], &[checksum(&header)], &chassis, &board, &product].concat()
}

pub(super) fn info(call: Call<'_>) -> Answer {
    let [0] = call.bytes()? else { return Err(Code::NOT_PRESENT) };
    let [low, high] = (image(&call.machine.hardware).len() as u16).to_le_bytes();
    Ok(vec![low, high, 0])
}

pub(super) fn read(call: Call<'_>) -> Answer {
    let [0, low, high, count] = call.bytes()? else { return Err(Code::NOT_PRESENT) };
    let image = image(&call.machine.hardware);
    let rest = image.get(u16::from_le_bytes([low, high]).into()..).ok_or(Code::OUT_OF_RANGE)?;
    let part = &rest[..rest.len().min(count.into()).min(MAX_READ_BYTES)];
    Ok([&[part.len() as u8], part].concat())
}
