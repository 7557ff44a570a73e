//! The little of HDF5 that Keras uses. Only this file knows the library that parses it.

use std::cell::Cell;
use std::collections::BTreeMap;

use hdf5_pure::{
    AttrValue, Dataset, Datatype, DatatypeByteOrder, File, FormatError, Group, Layout,
};
use litesmith_ir::{Constant, DType, Diagnostic, MOST_NESTING, Result, Storage, Type};
use litesmith_ir::{bail, ensure, error};

/// Groups may be linked in cycles, or many times over.
const MOST_OBJECTS: usize = 1 << 20;

/// Training state, which can be twice the size of the model.
const SKIPPED: [&str; 2] = ["optimizer", "optimizer_weights"];

/// The library sees these bytes alone, so no link can lead it to another file.
struct Bytes(Storage);

impl hdf5_pure::Source for Bytes {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), FormatError> {
        let start = usize::try_from(offset).unwrap_or(usize::MAX);
        let end = start.saturating_add(buffer.len());
        let missing = FormatError::UnexpectedEof { expected: end, available: self.0.len() };
        buffer.copy_from_slice(self.0.get(start..end).ok_or(missing)?);
        Ok(())
    }
}

fn damaged(cause: hdf5_pure::Error) -> Diagnostic {
    error!("its HDF5 data is damaged or cut short ({cause})")
}

/// A file's arrays and groups, by their paths.
pub struct Arrays {
    file: Storage,
    groups: BTreeMap<String, Group>,
    datasets: BTreeMap<String, Dataset>,
    /// How many more bytes may be decoded.
    allowance: Cell<usize>,
}

impl Arrays {
    /// `spelling` gives the name that a group is to be known by.
    pub fn open(file: &Storage, spelling: fn(String) -> String) -> Result<Self> {
        let root = File::from_source(Bytes(file.clone())).map_err(damaged)?.root();
        let (mut groups, mut datasets) = (BTreeMap::new(), BTreeMap::new());
        let (mut pending, mut seen) = (vec![(String::new(), root, 0)], 0);
        while let Some((path, group, depth)) = pending.pop() {
            let within = |name| if depth == 0 { name } else { format!("{path}/{name}") };
            for (name, dataset) in group.iter_datasets().map_err(damaged)? {
                datasets.insert(within(name), dataset);
                seen += 1;
            }
            for (name, inner) in group.iter_groups().map_err(damaged)? {
                if depth > 0 || !SKIPPED.contains(&name.as_str()) {
                    pending.push((within(spelling(name)), inner, depth + 1));
                    seen += 1;
                }
            }
            let bounded = depth <= MOST_NESTING && seen <= MOST_OBJECTS && path.len() < 1 << 14;
            ensure!(bounded, "its HDF5 groups are too many, or nested too deeply");
            groups.insert(path, group);
        }
        let allowance = Cell::new(super::allowance(file.len()));
        Ok(Self { file: file.clone(), groups, datasets, allowance })
    }

    /// A group's attributes, each as the strings that it holds.
    pub fn attributes(&self, group: &str) -> Result<BTreeMap<String, Vec<String>>> {
        let Some(group) = self.groups.get(group) else { return Ok(BTreeMap::new()) };
        let strings = |value: &AttrValue| match value.as_str() {
            Some(only) => vec![only.to_owned()],
            None => value.as_strings().unwrap_or_default().to_vec(),
        };
        let attributes = group.attrs().map_err(damaged)?;
        Ok(attributes.into_iter().map(|(name, value)| (name, strings(&value))).collect())
    }

    pub fn has(&self, path: &str) -> bool {
        self.datasets.contains_key(path)
    }

    pub fn has_any_in(&self, group: &str) -> bool {
        let prefix = format!("{group}/");
        self.datasets
            .range(prefix.clone()..)
            .next()
            .is_some_and(|(path, _)| path.starts_with(&prefix))
    }

    /// An array as `f32`: a view of the file, if it is stored that way.
    pub fn floats(&self, path: &str) -> Result<Constant> {
        let dataset =
            self.datasets.get(path).ok_or_else(|| error!("the array `{path}` is missing"))?;
        self.read(dataset).map_err(|error| error.at(format!("array `{path}`")))
    }

    fn read(&self, dataset: &Dataset) -> Result<Constant> {
        let narrow = |size: u64| size.min(isize::MAX as u64) as usize;
        let shape: Vec<usize> = dataset.shape().map_err(damaged)?.into_iter().map(narrow).collect();
        Type::fixed(DType::F32, &shape).check()?;
        let count = shape.iter().fold(1_usize, |count, &size| count.saturating_mul(size));
        let misfit = || error!("an array is cut short, or does not fit its shape");
        let datatype = dataset.datatype().map_err(damaged)?;
        let plain = hdf5_pure::FloatingPointType::ieee754_binary32(DatatypeByteOrder::LittleEndian);
        match dataset.layout().map_err(damaged)? {
            _ if count == 0 => return Ok(Constant::new::<f32>(&shape, &[])),
            Layout::Contiguous { address: Some(start), size } => {
                let bytes = self.file.part(narrow(start)..narrow(start.saturating_add(size)));
                let bytes = bytes.ok_or_else(misfit)?;
                if datatype == Datatype::FloatingPoint(plain) {
                    return Constant::from_storage(DType::F32, &shape, bytes).ok_or_else(misfit);
                }
            }
            Layout::Chunked { chunk_shape, .. } => {
                // One chunk is decoded whole, however little of it the array covers.
                self.spend(
                    chunk_shape.iter().fold(8, |bytes, &size| narrow(size).saturating_mul(bytes)),
                    false,
                )?;
            }
            Layout::Compact { .. } => {}
            _ => bail!("an array's values are not stored in the file"),
        }
        let width = dataset.element_size().map_err(damaged)?;
        ensure!(width <= 8, "an array does not hold numbers");
        self.spend(count.saturating_mul(4), true)?;
        let values = match datatype {
            // HDF5 has no type for bfloat16.
            Datatype::Opaque { size: 2, .. } => {
                let widen = |&[low, high]: &[u8; 2]| f32::from_le_bytes([0, 0, low, high]);
                dataset.read_raw().map_err(damaged)?.as_chunks().0.iter().map(widen).collect()
            }
            Datatype::FloatingPoint(half)
                if width == 2 && half.byte_order() == DatatypeByteOrder::LittleEndian =>
            {
                let bytes = Storage::owned(dataset.read_raw().map_err(damaged)?);
                Constant::from_storage(DType::F16, &shape, bytes).ok_or_else(misfit)?.to_f32s()
            }
            _ => dataset.read_f32().map_err(damaged)?,
        };
        (values.len() == count).then(|| Constant::new(&shape, &values)).ok_or_else(misfit)
    }

    fn spend(&self, bytes: usize, kept: bool) -> Result<()> {
        let left = self.allowance.get().checked_sub(bytes);
        let left =
            left.ok_or_else(|| error!("its arrays expand to far more than the file's size"))?;
        if kept {
            self.allowance.set(left);
        }
        Ok(())
    }
}
