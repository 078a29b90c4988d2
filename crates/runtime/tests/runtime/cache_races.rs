//! The cache while a load is under way. The loading thread is held between a file's header and its weights,
//! where it allocates room for them.

use std::fs;
use std::sync::{Arc, Barrier};
use std::thread;

use datafusion_predict_runtime::{Model, ModelCache, ModelSpec, Result};

use crate::support::allocator::{Held, LARGE, measure};
use crate::support::files::{Folder, Weights, factor, settle};

fn large(factor: f32) -> Weights {
    Weights::scaled_sum(LARGE, factor)
}

fn start_loading(model: &ModelSpec) -> (Arc<ModelCache>, Held<Result<Arc<Model>>>) {
    settle(model);
    let cache = Arc::new(ModelCache::new(usize::MAX));
    let (shared, model) = (Arc::clone(&cache), model.clone());
    (cache, Held::start(move || shared.current(&model)))
}

#[test]
fn threads_that_race_for_a_cold_model_share_one_read() {
    let folder = Folder::new();
    let model = folder.save("m", &large(2.0));
    let (cache, loading) = start_loading(&model);
    let started = Barrier::new(9);
    thread::scope(|scope| {
        let racer = || {
            started.wait();
            measure(|| cache.current(&model).unwrap())
        };
        let racers = [(); 8].map(|()| scope.spawn(racer));
        started.wait();
        // Gives the racers time to arrive. One that is late finds the model warm, and passes too.
        thread::sleep(std::time::Duration::from_millis(100));
        let first = loading.release().unwrap();
        for (model, usage) in racers.map(|racer| racer.join().unwrap()) {
            assert!(Arc::ptr_eq(&model, &first) && usage.largest < LARGE, "{usage:?}");
        }
    });
    assert_eq!(cache.models()[0].loads, 1);
}

#[test]
fn a_slow_load_blocks_nothing_else() {
    let folder = Folder::new();
    let (cache, loading) = start_loading(&folder.save("slow", &large(2.0)));
    let other = folder.save("other", &large(3.0));
    assert_eq!(factor(&cache.current(&other).unwrap()), 3.0);
    assert_eq!(cache.models().len(), 1);
    assert!(cache.unload(&other).unwrap());
    assert_eq!(factor(&loading.release().unwrap()), 2.0);
}

#[cfg(unix)]
#[test]
fn a_load_of_the_old_file_does_not_serve_calls_made_after_it_was_replaced() {
    let folder = Folder::new();
    let model = folder.save("m", &large(1.0));
    let (cache, loading) = start_loading(&model);
    fs::rename(folder.save("new", &large(2.0)).location, &model.location).unwrap();
    settle(&model);
    assert_eq!(factor(&cache.current(&model).unwrap()), 2.0);
    assert_eq!(factor(&loading.release().unwrap()), 1.0);
    assert_eq!(factor(&cache.current(&model).unwrap()), 2.0);
}

#[test]
fn a_file_that_is_rewritten_while_it_is_read_is_read_again() {
    let folder = Folder::new();
    let (_, loading) = start_loading(&folder.save("m", &large(1.0)));
    folder.save("m", &large(2.0));
    assert_eq!(factor(&loading.release().unwrap()), 2.0);
}
