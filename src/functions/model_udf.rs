//! What the scalar functions of a model have in common: finding the model, and running it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion_predict_runtime::{Device, Model, Outline};

use super::{Constants, Reading, as_called, chunk_text, with_outline};
use crate::boundary::{self, Argument};
use crate::error::{InFunction, Problem, refuse};
use crate::plans::rows_per_batch;
use crate::{Engine, PredictOptions};

/// Starts the name of a result field that says which version was planned. DataFusion shows that name nowhere, and
/// gives it back with each batch.
const VERSION: &str = "version ";
/// A bare call asks about its model many times while it is planned, and for each batch. So one look at a remote model
/// serves it for this long.
const LOOK_LASTS: Duration = Duration::from_secs(1);

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct ModelUdf {
    reading: Reading,
    /// With the index of an element, so that two of them have different names in a plan.
    name: String,
    source: Source,
    signature: Signature,
}

/// Where a call gets its model.
enum Source {
    /// The binding rule will choose the version.
    Unbound(Engine),
    /// There may be no rule, so the version is chosen with the call's result field, whose name it is.
    Bare(Engine),
    Bound(Binding),
}

/// A call whose version is chosen.
#[derive(Clone)]
struct Binding {
    model: Arc<Model>,
    device: Option<Device>,
    constants: Constants,
    /// Whether a row that cannot be scored gets NULL, and not an error.
    is_lenient: bool,
}

impl ModelUdf {
    pub fn unbound(reading: Reading, engine: Engine) -> Arc<ScalarUDF> {
        // Volatile, or `PREPARE` would fold a call on constants with whichever version was loaded then.
        Self::build(reading, Source::Unbound(engine), Volatility::Volatile)
    }

    pub fn bare(reading: Reading, engine: Engine) -> Arc<ScalarUDF> {
        Self::build(reading, Source::Bare(engine), Volatility::Stable)
    }

    /// The same function on one version of a model.
    pub fn bind(&self, model: Arc<Model>, device: Option<Device>, constants: Constants) -> Arc<ScalarUDF> {
        let binding = Binding { model, device, constants, is_lenient: false };
        Self::build(self.reading, Source::Bound(binding), Volatility::Immutable)
    }

    /// A call that was bound in another process.
    #[cfg(feature = "proto")]
    pub fn bound(
        reading: Reading,
        model: Arc<Model>,
        device: Option<Device>,
        is_lenient: bool,
    ) -> Arc<ScalarUDF> {
        let binding = Binding { model, device, constants: Constants::default(), is_lenient };
        Self::build(reading, Source::Bound(binding), Volatility::Immutable)
    }

    /// A bound call with another reading or another model.
    pub fn rebind(&self, reading: Reading, model: Arc<Model>) -> Arc<ScalarUDF> {
        let is_same = self.model().is_some_and(|own| Arc::ptr_eq(own, &model));
        let constants =
            self.binding().filter(|_| is_same).map(|own| own.constants.clone()).unwrap_or_default();
        let binding = Binding { model, device: self.device(), constants, is_lenient: self.is_lenient() };
        Self::build(reading, Source::Bound(binding), Volatility::Immutable)
    }

    /// If it is bound, the same call, except that it gives NULL for a row that it cannot score.
    pub fn lenient(&self) -> Option<Arc<ScalarUDF>> {
        let binding = Binding { is_lenient: true, ..self.binding()?.clone() };
        Some(Self::build(self.reading, Source::Bound(binding), Volatility::Immutable))
    }

    fn build(reading: Reading, source: Source, volatility: Volatility) -> Arc<ScalarUDF> {
        Arc::new(ScalarUDF::new_from_impl(Self {
            reading,
            name: reading.to_string(),
            source,
            signature: Signature::user_defined(volatility),
        }))
    }

    /// The model, once the call is bound.
    pub fn model(&self) -> Option<&Arc<Model>> {
        self.binding().map(|binding| &binding.model)
    }

    /// The engine, until the call is bound.
    pub fn engine(&self) -> Option<&Engine> {
        match &self.source {
            Source::Bare(engine) | Source::Unbound(engine) => Some(engine),
            Source::Bound(_) => None,
        }
    }

    pub fn is_lenient(&self) -> bool {
        self.binding().is_some_and(|binding| binding.is_lenient)
    }

    fn binding(&self) -> Option<&Binding> {
        match &self.source {
            Source::Bound(binding) => Some(binding),
            _ => None,
        }
    }

    /// The call's own `#device=`, once it is bound.
    pub fn device(&self) -> Option<Device> {
        self.binding()?.device
    }

    pub fn reading(&self) -> Reading {
        self.reading
    }

    /// The type of the result, and the version of the model if that was needed to tell.
    fn result_type(&self, arguments: &ReturnFieldArgs) -> Result<(DataType, Option<Arc<str>>), Problem> {
        let Some((path, features)) = arguments.arg_fields.split_first() else {
            refuse!("it takes a model first: {}", self.reading.documentation().syntax_example);
        };
        let checked = |name: &str, signature: &datafusion_predict_runtime::Signature| {
            let result_type = self.reading.result_type(name, signature)?;
            self.reading.check_arguments(name, signature, features).map(|()| result_type)
        };
        let literal = arguments.scalar_arguments.first().copied().flatten();
        match &self.source {
            Source::Bound(Binding { model, .. }) => Ok((checked(model.name(), model.signature())?, None)),
            _ if literal.is_none() && path.name().starts_with('$') => match self.reading {
                Reading::Value => Ok((DataType::Float64, None)),
                _ => refuse!("the model cannot be a placeholder, because the result's type depends on it"),
            },
            Source::Unbound(engine) => {
                let spec = self.reading.model_argument(literal)?;
                // A location that this engine cannot place may yet be a context's. Binding reports it if not.
                if !spec.is_remote() || matches!(engine.cache().is_remote(&spec), Ok(false)) {
                    let Outline { version, signature } = engine.cache().outline(&spec, Duration::ZERO)?;
                    let signature = self.reading.signature(&spec, &signature, features.len())?;
                    return Ok((checked(spec.name(), signature)?, Some(version)));
                }
                // The rest is checked on the version that is bound.
                let of = |outline: &Outline| {
                    self.reading.result_type(
                        spec.name(),
                        self.reading.signature(&spec, &outline.signature, features.len())?,
                    )
                };
                match self.reading {
                    Reading::Value => Ok((DataType::Float64, None)),
                    _ => Ok((with_outline(engine, &spec, of)?, None)),
                }
            }
            Source::Bare(engine) => {
                let spec = self.reading.model_argument(literal)?;
                let Outline { version, signature } = engine.cache().outline(&spec, LOOK_LASTS)?;
                let signature = self.reading.signature(&spec, &signature, features.len())?;
                // The binding rule does this for the others, before a rewrite can rename a column.
                let names: Vec<&str> = features.iter().map(|feature| feature.name().as_str()).collect();
                boundary::check_order(spec.name(), signature, &names)?;
                let listed = Vec::from_iter(names.into_iter().flat_map(listed_columns));
                boundary::check_order(spec.name(), signature, &listed)?;
                Ok((checked(spec.name(), signature)?, Some(version)))
            }
        }
    }

    /// The model of a call that no rule has bound.
    fn planned_model(&self, engine: &Engine, call: &ScalarFunctionArgs) -> Result<Arc<Model>, Problem> {
        let literal = match call.args.first() {
            Some(ColumnarValue::Scalar(literal)) => Some(literal),
            _ => None,
        };
        let mut spec = self.reading.model_argument(literal)?;
        let options = PredictOptions::of(&call.config_options);
        let wants_gpu =
            matches!(spec.device.unwrap_or(options.device), Device::Cuda(_)) && self.reading.runs_model();
        if wants_gpu && !options.gpu_fallback {
            refuse!(Device, "the bare functions run only on the CPU, and predict.gpu_fallback is false");
        }
        let cache = engine.in_bare_function().cache().clone();
        let model = if spec.version.is_some() {
            cache.current(&spec)?
        } else {
            // A host may keep a planned call for ever, and nothing shows where one of its queries ends.
            let now = cache.outline(&spec, LOOK_LASTS)?.version;
            if call.return_field.name().strip_prefix(VERSION).is_some_and(|planned| planned != &*now) {
                refuse!(Changed, "{} has changed since this call was planned; plan it again", spec.location);
            }
            spec.version = Some(now.to_string());
            cache.kept(&spec)?
        };
        let model = as_called(self.reading, &spec, call.args.len() - 1, &model, &options)?;
        if self.reading.result_type(model.name(), model.signature())? != *call.return_type() {
            refuse!(
                Changed,
                "{} has changed shape since this statement was planned; plan it again",
                model.name()
            );
        }
        Ok(model)
    }

    fn evaluate(&self, call: &ScalarFunctionArgs) -> Result<ColumnarValue, Problem> {
        let model = match &self.source {
            Source::Bound(Binding { model, .. }) => Arc::clone(model),
            Source::Unbound(engine) | Source::Bare(engine) => self.planned_model(engine, call)?,
        };
        let features = Argument::all(call, 1);
        let constant = features.iter().all(Argument::is_constant);
        let rows = if constant { 1 } else { call.number_rows };
        let finish = |result: ArrayRef| {
            Ok(if constant { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
        };
        if self.reading == Reading::Chunks {
            return finish(chunk_text::split(&model, &features, rows)?);
        }
        if !constant
            && matches!(self.device(), Some(Device::Cuda(_)))
            && !PredictOptions::of(&call.config_options).gpu_fallback
        {
            refuse!(
                Device,
                "a call in a CASE branch, a join condition, a window or a query with a lambda cannot run on the GPU, \
                 and predict.gpu_fallback is false; compute it in a subquery"
            );
        }
        let step = rows_per_batch(model.whole().output_bytes());
        let read_slice = |start: usize| {
            let rows = step.min(rows - start);
            let features: Vec<Argument> = features.iter().map(|whole| whole.slice(start, rows)).collect();
            let score = || boundary::score_distinct(&model, features, rows, self.is_lenient());
            let outputs = match (&self.source, &call.args[..]) {
                (Source::Bound(binding), [_, ColumnarValue::Scalar(text)]) => {
                    binding.constants.of(text, score)?
                }
                _ => score()?,
            };
            self.reading.read(model.signature(), &outputs)
        };
        let slices = (0..rows.max(1)).step_by(step).map(read_slice).collect::<Result<Vec<_>, Problem>>()?;
        finish(concat(&Vec::from_iter(slices.iter().map(AsRef::as_ref)))?)
    }
}

/// The columns in a list that is written out. A function sees only its name, such as `make_array(t.b,t.a)`.
fn listed_columns(name: &str) -> Vec<&str> {
    match name.strip_prefix("make_array(").and_then(|rest| rest.strip_suffix(')')) {
        Some(list) => list.split(',').filter_map(|column| column.trim().rsplit('.').next()).collect(),
        None => vec![name],
    }
}

impl ScalarUDFImpl for ModelUdf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// No casts: the boundary reads each type as it is, and a cast would hide the model's literal.
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} depends on its model; use return_field_from_args", self.name())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let (data_type, version) = self.result_type(&arguments).in_function(self.reading.name())?;
        let name = version.map_or_else(|| self.name.clone(), |version| format!("{VERSION}{version}"));
        Ok(Arc::new(Field::new(name, data_type, true)))
    }

    /// Changes nothing. A bare function looks at its model's files here, and checks the model against the settings.
    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        if let (Source::Bare(engine), Some(Expr::Literal(model, _))) = (&self.source, arguments.first()) {
            let options = PredictOptions::of(context.config_options());
            let check = |spec| {
                as_called(self.reading, &spec, arguments.len() - 1, &engine.cache().current(&spec)?, &options)
            };
            self.reading.model_argument(Some(model)).and_then(check).in_function(self.reading.name())?;
        }
        Ok(ExprSimplifyResult::Original(arguments))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.evaluate(&call).in_function(self.reading.name())
    }

    fn documentation(&self) -> Option<&Documentation> {
        Some(self.reading.documentation())
    }
}

/// The same in every process, so that a decoded call can be compared with the one that was encoded.
impl fmt::Debug for ModelUdf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = self.model().map(|model| (model.version(), model.specialized_to()));
        f.debug_tuple(&self.name).field(&version).field(&self.device()).field(&self.is_lenient()).finish()
    }
}

impl Source {
    fn identity(&self) -> (usize, Option<Device>, bool) {
        match self {
            Self::Unbound(engine) | Self::Bare(engine) => (engine.identity(), None, false),
            Self::Bound(own) => (Arc::as_ptr(&own.model).addr(), own.device, own.is_lenient),
        }
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other) && self.identity() == other.identity()
    }
}

impl Eq for Source {}

impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
