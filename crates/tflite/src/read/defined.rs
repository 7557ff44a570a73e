//! Custom operators that the user has defined. A definition is of real numbers, so a quantized
//! operator becomes one between dequantized operands and quantized results.

use litesmith_ir::ops::{Dequantize, Grid, Quantize};
use litesmith_ir::{DType, Result, Value, ensure, error};

use super::flexbuffer;
use super::importer::{Importer, Item, Site};

impl<'a> Importer<'a> {
    pub fn defined(&mut self, site: &Site<'a>) -> Result<Vec<Item>> {
        let (form, outputs) = (&site.operator.form, &site.operator.outputs);
        let name = &form.custom_code;
        let mut tensors = site.operator.inputs.iter().flatten().map(|&t| &site.graph.tensors[t]);
        ensure!(
            !tensors.any(|tensor| tensor.is_variable),
            "{name} may update a state, which a definition cannot"
        );
        let attributes = flexbuffer::settings(&form.custom_options)
            .ok_or_else(|| error!("the options of {name} are not a FlexBuffer map"))?;
        let count = site.inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let operands = (0..count).map(|place| self.real(site.input(place)?.value()?));
        let operands = operands.collect::<Result<Vec<_>>>().map_err(|e| e.context(name))?;
        let (b, arguments) = (&mut self.builder, (&operands[..], &attributes));
        let results = self.definitions.expand(b, name, arguments, Some(outputs.len()))?;

        let stored = |(input, &tensor): (Value, &usize)| {
            let (ty, dtype) = (self.model.type_of(site.graph, tensor)?, b.dtype(input));
            Ok(Item::Value(match ty.quantization.clone() {
                Some(quantization) if dtype == DType::F32 => {
                    b.op(Quantize { input, to: Grid { dtype: ty.dtype, quantization } })?
                }
                None if dtype == ty.dtype => input,
                _ => return Err(self.definitions.misfit(name, dtype, &ty)),
            }))
        };
        results.into_iter().zip(outputs).map(stored).collect()
    }

    fn real(&mut self, input: Value) -> Result<Value> {
        let b = &mut self.builder;
        if !b.type_of(input).is_quantized() {
            return Ok(input);
        }
        let real = b.op(Dequantize { input })?;
        // No kernel dequantizes a bias, and it is no larger in floats.
        let wide = b.weight(real).filter(|_| b.dtype(input).width() >= DType::F32.width());
        Ok(wide.map_or(real, |floats| b.literal(floats)))
    }
}
