//! XGBoost and LightGBM models, and the tree kernels. Expected values come from those libraries, by way of
//! `models/trees.py` and `models/trees_versions.py`, or from following each row down each tree.

mod bad_files;
mod categories;
mod contributions;
mod damage;
mod fields;
mod fixtures;
mod kernels;
mod libraries;
mod options;
mod random;
mod saved_forms;
#[allow(dead_code)]
#[path = "../runtime/support/mod.rs"]
mod support;
mod versions;
