//! The sorted string table that indexes a checkpoint: blocks of prefix-compressed keys, a block that
//! locates those, and a footer that locates that one.

use std::ops::Range;

use bytes::Bytes;
use prost::encoding::{decode_varint, encode_varint};

const FOOTER_LEN: usize = 48;
const MAGIC: u64 = 0xdb47_7524_8b80_fb57;
/// Shared prefixes let a small block spell out a vast amount of text.
const LONGEST_KEY: usize = 4096;

pub type Entries = Vec<(Vec<u8>, Bytes)>;

/// CRC-32C as TensorFlow stores it: rotated and offset, so that data which holds checksums does not
/// check itself.
pub fn mask(crc: u32) -> u32 {
    crc.rotate_right(15).wrapping_add(0xa282_ead8)
}

/// Every key and value, in order, or `None` if the table is damaged.
pub fn read(file: &Bytes) -> Option<Entries> {
    let (mut footer, magic) = file.last_chunk::<FOOTER_LEN>()?.split_last_chunk()?;
    (u64::from_le_bytes(*magic) == MAGIC).then_some(())?;
    let (_meta_index, index) = (handle(&mut footer)?, handle(&mut footer)?);
    let (mut entries, mut read_up_to) = (Entries::new(), 0);
    for (_, location) in block(file, index)? {
        let location =
            handle(&mut &location[..]).filter(|location| location.start >= read_up_to)?;
        read_up_to = location.end;
        entries.extend(block(file, location)?);
    }
    Some(entries)
}

/// A table of these entries, all in one block.
pub fn write(mut entries: Entries) -> Vec<u8> {
    entries.sort();
    let (mut file, last_key) = (Vec::new(), entries.last().cloned().unwrap_or_default().0);
    let data = append_block(&mut file, &entries);
    let meta_index = append_block(&mut file, &[]);
    let index = append_block(&mut file, &[(last_key, data.into())]);
    let mut footer = [meta_index, index].concat();
    footer.resize(FOOTER_LEN - size_of_val(&MAGIC), 0);
    [&file[..], &footer, &MAGIC.to_le_bytes()].concat()
}

/// Returns the block's handle. No key shares a prefix, so a search can start at any of them.
fn append_block(file: &mut Vec<u8>, entries: &[(Vec<u8>, Bytes)]) -> Vec<u8> {
    let (start, mut restarts, mut handle) = (file.len(), Vec::new(), Vec::new());
    for (key, value) in entries {
        restarts.push(file.len() - start);
        [0, key.len(), value.len()].into_iter().for_each(|len| encode_varint(len as u64, file));
        file.extend(key.iter().chain(value));
    }
    restarts.resize(entries.len().max(1), 0);
    file.extend(restarts.iter().chain([&restarts.len()]).flat_map(|&n| (n as u32).to_le_bytes()));
    [start, file.len() - start].into_iter().for_each(|n| encode_varint(n as u64, &mut handle));
    file.push(0);
    file.extend(mask(crc_fast::crc32_iscsi(&file[start..])).to_le_bytes());
    handle
}

fn number(bytes: &mut &[u8]) -> Option<usize> {
    decode_varint(bytes).ok()?.try_into().ok()
}

fn handle(bytes: &mut &[u8]) -> Option<Range<usize>> {
    let (offset, size) = (number(bytes)?, number(bytes)?);
    Some(offset..offset.checked_add(size)?)
}

fn block(file: &Bytes, location: Range<usize>) -> Option<Entries> {
    // TensorFlow does not compress these blocks, so the byte that would say how is zero.
    let [0, checksum @ ..] = *file.get(location.end..)?.first_chunk::<5>()? else { return None };
    let checked = &file[location.start..=location.end];
    (mask(crc_fast::crc32_iscsi(checked)) == u32::from_le_bytes(checksum)).then_some(())?;

    let (body, restarts) = file[location].split_last_chunk()?;
    let mut body =
        body.get(..body.len().checked_sub(4 * u32::from_le_bytes(*restarts) as usize)?)?;
    let (mut entries, mut key) = (Entries::new(), Vec::new());
    while !body.is_empty() {
        let (shared, fresh, value_len) =
            (number(&mut body)?, number(&mut body)?, number(&mut body)?);
        (shared <= key.len().min(LONGEST_KEY)).then_some(())?;
        key.truncate(shared);
        key.extend_from_slice(body.split_off(..fresh)?);
        entries.push((key.clone(), file.slice_ref(body.split_off(..value_len)?)));
    }
    Some(entries)
}
