//! What the targets share.

mod memory;
mod model;
mod mutate;
mod panics;

pub use model::{load_and_run, load_files_and_run};
pub use mutate::{mutate_mostly_in_place, write_seeds};
pub use panics::unless_it_panics;
