//! What the cache holds, and for how long.

use std::sync::Arc;
use std::time::Duration;

use datafusion_predict_runtime::{ErrorKind, ModelCache, ModelSpec};

use crate::support::allocator::{LARGE, measure};
use crate::support::assert_error;
use crate::support::files::{Folder, Weights, factor, settle, spec};

/// Room for two models of [`INPUTS`] weights, which are held once plain and once packed, but not for three.
const TWO_MODELS: usize = 5 * INPUTS * size_of::<f32>();
const INPUTS: usize = 1024;

fn three_models(folder: &Folder) -> [ModelSpec; 3] {
    let models = ["a", "b", "c"].map(|name| folder.save(name, &Weights::scaled_sum(INPUTS, 2.0)));
    settle(&models[2]);
    models
}

/// The file name and the load count of each model held.
fn held(cache: &ModelCache) -> String {
    let entries = cache
        .models()
        .into_iter()
        .map(|entry| format!("{}:{}", entry.model.name().rsplit(['/', '\\']).next().unwrap(), entry.loads));
    entries.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_warm_model_is_not_read_again() {
    let (folder, cache) = (Folder::new(), ModelCache::new(usize::MAX));
    let model = folder.save("m", &Weights::scaled_sum(LARGE, 2.0));
    settle(&model);
    let (first, cold) = measure(|| cache.current(&model).unwrap());
    let (second, warm) = measure(|| cache.current(&model).unwrap());
    assert!(Arc::ptr_eq(&first, &second));
    assert!(cold.largest >= LARGE && warm.largest < LARGE, "{cold:?}, {warm:?}");
}

#[test]
fn options_that_shape_the_model_make_another_entry_and_the_device_does_not() {
    let (folder, cache) = (Folder::new(), ModelCache::new(usize::MAX));
    folder.save("m", &Weights::scaled_sum(1, -2.0));
    for (text, expected) in [("m", -2.0), ("m#output=relu", 0.0), ("m#device=cpu", -2.0), ("./m", -2.0)] {
        assert_eq!(factor(&cache.current(&spec(&folder.path(text))).unwrap()), expected);
    }
    assert_eq!(held(&cache), "m:1 m#output=relu:1");
}

#[test]
fn a_failure_is_not_cached() {
    let (folder, cache) = (Folder::new(), ModelCache::new(usize::MAX));
    let (model, bytes) = (spec(&folder.path("m")), Weights::scaled_sum(1, 2.0).bytes());
    assert_error(cache.current(&model), ErrorKind::NotFound, "not found");
    folder.write("m", &bytes[..bytes.len() - 1]);
    settle(&model);
    for _ in 0..2 {
        let (result, usage) = measure(|| cache.current(&model));
        assert_error(result, ErrorKind::Format, "cut short");
        assert!(usage.largest >= 512, "the start of the file was not read again: {usage:?}");
    }
    assert_eq!(held(&cache), "");
    folder.write("m", &bytes);
    assert_eq!(factor(&cache.current(&model).unwrap()), 2.0);
    assert_eq!(held(&cache), "m:1");
}

#[test]
fn the_least_recently_used_model_is_evicted_to_stay_within_the_bound() {
    let (folder, cache) = (Folder::new(), ModelCache::new(TWO_MODELS));
    let [a, b, c] = &three_models(&folder);
    for (model, expected) in [(a, "a:1"), (b, "a:1 b:1"), (a, "a:1 b:1"), (c, "a:1 c:1"), (b, "b:2 c:1")] {
        cache.current(model).unwrap();
        assert_eq!(held(&cache), expected);
        assert!(cache.models().iter().map(|entry| entry.model.bytes()).sum::<usize>() <= TWO_MODELS);
    }
    cache.set_capacity(TWO_MODELS / 2);
    assert_eq!(held(&cache), "b:2");
}

#[test]
fn a_model_larger_than_the_cache_runs_and_displaces_no_other() {
    let (folder, cache) = (Folder::new(), ModelCache::new(TWO_MODELS));
    cache.current(&folder.save("small", &Weights::scaled_sum(INPUTS, 2.0))).unwrap();
    let large = cache.current(&folder.save("large", &Weights::scaled_sum(4 * INPUTS, 3.0))).unwrap();
    assert_eq!((factor(&large), held(&cache).as_str()), (3.0, "small:1"));
}

#[test]
fn eviction_frees_a_model_only_when_no_query_holds_it() {
    let (folder, cache) = (Folder::new(), ModelCache::new(usize::MAX));
    let [a, b, _] = &three_models(&folder);
    let (in_use, idle) = (cache.current(a).unwrap(), Arc::downgrade(&cache.current(b).unwrap()));
    cache.set_capacity(0);
    assert_eq!((held(&cache).as_str(), idle.strong_count(), factor(&in_use)), ("", 0, 2.0));

    cache.set_capacity(usize::MAX);
    assert!(Arc::ptr_eq(&cache.current(a).unwrap(), &in_use));
    assert_eq!(held(&cache), "a:1");
}

#[test]
fn a_signature_and_the_counters_outlive_eviction() {
    let (folder, cache) = (Folder::new(), ModelCache::new(0));
    let [a, ..] = &three_models(&folder);
    cache.current(a).unwrap().count_rows_scored(5);
    assert_eq!(cache.outline(a, Duration::ZERO).unwrap().signature.features(), INPUTS);

    cache.set_capacity(usize::MAX);
    folder.save("a", &Weights::scaled_sum(3, 1.0));
    assert_eq!(cache.outline(a, Duration::ZERO).unwrap().signature.features(), 3);
    cache.current(a).unwrap().count_rows_scored(7);
    assert_eq!((held(&cache).as_str(), cache.models()[0].rows_scored), ("a:2", 12));
}

#[test]
fn unloading_takes_one_set_of_options_or_all_of_them() {
    let (folder, cache) = (Folder::new(), ModelCache::new(usize::MAX));
    three_models(&folder);
    let named = |text| spec(&folder.path(text));
    let models = ["a", "a#output=exp", "a#output=relu", "b"].map(|text| cache.current(&named(text)).unwrap());
    for (text, was_held, expected) in [
        ("a#output=exp", true, "a:1 a#output=relu:1 b:1"),
        ("a", true, "b:1"),
        ("a", false, "b:1"),
        ("c", false, "b:1"),
    ] {
        assert_eq!((cache.unload(&named(text)).unwrap(), held(&cache).as_str()), (was_held, expected));
    }
    assert_eq!((Arc::strong_count(&models[0]), factor(&models[0])), (1, 2.0));
}
