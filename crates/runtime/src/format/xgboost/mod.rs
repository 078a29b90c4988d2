//! XGBoost models.

use super::Imported;
use crate::error::bail;
use crate::{Options, Result};

pub(super) fn recognises(start: &[u8]) -> bool {
    start.starts_with(b"{\"learner\"")
}

pub(super) fn import(_: &[u8], _: &Options) -> Result<Imported> {
    bail!(Format, "XGBoost models cannot be imported")
}
