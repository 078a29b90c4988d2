//! The wire format: a mark, the format's version, and one protobuf message.

use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion_proto::protobuf::{Field, PhysicalExprNode, PhysicalPlanNode, Schema};
use prost::{Message, Oneof};

/// No protobuf message starts with a zero byte, so another codec's is never taken for one of these.
const MARK: &[u8] = b"\0predict";
/// Raise it with any change to a message's meaning.
const VERSION: u8 = 4;

pub(super) fn write(message: &impl Message, buffer: &mut Vec<u8>) {
    buffer.extend(MARK.iter().chain(&[VERSION]).chain(&message.encode_to_vec()));
}

/// `None` if the bytes are another codec's.
pub(super) fn read<M: Message + Default>(bytes: &[u8]) -> Result<Option<M>> {
    match bytes.strip_prefix(MARK) {
        None => Ok(None),
        Some([VERSION, message @ ..]) => M::decode(message).map(Some).map_err(malformed),
        Some([other, ..]) => exec_err!(
            "the plan is in version {other} of datafusion-predict's format, but this process reads version {VERSION}; \
             run the same release everywhere"
        ),
        Some([]) => Err(malformed("it is cut short")),
    }
}

pub(super) fn malformed(cause: impl std::fmt::Display) -> datafusion::error::DataFusionError {
    exec_datafusion_err!("the plan has a malformed part of datafusion-predict's: {cause}")
}

pub(super) fn required<T>(field: Option<T>) -> Result<T> {
    field.ok_or_else(|| malformed("a field is missing"))
}

/// A scalar function, whose name the plan holds.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Function {
    /// Absent for a distance, and for a call that no rule has bound.
    #[prost(message, optional, tag = "1")]
    pub model: Option<Model>,
    #[prost(string, optional, tag = "2")]
    pub device: Option<String>,
    #[prost(bool, tag = "3")]
    pub is_lenient: bool,
    /// Why a process that passed the plan on could not load the model.
    #[prost(string, optional, tag = "4")]
    pub failure: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Model {
    /// The location and the options, as in SQL.
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(message, repeated, tag = "3")]
    pub usages: Vec<Usage>,
    /// What the usages left of it, to check that they do the same here.
    #[prost(string, optional, tag = "4")]
    pub specialized_to: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Usage {
    #[prost(message, repeated, tag = "1")]
    pub features: Vec<Feature>,
    /// Empty for all.
    #[prost(uint32, repeated, tag = "2")]
    pub outputs: Vec<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Feature {
    /// The bits of an f64, because protobuf drops the sign of a zero.
    #[prost(fixed64, tag = "1")]
    pub low: u64,
    #[prost(fixed64, tag = "2")]
    pub high: u64,
    #[prost(bool, tag = "3")]
    pub has_texts: bool,
    #[prost(string, repeated, tag = "4")]
    pub texts: Vec<String>,
    #[prost(bool, tag = "5")]
    pub missing: bool,
    #[prost(bool, tag = "6")]
    pub droppable: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Operator {
    #[prost(oneof = "Kind", tags = "1, 2, 3, 4, 5")]
    pub kind: Option<Kind>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(super) enum Kind {
    #[prost(message, tag = "1")]
    Predict(Predict),
    #[prost(message, tag = "2")]
    KnnJoin(Box<KnnJoin>),
    #[prost(message, tag = "3")]
    Run(Run),
    #[prost(message, tag = "4")]
    CsvScan(Box<CsvScan>),
    /// DataFusion's CSV scan of the same files.
    #[prost(message, tag = "5")]
    TextScan(Box<PhysicalPlanNode>),
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct CsvScan {
    /// DataFusion's scan of the same files, which has the other options.
    #[prost(message, optional, tag = "1")]
    pub stock: Option<PhysicalPlanNode>,
    #[prost(uint64, tag = "2")]
    pub skip_rows: u64,
    #[prost(bool, tag = "3")]
    pub keep_empty_rows: bool,
    #[prost(bool, tag = "4")]
    pub decimal_comma: bool,
    #[prost(string, optional, tag = "5")]
    pub null_regex: Option<String>,
    #[prost(uint32, optional, tag = "6")]
    pub terminator: Option<u32>,
    #[prost(string, tag = "7")]
    pub compression: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Run {
    /// From the bottom up, each above an empty input.
    #[prost(message, repeated, tag = "1")]
    pub steps: Vec<PhysicalPlanNode>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Predict {
    #[prost(message, optional, tag = "1")]
    pub model: Option<Model>,
    /// The name of a distance function, if there is no model.
    #[prost(string, tag = "2")]
    pub metric: String,
    #[prost(message, repeated, tag = "3")]
    pub arguments: Vec<PhysicalExprNode>,
    #[prost(message, repeated, tag = "4")]
    pub outputs: Vec<Output>,
    #[prost(string, tag = "5")]
    pub device: String,
    #[prost(uint64, tag = "6")]
    pub wanted_rows: u64,
    #[prost(bool, tag = "7")]
    pub is_lenient: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Output {
    /// As in `predict_value` or `predict[2]`.
    #[prost(string, tag = "1")]
    pub reading: String,
    #[prost(message, optional, tag = "2")]
    pub field: Option<Field>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct KnnJoin {
    #[prost(string, tag = "1")]
    pub metric: String,
    #[prost(message, repeated, tag = "2")]
    pub vectors: Vec<PhysicalExprNode>,
    #[prost(message, optional, tag = "3")]
    pub keys: Option<Keys>,
    #[prost(message, repeated, tag = "4")]
    pub conditions: Vec<PhysicalExprNode>,
    #[prost(message, repeated, tag = "5")]
    pub exclusions: Vec<Keys>,
    #[prost(bool, tag = "6")]
    pub descending: bool,
    /// One or none.
    #[prost(message, repeated, tag = "7")]
    pub bound: Vec<PhysicalExprNode>,
    #[prost(message, optional, tag = "8")]
    pub ranking: Option<Ranking>,
    #[prost(string, tag = "9")]
    pub join_type: String,
    #[prost(bool, tag = "10")]
    pub queries_are_right: bool,
    #[prost(bool, tag = "11")]
    pub is_symmetric: bool,
    #[prost(bool, optional, tag = "12")]
    pub split_is_right: Option<bool>,
    #[prost(uint32, repeated, tag = "13")]
    pub output: Vec<u32>,
    #[prost(message, optional, tag = "14")]
    pub schema: Option<Schema>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Keys {
    /// Two for each key.
    #[prost(message, repeated, tag = "1")]
    pub pairs: Vec<PhysicalExprNode>,
    #[prost(bool, tag = "2")]
    pub null_equals_null: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Ranking {
    #[prost(uint64, tag = "1")]
    pub k: u64,
    #[prost(bool, tag = "2")]
    pub with_ties: bool,
    #[prost(message, repeated, tag = "3")]
    pub groups: Vec<PhysicalExprNode>,
    /// The function of the distance, and then the keys that break its ties.
    #[prost(message, repeated, tag = "4")]
    pub order: Vec<SortKey>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct SortKey {
    #[prost(message, optional, tag = "1")]
    pub expr: Option<PhysicalExprNode>,
    #[prost(bool, tag = "2")]
    pub descending: bool,
    #[prost(bool, tag = "3")]
    pub nulls_first: bool,
}
