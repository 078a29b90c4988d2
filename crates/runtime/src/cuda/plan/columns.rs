//! The stages that derive a column from one other.

use super::{Column, Planner};
use crate::base::{Result, bail};
use crate::cuda::kernels::{Classify, MaskNans, Narrow, Pick, Widen, lanes_for};
use crate::lowered::pipeline::{ColumnId, Element};

pub(super) const FLOATS: &[Element] = &[Element::F32, Element::F64];

impl Planner<'_> {
    pub(super) fn pick(&mut self, id: ColumnId, index: usize) -> Result<()> {
        let column = self.column(id)?;
        if index >= column.width {
            bail!(Input, "column {id} has {} values in a row, so none at position {index}", column.width);
        }
        let (row_bytes, value_bytes) = (column.row_bytes(), column.element.bytes());
        let input = column.values.add_bytes(index * value_bytes);
        let output = self.append(column.element, 1, column.present)?;
        self.launch(self.capacity(), Pick { rows: self.rows, input, row_bytes, output, value_bytes });
        Ok(())
    }

    pub(super) fn widen(&mut self, id: ColumnId) -> Result<()> {
        let Column { width, values, present, .. } = self.column_of(id, &[Element::F32])?;
        let output = self.append(Element::F64, width, present)?;
        self.launch(self.capacity() * width, Widen { rows: self.rows, input: values.cast(), output, width });
        Ok(())
    }

    pub(super) fn narrow(&mut self, id: ColumnId) -> Result<()> {
        let Column { width, values, present, .. } = self.column_of(id, &[Element::F64])?;
        let output = self.append(Element::F32, width, present)?;
        self.launch(self.capacity() * width, Narrow { rows: self.rows, input: values.cast(), output, width });
        Ok(())
    }

    pub(super) fn mask_nans(&mut self, id: ColumnId) -> Result<()> {
        let column @ Column { element, width, values: input, present } = self.column_of(id, FLOATS)?;
        let (rows, lanes, output) = (self.rows, lanes_for(width), self.kept.take(self.input_rows));
        self.launch(
            self.capacity() * lanes,
            MaskNans { rows, lanes, input, element, width, present, output },
        );
        self.push(Column { present: output, ..column });
        Ok(())
    }

    pub(super) fn class(&mut self, id: ColumnId) -> Result<()> {
        let Column { element, width, values: input, present } = self.column_of(id, FLOATS)?;
        if width == 0 {
            bail!(Input, "column {id} has no values to choose a class from");
        }
        let output = self.append(Element::I64, 1, present)?;
        self.launch(self.capacity(), Classify { rows: self.rows, input, element, width, output });
        Ok(())
    }

    pub(super) fn column_of(&mut self, id: ColumnId, elements: &[Element]) -> Result<Column> {
        let column = self.column(id)?;
        if !elements.contains(&column.element) {
            bail!(Input, "one of {elements:?} is needed, but column {id} is {:?}", column.element);
        }
        Ok(column)
    }
}
