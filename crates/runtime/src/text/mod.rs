//! Tokenizers, and the splitting of long texts.

mod chunks;
mod long_text;
mod template;
mod tokenizer;

pub use chunks::Chunker;
pub(crate) use template::Template;
pub use tokenizer::Tokenizer;
pub(crate) use tokenizer::{Lexicon, Sequence, contained};
