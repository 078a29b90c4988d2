//! Runs code of other projects, whose panics are no findings.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static IS_EXCUSED: Cell<bool> = const { Cell::new(false) };
}

pub fn unless_it_panics<T>(work: impl FnOnce() -> T) -> Option<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let abort = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_EXCUSED.get() {
                abort(panic);
            }
        }));
    });
    let was_excused = IS_EXCUSED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work)).ok();
    IS_EXCUSED.set(was_excused);
    result
}
