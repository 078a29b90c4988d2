//! From a text, or a pair of texts, to the ids that the model reads: the prompt, as much of the text as fits, and the special tokens.
//!
//! The `tokenizers` crate starts its thread pool for batches and for padding, so it is asked for neither.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tokenizers::{Encoding, ModelWrapper, PostProcessorWrapper};

use super::Template;
use super::long_text::Shortener;
use crate::base::limits::MAX_TOKENIZED_BYTES;
use crate::base::{Result, bail, error};

/// About what a token of the vocabulary takes in memory: in two maps, or with Unigram also in a trie of maps.
const ENTRY_BYTES: usize = 128;
const UNIGRAM_ENTRY_BYTES: usize = 1024;

/// Turns a text, or a pair of texts, into token ids. It equals only itself.
#[derive(Clone)]
pub struct Tokenizer {
    lexicon: Arc<Lexicon>,
    template: Template,
    /// It goes before the first text.
    prompt: String,
    /// A token that is dropped wherever it ends the sequence.
    trailing_padding: Option<u32>,
}

/// The vocabulary and the rules that a model's tokenizers share, whatever their task and their prompt.
pub(crate) struct Lexicon {
    /// With no post-processor, truncation or padding.
    inner: tokenizers::Tokenizer,
    special_ids: Vec<u32>,
    /// The most tokens of a sequence, the special ones included.
    longest: usize,
    /// Whether a text that is too long loses its start, rather than its end.
    keeps_end: bool,
    /// Absent if a text's first tokens may depend on all of it.
    shortener: Option<Shortener>,
}

/// The tokens that a model reads for one row.
#[derive(Default)]
pub(crate) struct Sequence {
    pub ids: Vec<u32>,
    /// How many of them have token type 0. The rest have type 1.
    pub first_type_tokens: usize,
    /// Whether some of a text was left out.
    pub is_truncated: bool,
}

/// Runs a call of the `tokenizers` crate, which panics on some files that it has agreed to read.
pub(crate) fn contained<T>(call: impl FnOnce() -> tokenizers::Result<T>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|cause| error!(Format, "the tokenizer cannot be used: {cause}")),
        Err(_) => {
            bail!(Format, "the tokenizer cannot be used: it is damaged; save or download the model again")
        }
    }
}

impl Lexicon {
    /// `is_local` says that `inner` normalises and splits each word by what is next to it alone.
    pub fn new(
        mut inner: tokenizers::Tokenizer,
        special_ids: Vec<u32>,
        longest: usize,
        keeps_end: bool,
        is_local: bool,
    ) -> Self {
        inner.with_post_processor(None::<PostProcessorWrapper>);
        // One more than fit, so that it shows whether a text was cut short.
        let shortener = (is_local && !keeps_end).then(|| Shortener::new(&inner, longest + 1));
        Self { inner, special_ids, longest, keeps_end, shortener }
    }
}

impl Tokenizer {
    pub(crate) fn new(lexicon: &Arc<Lexicon>, template: Template) -> Result<Self> {
        let (longest, special) = (lexicon.longest, template.special_tokens());
        if longest <= special {
            bail!(
                Format,
                "the maximum length of {longest} tokens leaves no room beside {special} special ones"
            );
        }
        Ok(Self { lexicon: Arc::clone(lexicon), template, prompt: String::new(), trailing_padding: None })
    }

    pub(crate) fn with_prompt(self, prompt: &str) -> Self {
        Self { prompt: prompt.to_owned(), ..self }
    }

    /// For a causal model that reads the last token which is not `padding`.
    pub(crate) fn without_trailing(self, padding: Option<u32>) -> Self {
        Self { trailing_padding: padding, ..self }
    }

    /// The number of texts in a row: 1, or 2 for a pair.
    pub fn texts(&self) -> usize {
        self.template.texts()
    }

    pub(crate) fn has_second_type(&self) -> bool {
        self.template.has_second_type()
    }

    pub(super) fn special_tokens(&self) -> usize {
        self.template.special_tokens()
    }

    pub(super) fn prompt(&self) -> &str {
        &self.prompt
    }

    /// The tokens of `prompt` and all of `text`. With `has_places`, each has its word and its bytes in the two joined.
    pub(super) fn encode_whole(&self, prompt: &str, text: &str, has_places: bool) -> Result<Encoding> {
        let (inner, joined) = (&self.lexicon.inner, [prompt, text].concat());
        contained(|| if has_places { inner.encode(joined, false) } else { inner.encode_fast(joined, false) })
    }

    /// As [`encode_whole`](Self::encode_whole), but it may stop once it has more tokens than the model reads.
    fn encode_start(&self, prompt: &str, text: &str) -> Result<Encoding> {
        let encode = |text: &str| self.encode_whole(prompt, text, true);
        let start = self.lexicon.shortener.as_ref().map(|shortener| shortener.encode_start(text, encode));
        start.transpose()?.flatten().map_or_else(|| self.encode_whole(prompt, text, false), Ok)
    }

    /// `texts` has as many as [`texts`](Self::texts) says.
    pub(crate) fn encode(&self, texts: &[&str]) -> Result<Sequence> {
        let Lexicon { longest, keeps_end, .. } = *self.lexicon;
        let room = longest - self.special_tokens();
        let encode = |(prompt, text): (&str, &&str)| self.encode_start(prompt, text);
        let encodings = [&*self.prompt, ""].into_iter().zip(texts).map(encode).collect::<Result<Vec<_>>>()?;
        let shares = match (&encodings[..], texts) {
            // Only their starts may be known, and the one that is longer in all gets the odd token.
            ([a, b], &[first, second]) if a.len().min(b.len()) > longest && room % 2 == 1 => {
                share(room, [self.count(&self.prompt, first)?, self.count("", second)?])
            }
            ([a, b], _) => share(room, [a.len(), b.len()]),
            _ => [room; 2],
        };
        let kept = encodings.iter().map(Encoding::get_ids).zip(shares).map(|(all, share)| {
            match all.len().min(share) {
                kept if keeps_end => &all[all.len() - kept..],
                kept => &all[..kept],
            }
        });
        let mut sequence = self.template.fill(&Vec::from_iter(kept));
        sequence.is_truncated = encodings.iter().map(Encoding::len).sum::<usize>() > room;
        while sequence.ids.len() > 1 && sequence.ids.last() == self.trailing_padding.as_ref() {
            sequence.ids.pop();
        }
        Ok(sequence)
    }

    /// The number of tokens in one text of a pair, when both are too long for the model.
    fn count(&self, prompt: &str, text: &str) -> Result<usize> {
        if text.len() > MAX_TOKENIZED_BYTES {
            bail!(
                Limit,
                "both texts of a pair are too long for the model, and one has {} bytes; the limit is then \
                 {MAX_TOKENIZED_BYTES}, so shorten it, as with left(text, 100000)",
                text.len()
            );
        }
        Ok(self.encode_whole(prompt, text, false)?.len())
    }

    /// The most tokens that it gives for a row.
    pub fn longest(&self) -> usize {
        self.lexicon.longest
    }

    /// An upper estimate of the tokens of a row, whose texts have at most one for each byte.
    pub fn most_tokens(&self, text_bytes: usize) -> usize {
        (self.special_tokens() + self.prompt.len()).saturating_add(text_bytes).min(self.longest())
    }

    /// The leading tokens that sentence-transformers takes to be the prompt's: those of the prompt alone, less the
    /// last if it is a special one.
    pub(crate) fn prompt_tokens(&self) -> Result<usize> {
        if self.prompt.is_empty() {
            return Ok(0);
        }
        let ids = self.encode(&[""])?.ids;
        Ok(ids.len() - usize::from(ids.last().is_some_and(|last| self.lexicon.special_ids.contains(last))))
    }

    /// An estimate of the memory that it holds.
    pub fn bytes(&self) -> usize {
        let inner = &self.lexicon.inner;
        let is_unigram = matches!(inner.get_model(), ModelWrapper::Unigram(_));
        inner.get_vocab_size(false) * if is_unigram { UNIGRAM_ENTRY_BYTES } else { ENTRY_BYTES }
    }
}

/// Divides `room` tokens between the two texts of a pair, as transformers' strategy `longest_first` does. The shorter
/// text gets up to half, and the longer gets the rest. Of equal texts, the second counts as longer.
fn share(room: usize, [first, second]: [usize; 2]) -> [usize; 2] {
    let shorter = first.min(second).min(room / 2);
    if first > second { [room - shorter, shorter] } else { [shorter, room - shorter] }
}

impl PartialEq for Tokenizer {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.prompt.is_empty() {
            write!(f, "prompt({:?}), ", self.prompt)?;
        }
        write!(f, "tokenize({}up to {})", if self.texts() > 1 { "a pair, " } else { "" }, self.longest())
    }
}
