//! Columns that come in chunks, and the chunks that a device keeps.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cuda_sim::Simulator;
use datafusion_predict_runtime::gpu::{Batch, Chunk, ChunkKey, Gpu, Output, Pipeline};

use super::data::{Column, presence, values};
use super::support::{TestGpu, open_first};

/// Runs a job that returns these columns, one after another. Those that have an owner may stay on the device.
fn echo(gpu: &Gpu, parts: &[(&Column, Option<&Arc<()>>)]) -> Output {
    let keys = Vec::from_iter(parts.iter().map(|(_, owner)| owner.map(|owner| ChunkKey::new(owner, &[7]))));
    let found = Vec::from_iter(keys.iter().map(|key| gpu.find_chunk(key.as_ref()?)));
    let chunks = parts.iter().zip(&keys).zip(&found).map(|(((column, _), key), found)| match found {
        Some(chunk) => Chunk::Device(chunk),
        None => Chunk::Host { rows: column.rows, column: column.view(), key: key.as_ref() },
    });
    let (rows, columns) = (parts.iter().map(|(column, _)| column.rows).sum(), &[chunks.collect()]);
    let (pipeline, batch) =
        (Pipeline { stages: Vec::new(), outputs: vec![0] }, Batch { rows, columns, ..Batch::default() });
    gpu.scope().unwrap().submit_batch(&pipeline, batch).unwrap().finish().unwrap()
}

#[test]
fn chunks_from_the_host_and_the_device_join_in_any_order() {
    let device = TestGpu::open();
    let lengths = [256, 33, 40_004, 1, 512];
    let bytes = |part: usize| Vec::from_iter((0..lengths[part]).map(|row| (row * 7 + part) as u8));
    let is_present = |part: usize, row: usize| part != 1 || !row.is_multiple_of(3);
    let column = |part| match Column::scalars(&bytes(part)) {
        column if part == 1 => column.present_where(|row| is_present(part, row)),
        column => column,
    };
    let (columns, owners) = (Vec::from_iter((0..5).map(column)), [(); 4].map(Arc::new));
    // Part 4 has no owner, so it is uploaded every time.
    let orders: [(&[usize], usize); 7] = [
        (&[0, 2], 256 + 40_004),
        (&[0, 2], 0),
        (&[2, 0], 0),
        (&[4, 1, 0], 2 * (512 + 33)),
        (&[2, 3, 1, 0], 2),
        (&[3, 1, 2], 0),
        (&[2], 0),
    ];
    for (order, new_bytes) in orders {
        let output =
            echo(&device.gpu, &Vec::from_iter(order.iter().map(|&part| (&columns[part], owners.get(part)))));
        assert_eq!(
            values::<u8>(&output, 0),
            Vec::from_iter(order.iter().flat_map(|&part| bytes(part))),
            "{order:?}"
        );
        let present = order.iter().flat_map(|&part| (0..lengths[part]).map(move |row| is_present(part, row)));
        assert_eq!(presence(&output, 0), Vec::from_iter(present), "{order:?}");
        assert!(
            (new_bytes..new_bytes + 2048).contains(&output.traffic.bytes_uploaded),
            "{order:?}: {:?}",
            output.traffic
        );
    }
}

#[test]
fn chunks_that_lie_together_are_read_where_they_are() {
    let device = TestGpu::open();
    let (column, owners) = (Column::scalars(&[1.5f32; 1024]), [(); 2].map(Arc::new));
    let launches = |order: [usize; 2]| {
        echo(&device.gpu, &order.map(|at| (&column, Some(&owners[at])))).traffic.kernel_launches
    };
    assert_eq!([launches([0, 1]), launches([0, 1]), launches([1, 0])], [1, 1, 2]);
}

#[test]
fn a_new_owner_never_gets_the_rows_of_an_old_one() {
    let device = TestGpu::open();
    for round in 0..50u32 {
        let output = echo(&device.gpu, &[(&Column::scalars(&[round; 300]), Some(&Arc::new(())))]);
        assert_eq!(values::<u32>(&output, 0), [round; 300]);
    }
}

#[test]
fn the_memory_of_a_dropped_owner_returns_to_the_driver_with_no_further_call() {
    let simulator = Simulator::required();
    let (gpu, owner) = (open_first().unwrap(), Arc::new(()));
    echo(&gpu, &[(&Column::scalars(&[0u8; 4096]), Some(&owner))]);
    let (before, start) = (simulator.used_bytes(), Instant::now());
    assert_eq!(gpu.cached_rows(&owner), 4096);
    drop(owner);
    while simulator.used_bytes() != before - 4096 {
        assert!(start.elapsed() < Duration::from_secs(60), "it is still there");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn under_a_limit_the_least_recently_used_rows_make_room() {
    let device = TestGpu::open();
    let (gpu, column, owners) = (&device.gpu, Column::scalars(&[9u8; 16_384]), [(); 4].map(Arc::new));
    // One job's own block, and three chunks.
    gpu.set_memory_limit(Some(4 * 16_384 + 4096));
    for at in [0, 1, 2, 0, 3] {
        assert_eq!(values::<u8>(&echo(gpu, &[(&column, Some(&owners[at]))]), 0), [9; 16_384]);
        assert!(gpu.usage().cached_bytes <= 4 * 16_384 + 4096);
    }
    assert_eq!(owners.each_ref().map(|owner| gpu.cached_rows(owner) > 0), [true, false, true, true]);
    gpu.release_idle();
    assert_eq!((gpu.usage().cached_bytes, gpu.cached_rows(&owners[0])), (0, 0));
}

#[test]
fn a_constant_is_uploaded_once_however_many_rows_it_fills() {
    let device = TestGpu::open();
    let (row, null) =
        (Column::vectors(&[1u32, 2, 3], 3), Column::vectors(&[0u32; 3], 3).present_where(|_| false));
    let columns = &[vec![
        Chunk::Repeated { rows: 9000, column: row.view() },
        Chunk::Repeated { rows: 5, column: null.view() },
    ]];
    let (pipeline, batch) = (
        Pipeline { stages: Vec::new(), outputs: vec![0] },
        Batch { rows: 9005, columns, ..Batch::default() },
    );
    let output = device.gpu.scope().unwrap().submit_batch(&pipeline, batch).unwrap().finish().unwrap();
    assert_eq!(values::<u32>(&output, 0)[..27_000], [1, 2, 3].repeat(9000));
    assert_eq!(presence(&output, 0), Vec::from_iter((0..9005).map(|row| row < 9000)));
    assert!(output.traffic.bytes_uploaded < 1024);
}
