//! Reads a custom operator's options. The `flexbuffers` crate panics on some damaged buffers, and
//! options may be any bytes at all.

use litesmith_ir::ops::{Real, Setting, Settings};

const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const KEY: u8 = 4;
const STRING: u8 = 5;
const INDIRECT_INT: u8 = 6;
const INDIRECT_FLOAT: u8 = 8;
const MAP: u8 = 9;
const VECTOR: u8 = 10;
const VECTOR_INT: u8 = 11;
const VECTOR_FLOAT: u8 = 13;
/// The first and the last of the vectors of two to four numbers, which store no length.
const VECTOR_INT2: u8 = 16;
const VECTOR_FLOAT4: u8 = 24;
const BOOL: u8 = 26;
const VECTOR_BOOL: u8 = 36;

/// Values may share their bytes, so a small buffer could otherwise stand for a huge one.
const MOST_ITEMS: usize = 1 << 20;

/// `None` unless the bytes are empty or a map.
pub(super) fn settings(bytes: &[u8]) -> Option<Settings> {
    let &[.., packed, width] = bytes else { return bytes.is_empty().then(Settings::default) };
    let root = Slot { at: bytes.len().checked_sub(2 + usize::from(width))?, width: width.into() };
    let mut reader = Reader { bytes, allowance: MOST_ITEMS };
    let values = reader.target(root, packed).filter(|_| packed >> 2 == MAP)?;
    let key_width = usize::try_from(reader.unsigned(values.before(2)?)?).ok()?;
    let keys = Slot { width: key_width, ..reader.target(values.before(3)?, 0)? };
    let items = reader.untyped(values, true)?;
    let entry = |(index, item)| Some((reader.key(keys.after(index)?)?, item));
    items.into_iter().enumerate().map(entry).collect::<Option<_>>().map(Settings)
}

/// Where a scalar or an offset is, and how many bytes it has.
#[derive(Clone, Copy)]
struct Slot {
    at: usize,
    width: usize,
}

impl Slot {
    fn before(self, count: usize) -> Option<Self> {
        Some(Self { at: self.at.checked_sub(count * self.width)?, ..self })
    }

    fn after(self, count: usize) -> Option<Self> {
        Some(Self { at: self.at.checked_add(count.checked_mul(self.width)?)?, ..self })
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    allowance: usize,
}

impl Reader<'_> {
    fn unsigned(&self, Slot { at, width }: Slot) -> Option<u64> {
        let bytes =
            self.bytes.get(at..)?.get(..width).filter(|_| matches!(width, 1 | 2 | 4 | 8))?;
        Some(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// Follows an offset. `packed` is a type, over two bits for the width of what it points to.
    fn target(&self, slot: Slot, packed: u8) -> Option<Slot> {
        let at = slot.at.checked_sub(self.unsigned(slot)?.try_into().ok()?)?;
        Some(Slot { at, width: 1 << (packed & 3) })
    }

    fn spend(&mut self, count: usize) -> Option<usize> {
        self.allowance = self.allowance.checked_sub(count)?;
        Some(count)
    }

    fn length(&mut self, first: Slot) -> Option<usize> {
        self.spend(self.unsigned(first.before(1)?)?.try_into().ok()?)
    }

    fn text(&self, at: usize, length: usize) -> Option<String> {
        Some(String::from_utf8_lossy(self.bytes.get(at..)?.get(..length)?).into())
    }

    fn key(&mut self, slot: Slot) -> Option<String> {
        let at = self.target(slot, 0)?.at;
        let length = self.spend(self.bytes[at..].iter().position(|&byte| byte == 0)?)?;
        self.text(at, length)
    }

    fn scalar(&self, slot: Slot, kind: u8) -> Option<Setting> {
        let (bits, unused) = (self.unsigned(slot)?, 64 - 8 * slot.width);
        Some(match (kind, slot.width) {
            (INT, _) => Setting::Integer((bits << unused) as i64 >> unused),
            (UINT, _) => bits.try_into().map_or(Setting::opaque(), Setting::Integer),
            (FLOAT, 4) => Setting::Real(Real(f32::from_bits(bits as u32))),
            (FLOAT, 8) => Setting::Real(Real(f64::from_bits(bits) as f32)),
            (BOOL, _) => Setting::Flag(bits != 0),
            _ => Setting::opaque(),
        })
    }

    /// Items whose types follow them.
    fn untyped(&mut self, first: Slot, may_nest: bool) -> Option<Vec<Setting>> {
        let length = self.length(first)?;
        let types = self.bytes.get(first.after(length)?.at..)?.get(..length)?;
        let item = |(index, &packed)| self.value(first.after(index)?, packed, may_nest);
        types.iter().enumerate().map(item).collect()
    }

    fn value(&mut self, slot: Slot, packed: u8, may_nest: bool) -> Option<Setting> {
        let (kind, target) = (packed >> 2, self.target(slot, packed));
        let (item, length) = match kind {
            KEY => return self.key(slot).map(Setting::Text),
            STRING => {
                let length = self.length(target?)?;
                return self.text(target?.at, length).map(Setting::Text);
            }
            INDIRECT_INT..=INDIRECT_FLOAT => {
                return self.scalar(target?, kind - INDIRECT_INT + INT);
            }
            VECTOR if may_nest => return self.untyped(target?, false).map(Setting::List),
            VECTOR_INT..=VECTOR_FLOAT => (kind - VECTOR_INT + INT, self.length(target?)?),
            VECTOR_BOOL => (BOOL, self.length(target?)?),
            VECTOR_INT2..=VECTOR_FLOAT4 => {
                ((kind - VECTOR_INT2) % 3 + INT, usize::from(kind - VECTOR_INT2) / 3 + 2)
            }
            _ => return self.scalar(slot, kind),
        };
        let items = (0..length).map(|index| self.scalar(target?.after(index)?, item));
        items.collect::<Option<_>>().map(Setting::List)
    }
}

#[cfg(test)]
#[test]
fn options_read_back_and_damage_never_panics() {
    let list = |items: &[i64]| Setting::List(items.iter().copied().map(Setting::Integer).collect());
    let entries = [
        ("axes", list(&[-1, 300])),
        ("flag", Setting::Flag(true)),
        ("long", list(&[1, 2, 3, 4, -70_000])),
        ("mode", Setting::Text("same".into())),
        ("rate", Setting::Real(Real(0.1))),
    ];
    let written = Settings(entries.map(|(key, item)| (key.to_owned(), item)).into());
    let bytes = written.to_flexbuffer();
    assert_eq!(settings(&bytes), Some(written));
    assert_eq!(settings(b"a raw struct"), None);
    for (at, byte) in (0..bytes.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
        let mut damaged = bytes.clone();
        damaged[at] = byte;
        settings(&damaged);
    }
}
