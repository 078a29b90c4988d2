//! Every architecture and setting of an encoder, against sentence-transformers.

use datafusion_predict_runtime::cuda::Batch;
use datafusion_predict_runtime::gpu::{Element, GpuModel, HostColumn, Pipeline, Stage};
use safetensors::SafeTensors;

use crate::folders::{Folder, fixture, listing, texts};
use crate::support::{TestGpu, assert_close};

#[test]
fn every_case_gives_the_vectors_of_sentence_transformers() {
    let (device, listing) = (TestGpu::open(), listing());
    let texts = texts(&listing);
    let file = std::fs::read(fixture("encoders/expected.safetensors")).unwrap();
    for (name, tensor) in SafeTensors::deserialize(&file).unwrap().tensors() {
        let model = Folder::of_case(&listing["cases"][&name]).load().expect(&name).0;
        let Some(GpuModel::Encoder(encoder)) = model.on_gpu(model.whole()).cloned() else { panic!("{name}") };
        let tokens = &mut [datafusion_predict_runtime::gpu::Tokens::default()];
        texts.iter().for_each(|text| encoder.tokenize(&[Some(text)], &mut tokens[0]).unwrap());
        let column = HostColumn { element: Element::U8, width: 0, values: &[], present: None };
        let columns = &datafusion_predict_runtime::gpu::Chunk::of_columns(texts.len(), &[column]);
        let pipeline = Pipeline { stages: vec![Stage::Encode { encoder, texts: vec![0] }], outputs: vec![1] };
        let (before, batch) =
            (device.launches(), Batch { rows: texts.len(), columns, tokens, ..Batch::default() });
        let output = device.gpu.scope().unwrap().submit_batch(&pipeline, batch).unwrap().finish().unwrap();
        assert!(device.launches() > before);

        let floats = |bytes: &[u8]| {
            Vec::from_iter(bytes.as_chunks().0.iter().map(|&bytes| f64::from(f32::from_le_bytes(bytes))))
        };
        assert_close(&floats(output.column(0).values), &floats(tensor.data()), 2e-5, &name);
    }
}
