//! One JSON object for each row: in an array, or on a line each.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, AsArray, Float64Array, RecordBatch, StructArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::arrow::error::Result;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder,
};

use super::Printer;

#[derive(Default)]
pub struct JsonArray {
    opened: bool,
}

impl Printer for JsonArray {
    fn batch(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        for_each_row(batch, |encoder, row| {
            out.push(if self.opened { b',' } else { b'[' });
            self.opened = true;
            encoder.encode(row, out);
        })
    }

    fn finish(&mut self, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(if self.opened { b"]\n" } else { b"[]\n" });
        Ok(())
    }
}

pub struct JsonLines;

impl Printer for JsonLines {
    fn batch(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        for_each_row(batch, |encoder, row| {
            encoder.encode(row, out);
            out.push(b'\n');
        })
    }

    fn finish(&mut self, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }
}

fn for_each_row(batch: &RecordBatch, mut write: impl FnMut(&mut dyn Encoder, usize)) -> Result<()> {
    let rows = StructArray::from(batch.clone());
    let field = Arc::new(Field::new("row", rows.data_type().clone(), false));
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Floats));
    let mut encoder = make_encoder(&field, &rows, &options)?;
    (0..rows.len()).for_each(|row| write(&mut encoder, row));
    Ok(())
}

/// JSON has no NaN or infinity, and Arrow writes `null` for them. This writes them as strings instead.
#[derive(Debug)]
struct Floats;

impl EncoderFactory for Floats {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>> {
        static PLAIN: LazyLock<EncoderOptions> = LazyLock::new(EncoderOptions::default);

        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let encoder = FloatEncoder {
            values: cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone(),
            finite: make_encoder(field, array, &PLAIN)?,
        };
        Ok(Some(NullableEncoder::new(Box::new(encoder), array.nulls().cloned())))
    }
}

struct FloatEncoder<'a> {
    values: Float64Array,
    finite: NullableEncoder<'a>,
}

impl Encoder for FloatEncoder<'_> {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        match self.values.value(index) {
            f64::INFINITY => out.extend_from_slice(br#""Infinity""#),
            f64::NEG_INFINITY => out.extend_from_slice(br#""-Infinity""#),
            value if value.is_nan() => out.extend_from_slice(br#""NaN""#),
            _ => self.finite.encode(index, out),
        }
    }
}
