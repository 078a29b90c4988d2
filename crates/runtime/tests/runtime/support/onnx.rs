//! Writes ONNX files, field by field.

fn varint(number: usize) -> Vec<u8> {
    match number {
        ..0x80 => vec![number as u8],
        _ => [vec![number as u8 | 0x80], varint(number >> 7)].concat(),
    }
}

pub fn number(tag: usize, value: usize) -> Vec<u8> {
    [varint(tag << 3), varint(value)].concat()
}

pub fn nested(tag: usize, content: impl AsRef<[u8]>) -> Vec<u8> {
    [&varint(tag << 3 | 2), &varint(content.as_ref().len()), content.as_ref()].concat()
}

/// An ArgMax or ArgMin works along each row.
pub fn node(operator: &str, operands: &[&str], result: &str) -> Vec<u8> {
    let operands = operands.iter().flat_map(|name| nested(1, name)).collect();
    let axis = nested(5, [nested(1, "axis"), number(3, 1), number(20, 2)].concat());
    let attributes = if operator.starts_with("Arg") { axis } else { Vec::new() };
    nested(1, [operands, nested(2, result), nested(4, operator), attributes].concat())
}

/// A weight of floats called `w`. `values` are the fields that say what they are.
pub fn weight(shape: &[usize], values: &[u8]) -> Vec<u8> {
    let shape = shape.iter().flat_map(|&length| number(1, length)).collect();
    nested(5, [shape, number(2, 1), nested(8, "w"), values.to_vec()].concat())
}

/// A model from `x`, of this shape, to `y`.
pub fn model(shape: &[usize], rest: &[u8]) -> Vec<u8> {
    let axes: Vec<u8> = shape.iter().flat_map(|&length| nested(1, number(1, length))).collect();
    let input = [nested(1, "x"), nested(2, nested(1, [number(1, 1), nested(2, axes)].concat()))].concat();
    let graph = [&nested(11, input), &nested(12, nested(1, "y")), rest].concat();
    [number(1, 8), nested(7, graph), nested(8, number(2, 17))].concat()
}
