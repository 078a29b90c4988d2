//! The largest model that is accepted. Each limit is checked before the memory it guards is allocated.

/// The size of a model file.
pub const MAX_FILE_BYTES: u64 = 4 << 30;
/// The number of models that a location with a `{column}` matches.
pub const MAX_CHOSEN_MODELS: usize = 1 << 16;
/// The size of a safetensors header, or of MLflow's description of a model.
pub const MAX_HEADER_BYTES: u64 = 16 << 20;
/// The size of the description of a skops file's objects, once it is unpacked.
pub const MAX_SKOPS_SCHEMA_BYTES: u64 = 256 << 20;
/// The number of weights in a model.
pub const MAX_PARAMETERS: usize = 1 << 29;
/// The same for a text model, whose weights are held only once.
pub const MAX_TEXT_PARAMETERS: usize = 1 << 30;
/// The number of linear and normalisation layers.
pub const MAX_LAYERS: usize = 1024;
/// The number of values that a layer reads or writes for one row.
pub const MAX_WIDTH: usize = 1 << 20;
/// The number of outputs. It is lower than [`MAX_WIDTH`] because a whole batch of outputs is held at once.
pub const MAX_OUTPUTS: usize = 1 << 16;
/// The number of columns that a forest reads.
pub const MAX_TREE_FEATURES: usize = 1 << 20;
/// The number of features of an XGBoost or LightGBM model, each of which is a named input.
pub const MAX_BOOSTER_FEATURES: usize = 1 << 18;
/// The depth to which the arrays and objects of a JSON or UBJSON model are nested.
pub const MAX_NESTING: usize = 64;
/// The number of splits, leaf values and members of category sets, over all the trees of a model.
pub const MAX_TREE_VALUES: usize = 1 << 27;
/// The number of tokens that an encoder reads of one text.
pub const MAX_TEXT_TOKENS: usize = 1 << 15;
/// The number of an encoder's attention heads.
pub const MAX_HEADS: usize = 1 << 10;
/// The number of values in one attention head's query.
pub const MAX_HEAD_WIDTH: usize = 256;
/// The working memory that an encoder needs for its longest text.
pub const MAX_ENCODER_ARENA_BYTES: usize = 2 << 30;
/// How far into one text the tokenizer looks for the tokens that fit the model.
pub const MAX_TOKENIZED_BYTES: usize = 1 << 20;
/// The depth of a tree whose contributions are computed.
pub const MAX_EXPLAINED_DEPTH: usize = 512;
/// The numbers that are prepared to explain a forest: 12 for each split and each two features on a tree's longest path.
pub const MAX_EXPLAINED_FACTORS: usize = 1 << 29;
