//! `CREATE FUNCTION churn() LANGUAGE model AS 'url'`, after which `churn(...)` means `predict('url', ...)`.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{ScalarValue, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::{FunctionFactory, RegisterFunction};
use datafusion::logical_expr::{
    ColumnarValue, CreateFunction, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, lit,
};

use super::{ModelUdf, Reading, check_declared, engine_of};
use crate::PredictOptions;
use crate::error::{InFunction, Problem, refuse};
use crate::forward::forward_async;
use crate::threads::off_thread;

const LANGUAGE: &str = "model";
const FORM: &str = "CREATE FUNCTION name() LANGUAGE model AS 'path or URL'";

/// Creates the functions of the language `model`, and leaves the others to the host's own factory.
#[derive(Debug)]
pub(crate) struct ModelFactory {
    pub host: Option<Arc<dyn FunctionFactory>>,
}

impl FunctionFactory for ModelFactory {
    forward_async!(
        create<'a>(state: &'a SessionState, statement: CreateFunction) -> Result<RegisterFunction>
            = ModelFactory::function, for ModelFactory
    );
}

impl ModelFactory {
    async fn function(&self, state: &SessionState, statement: CreateFunction) -> Result<RegisterFunction> {
        let language = statement.params.language.as_ref();
        match (language.is_some_and(|language| language.value.eq_ignore_ascii_case(LANGUAGE)), &self.host) {
            (true, _) => {
                let function = self.named_model(state, &statement).await.in_function("CREATE FUNCTION")?;
                Ok(RegisterFunction::Scalar(Arc::new(ScalarUDF::new_from_impl(function))))
            }
            (false, Some(host)) => host.create(state, statement).await,
            (false, None) => {
                plan_err!("CREATE FUNCTION: only a model can be given a name here; write {FORM}")
            }
        }
    }

    async fn named_model(
        &self,
        state: &SessionState,
        statement: &CreateFunction,
    ) -> Result<NamedModel, Problem> {
        if statement.args.as_ref().is_some_and(|declared| !declared.is_empty())
            || statement.return_type.is_some()
        {
            refuse!("the model decides the arguments and the result, so leave them out: {FORM}");
        }
        let Some(model) = statement.params.function_body.as_ref().and_then(Expr::as_literal) else {
            refuse!("the model must be a string literal: {FORM}");
        };
        // DataFusion folds the name in a call to lower case, but not in `CREATE` or `DROP`.
        let mut names = vec![statement.name.to_ascii_lowercase(), statement.name.clone()];
        names.iter().try_for_each(|name| check_free(state, name, statement.or_replace))?;
        // The function that is replaced may have been spelled otherwise.
        names.extend(state.scalar_functions().get(&names[0]).iter().flat_map(|old| old.aliases()).cloned());
        names[1..].sort_unstable();
        names.dedup();
        let engine = engine_of(state.scalar_functions().get(Reading::Outputs.name()).cloned())?;
        let (spec, cache) = (Reading::Outputs.model_argument(Some(model))?, engine.cache().clone());
        let options = PredictOptions::of(state.config_options());
        off_thread(move || cache.current(&spec).map(|model| check_declared(&spec, &model, &options)))
            .await??;
        Ok(NamedModel { names, model: model.clone(), predict: ModelUdf::unbound(Reading::Outputs, engine) })
    }
}

fn check_free(state: &SessionState, name: &str, may_replace: bool) -> Result<(), Problem> {
    let scalar = state.scalar_functions().get(name);
    if scalar.is_some_and(|function| function.inner().is::<NamedModel>()) {
        if !may_replace {
            refuse!("the function {name} exists already; write CREATE OR REPLACE FUNCTION");
        }
    } else if scalar.is_some()
        || state.aggregate_functions().contains_key(name)
        || state.window_functions().contains_key(name)
        || state.higher_order_functions().contains_key(name)
    {
        refuse!("{name} is the name of a function that is not a model; choose another");
    }
    Ok(())
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct NamedModel {
    names: Vec<String>,
    model: ScalarValue,
    predict: Arc<ScalarUDF>,
}

impl NamedModel {
    /// The call that this one stands for.
    pub fn expand(&self, features: &[Expr]) -> Expr {
        self.predict.call([&[lit(self.model.clone())], features].concat())
    }

    fn fields(&self, features: &[FieldRef]) -> Vec<FieldRef> {
        [&[Arc::new(Field::new(LANGUAGE, self.model.data_type(), false))], features].concat()
    }
}

impl ScalarUDFImpl for NamedModel {
    fn name(&self) -> &str {
        &self.names[0]
    }

    /// With the name itself, so that `DROP FUNCTION` removes both spellings whichever it is given.
    fn aliases(&self) -> &[String] {
        &self.names
    }

    fn signature(&self) -> &Signature {
        self.predict.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} depends on its model; use return_field_from_args", self.name())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let arg_fields = &self.fields(arguments.arg_fields);
        let scalar_arguments = &[&[Some(&self.model)], arguments.scalar_arguments].concat();
        self.predict.return_field_from_args(ReturnFieldArgs { arg_fields, scalar_arguments })
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        call.args.insert(0, self.model.clone().into());
        call.arg_fields = self.fields(&call.arg_fields);
        self.predict.invoke_with_args(call)
    }
}
