//! A scalar function as the host calls it.
//!
//! No rule binds its version there, and its constants arrive as full arrays. But the field that it returns at planning
//! comes back with each batch, and that field's name is shown nowhere. So the name holds what planning knew.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::new_empty_array;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use crate::guest::Guest;
use crate::warnings;

const CONSTANT: char = 'c';
const VARYING: char = 'v';

#[derive(Debug)]
pub struct Plain {
    guest: Arc<Guest>,
    bare: Arc<ScalarUDF>,
}

impl Plain {
    pub fn all(guest: &Arc<Guest>) -> impl Iterator<Item = Arc<ScalarUDF>> {
        let plain = |bare| Arc::new(ScalarUDF::new_from_impl(Self { guest: Arc::clone(guest), bare }));
        guest.engine.scalar_functions().into_iter().map(plain)
    }

    fn settings(&self) -> Arc<ConfigOptions> {
        Arc::clone(self.guest.session.state_ref().read().config_options())
    }

    /// Unlike a distance, it may give another answer in the next query.
    fn takes_model(&self) -> bool {
        self.signature().volatility != Volatility::Immutable
    }
}

impl ScalarUDFImpl for Plain {
    fn name(&self) -> &str {
        self.bare.name()
    }

    fn aliases(&self) -> &[String] {
        self.bare.aliases()
    }

    fn signature(&self) -> &Signature {
        self.bare.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.bare.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.bare.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let mut constants = arguments.scalar_arguments.to_vec();
        let written = constants.first().and_then(|first| first.as_ref()?.try_as_str()?);
        // If the model cannot be loaded, the bare function says why, under its own name.
        let model = written.filter(|_| self.takes_model()).and_then(|model| self.guest.pinned(model).ok());
        warnings::give_from_host()?;
        let literal = model.as_deref().map(ScalarValue::from);
        if let Some(literal) = &literal {
            constants[0] = Some(literal);
            // The host does not forward this step, in which the bare function checks the model against the settings.
            let context = SimplifyContext::builder().with_config_options(self.settings()).build();
            self.bare.simplify(vec![lit(literal.clone())], &context)?;
        }
        let kinds: String =
            constants.iter().map(|value| if value.is_some() { CONSTANT } else { VARYING }).collect();
        let field = self
            .bare
            .return_field_from_args(ReturnFieldArgs { scalar_arguments: &constants, ..arguments })?;
        Ok(Arc::new(Arc::unwrap_or_clone(field).with_name(format!("{kinds} {}", model.unwrap_or_default()))))
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if call.number_rows == 0 {
            return Ok(new_empty_array(call.return_type()).into());
        }
        let planned = call.return_field.name().split_once(' ');
        let (kinds, model) =
            planned.ok_or_else(|| internal_datafusion_err!("{} was not planned", self.name()))?;
        for (argument, kind) in call.args.iter_mut().zip(kinds.chars()) {
            if let (ColumnarValue::Array(repeated), CONSTANT) = (&*argument, kind) {
                *argument = ScalarValue::try_from_array(repeated, 0)?.into();
            }
        }
        if let Some(first) = call.args.first_mut().filter(|_| !model.is_empty()) {
            *first = ScalarValue::from(model).into();
        }
        call.config_options = self.settings();
        self.bare.invoke_with_args(call)
    }
}

impl PartialEq for Plain {
    fn eq(&self, other: &Self) -> bool {
        self.bare == other.bare
    }
}

impl Eq for Plain {}

impl Hash for Plain {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bare.hash(state);
    }
}
