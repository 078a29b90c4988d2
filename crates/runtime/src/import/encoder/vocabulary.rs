//! Finds a model's vocabulary: in `tokenizer.json`, or else in the `vocab.txt` of an early WordPiece model.
//!
//! A tokenizer class takes only the tokens and the merges from there. The class decides the model's other settings.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokenizers::ModelWrapper;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::models::unigram::Unigram;
use tokenizers::models::wordpiece::WordPiece;

use super::folder::{Folder, join};
use super::recipe::Recipe;
use super::tokenizer_settings::{Class, TokenizerSettings};
use crate::base::{Result, bail, error};
use crate::text::contained;

const WHOLE: &str = "tokenizer.json";
/// Where XLM-RoBERTa has its unknown token, whatever the files say.
const XLM_ROBERTA_UNKNOWN_ID: usize = 3;

/// The file that holds the vocabulary.
pub(super) struct Source {
    name: String,
    pub text: String,
}

#[derive(Deserialize)]
struct Saved<V> {
    model: SavedModel<V>,
}

#[derive(Deserialize)]
struct SavedModel<V> {
    vocab: V,
    #[serde(default)]
    merges: Vec<Merge>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    /// The two tokens with a space between them.
    Joined(String),
    Pair(String, String),
}

/// Fetches the file that holds the vocabulary, and returns its name.
pub(super) fn find(folder: &mut Folder, recipe: &Recipe) -> Result<String> {
    let [whole, list] = [WHOLE, "vocab.txt"].map(|file| join(&recipe.path, file));
    if folder.get(&whole)?.is_some() {
        return Ok(whole);
    }
    if !matches!(recipe.tokenizer.class, Class::Bert | Class::MpNet) || folder.get(&list)?.is_none() {
        bail!(Format, "there is no {whole}; SentenceTransformer(name).save(folder) writes one");
    }
    Ok(list)
}

impl Source {
    pub fn take(folder: &mut Folder, recipe: &Recipe) -> Result<Self> {
        let name = find(folder, recipe)?;
        let text = String::from_utf8(folder.take(&name))
            .map_err(|_| error!(Format, "{name} is not UTF-8 text; save or download it again"))?;
        Ok(Self { name, text })
    }

    /// Reads some parts of `tokenizer.json`. Gives `None` for `vocab.txt`.
    pub fn parts<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.name.ends_with(WHOLE).then(|| self.parse()).transpose()
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.text)
            .map_err(|cause| error!(Format, "{} is not valid: {cause}; save or download it again", self.name))
    }

    /// The model that the tokenizer's class builds. `saved_type` is that of the model in `tokenizer.json`.
    pub fn model(&self, settings: &TokenizerSettings, saved_type: Option<&str>) -> Result<ModelWrapper> {
        let expect = |wanted: &str| match saved_type {
            Some(saved) if saved != wanted => bail!(
                Format,
                "{} holds a {saved} model, but the tokenizer's class is for {wanted}; \
                 put \"tokenizer_class\": \"PreTrainedTokenizerFast\" in tokenizer_config.json",
                self.name
            ),
            _ => Ok(()),
        };
        match settings.class {
            Class::Bert | Class::MpNet => {
                expect("WordPiece")?;
                self.word_piece(settings.tokens.required("unk_token")?)
            }
            Class::Roberta | Class::Qwen2 => expect("BPE").and_then(|()| self.byte_pairs()),
            _ => expect("Unigram").and_then(|()| self.unigram(settings)),
        }
    }

    fn word_piece(&self, unknown: &str) -> Result<ModelWrapper> {
        let vocabulary: Vocab = match self.parts::<Saved<Vocab>>()? {
            Some(saved) => saved.model.vocab,
            None => self.text.lines().map(|line| line.trim_end().to_owned()).zip(0..).collect(),
        };
        if !vocabulary.contains_key(unknown) {
            bail!(
                Format,
                "{} lacks the special token {unknown}, which is the tokenizer's unk_token",
                self.name
            );
        }
        contained(|| Ok(WordPiece::builder().vocab(vocabulary).unk_token(unknown.to_owned()).build()?.into()))
    }

    fn byte_pairs(&self) -> Result<ModelWrapper> {
        let SavedModel { vocab, merges } = self.parse::<Saved<Vocab>>()?.model;
        let pair = |merge| match merge {
            Merge::Pair(left, right) => Ok((left, right)),
            Merge::Joined(both) => match both.split_once(' ') {
                Some((left, right)) => Ok((left.to_owned(), right.to_owned())),
                None => bail!(Format, "{}: the merge '{both}' is not of two tokens", self.name),
            },
        };
        let merges = merges.into_iter().map(pair).collect::<Result<_>>()?;
        contained(|| Ok(BPE::builder().vocab_and_merges(vocab, merges).build()?.into()))
    }

    fn unigram(&self, settings: &TokenizerSettings) -> Result<ModelWrapper> {
        let scored = self.parse::<Saved<Vec<(String, f64)>>>()?.model.vocab;
        let unknown_id = if settings.class == Class::Camembert {
            let unknown = settings.tokens.required("unk_token")?;
            scored.iter().position(|(token, _)| token == unknown).unwrap_or(0)
        } else {
            XLM_ROBERTA_UNKNOWN_ID
        };
        contained(|| Ok(Unigram::from(scored, Some(unknown_id), false)?.into()))
    }
}
