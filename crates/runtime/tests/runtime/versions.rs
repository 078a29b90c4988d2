//! Which version of a file a call gets.

use std::fs::{self, File};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion_predict_runtime::{ErrorKind, ModelCache, ModelSpec};

use crate::support::assert_error;
use crate::support::files::{Folder, Weights, factor, settle, spec};

/// Every version has the same size.
fn save(folder: &Folder, factor: f32) -> ModelSpec {
    folder.save("m", &Weights::scaled_sum(2, factor))
}

#[test]
fn a_file_that_is_rewritten_at_once_is_seen() {
    let (folder, cache) = (Folder::new(), ModelCache::new(usize::MAX));
    for version in 0..100u8 {
        let model = save(&folder, version.into());
        assert_eq!(factor(&cache.current(&model).unwrap()), f32::from(version));
    }
    assert_eq!(cache.models().iter().map(|entry| entry.loads).collect::<Vec<_>>(), [100]);
}

#[cfg(unix)]
#[test]
fn a_replacement_that_keeps_the_size_and_the_modification_time_is_seen() {
    let (folder, cache) = (Folder::new(), ModelCache::new(usize::MAX));
    let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000);
    for version in 0..50u8 {
        let name = if version % 3 == 0 { "renamed" } else { "m" };
        let path = folder.write(name, &Weights::scaled_sum(2, version.into()).bytes());
        File::options().write(true).open(&path).unwrap().set_modified(long_ago).unwrap();
        fs::rename(path, folder.path("m")).unwrap();
        // The first few are old enough to be trusted when they are read.
        if version < 3 {
            std::thread::sleep(Duration::from_millis(50));
        }
        assert_eq!(factor(&cache.current(&spec(&folder.path("m"))).unwrap()), f32::from(version));
    }
}

#[cfg(unix)]
#[test]
fn a_link_that_is_pointed_at_another_file_is_seen() {
    let (folder, cache) = (Folder::new(), ModelCache::new(usize::MAX));
    let targets =
        [("v1", 1.0), ("v2", 2.0)].map(|(name, n)| (folder.save(name, &Weights::scaled_sum(2, n)), n));
    settle(&targets[1].0);
    let link = folder.path("latest");
    for (target, expected) in targets {
        std::os::unix::fs::symlink(target.location, &link).unwrap();
        assert_eq!(factor(&cache.current(&spec(&link)).unwrap()), expected);
        fs::remove_file(&link).unwrap();
    }
}

#[test]
fn the_version_depends_only_on_the_content() {
    let (folder, cache) = (Folder::new(), ModelCache::new(usize::MAX));
    let first = cache.current(&save(&folder, 1.0)).unwrap();
    let hash = blake3::hash(&fs::read(folder.path("m")).unwrap());
    assert_eq!(first.version(), &hash.to_hex()[..16]);
    assert!(Arc::ptr_eq(&cache.current(&save(&folder, 1.0)).unwrap(), &first));
    assert_ne!(cache.current(&save(&folder, 2.0)).unwrap().version(), first.version());
    assert_eq!(factor(&first), 1.0);
}

#[test]
fn a_deleted_or_damaged_file_is_an_error_and_not_its_old_version() {
    let (folder, cache) = (Folder::new(), ModelCache::new(usize::MAX));
    let model = save(&folder, 1.0);
    settle(&model);
    cache.current(&model).unwrap();
    folder.write("m", b"");
    assert_error(cache.current(&model), ErrorKind::Format, "the file is empty");
    fs::remove_file(&model.location).unwrap();
    assert_error(cache.outline(&model, Duration::ZERO), ErrorKind::NotFound, "not found");
}

#[test]
fn a_pinned_version_is_served_while_it_is_in_memory_or_in_the_file() {
    let (folder, cache) = (Folder::new(), ModelCache::new(usize::MAX));
    let old = cache.current(&save(&folder, 1.0)).unwrap();
    let pinned = spec(&format!("{}#version={}", old.name(), old.version()));
    assert_eq!(factor(&ModelCache::new(0).current(&pinned).unwrap()), 1.0);

    let new = cache.current(&save(&folder, 2.0)).unwrap();
    assert!(Arc::ptr_eq(&cache.current(&pinned).unwrap(), &old));

    let phrase =
        format!("version {} was asked for, but the file now holds version {}", old.version(), new.version());
    drop(old);
    assert_error(cache.current(&pinned), ErrorKind::Changed, &phrase);
    assert_error(cache.outline(&pinned, Duration::ZERO), ErrorKind::Changed, &phrase);
}

#[test]
fn a_kept_version_outlasts_eviction_until_another_is_kept_or_it_is_unloaded() {
    let (folder, cache) = (Folder::new(), ModelCache::new(0));
    let held = || Vec::from_iter(cache.models().iter().map(|cached| factor(&cached.model)));
    let model = save(&folder, 1.0);
    cache.kept(&model).unwrap();
    cache.current(&save(&folder, 2.0)).unwrap();
    assert_eq!(held(), [1.0]);
    cache.kept(&model).unwrap();
    assert_eq!(held(), [2.0]);
    assert!(cache.unload(&model).unwrap());
    assert!(held().is_empty());
}
