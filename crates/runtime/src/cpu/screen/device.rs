//! The same screen for a GPU.

use super::Screen;
use crate::base::Result;
use crate::ir::{Graph, Linear, Op};
use crate::lowered::pipeline::ScreenedQueries;

impl Screen {
    /// The queries as a [`Stage::Screen`](crate::lowered::pipeline::Stage::Screen) takes them.
    pub fn for_gpu(&self) -> Result<ScreenedQueries> {
        let (forms, mut products) = (&self.forms, Graph::new(self.forms.width()));
        products.then(Op::Linear(Linear::new(self.queries.clone(), self.outcomes.len()).into()))?;
        Ok(ScreenedQueries {
            products: products.into(),
            metric: forms.metric,
            sign: forms.sign as f32,
            slack: forms.slack as f32,
            centre: forms.centre.clone(),
            errors: self.outcomes.iter().map(|&query| forms.query_error(query)).collect(),
        })
    }
}
