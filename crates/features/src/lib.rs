//! Makes DataFusion compile once for each profile, whichever members of the workspace are built.
//!
//! Cargo compiles a crate again whenever its features, or those of a crate below it, change. This crate's manifest
//! turns on every feature that any member needs. The shell, the cluster, the wheel and the library's tests depend on
//! it. The library and the runtime do not, so a program that embeds them compiles only what they use.
