//! Finds a model's vocabulary: in `tokenizer.json`, or else in the `vocab.txt` of an early WordPiece model.

use serde_json::{Map, Value, json};
use tokenizers::AddedToken;

use super::folder::{Folder, join};
use super::recipe::Recipe;
use super::settings::Settings;
use super::tokenizer::Class;
use crate::Result;
use crate::error::{bail, error};

pub(super) enum Source {
    /// The name of a whole `tokenizer.json`.
    Whole(String),
    List {
        name: String,
        special: Settings,
        added: Settings,
    },
}

/// Fetches the files that hold the vocabulary.
pub(super) fn find(folder: &mut Folder, recipe: &Recipe) -> Result<Source> {
    let [whole, name, special, added] =
        ["tokenizer.json", "vocab.txt", "special_tokens_map.json", "added_tokens.json"]
            .map(|file| join(&recipe.path, file));
    let class = Class::of(recipe)?;
    if folder.get(&whole)?.is_some() {
        return Ok(Source::Whole(whole));
    }
    if !matches!(class, Class::Bert | Class::MpNet) || folder.get(&name)?.is_none() {
        bail!(Format, "there is no {whole}; SentenceTransformer(name).save(folder) writes one");
    }
    Ok(Source::List {
        name,
        special: folder.settings_or_none(&special)?,
        added: folder.settings_or_none(&added)?,
    })
}

impl Source {
    /// The text of the `tokenizer.json` that the files are, or amount to.
    pub fn take(self, folder: &mut Folder, recipe: &Recipe) -> Result<String> {
        let (Self::Whole(name) | Self::List { name, .. }) = &self;
        let text = String::from_utf8(folder.take(name))
            .map_err(|_| error!(Format, "{name} is not UTF-8 text; save or download it again"))?;
        let Self::List { name, special, added } = &self else { return Ok(text) };

        let ids: Map<String, Value> =
            text.lines().zip(0u32..).map(|(line, id)| (line.trim_end().to_owned(), id.into())).collect();
        let defaults = match Class::of(recipe)? {
            Class::MpNet => ["[UNK]", "<s>", "</s>", "<pad>", "<mask>"],
            _ => ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"],
        };
        let mut named = Vec::new();
        for (key, default) in
            ["unk_token", "cls_token", "sep_token", "pad_token", "mask_token"].into_iter().zip(defaults)
        {
            let given = special.get(key).or(recipe.tokenizer.get(key));
            named.push(
                given.and_then(|token| token.get("content").unwrap_or(token).as_str()).unwrap_or(default),
            );
        }
        let with_id = |token: &str| match ids.get(token) {
            Some(id) => Ok(json!([token, id])),
            None => bail!(Format, "{name} lacks the special token {token}"),
        };
        with_id(named[0])?;

        // Tokens that the list lacks get the next free ids, so they must be added in the order of theirs.
        let mut tokens: Vec<Value> = Vec::new();
        for (token, id) in added.entries() {
            tokens.push(added_token(token, id, named.contains(&token.as_str())));
        }
        for token in &named {
            tokens.extend(ids.get(*token).map(|id| added_token(token, id, true)));
        }
        tokens.sort_by_key(|token| token["id"].as_u64());
        let post_processor =
            json!({"type": "BertProcessing", "cls": with_id(named[1])?, "sep": with_id(named[2])?});
        let model = json!({
            "type": "WordPiece",
            "unk_token": named[0],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        });
        Ok(json!({"added_tokens": tokens, "post_processor": post_processor, "model": model}).to_string())
    }
}

/// The added tokens that `tokenizer_config.json` lists, in the order of their ids. They overrule the other files.
pub(super) fn configured_tokens(config: &Settings) -> Result<Vec<AddedToken>> {
    let (listed, mut tokens) = (config.section("added_tokens_decoder")?, Vec::new());
    for (id, _) in listed.entries() {
        let entry = listed.section(id)?;
        let content = entry.text("content")?.ok_or_else(|| entry.lacks("content for an added token"))?;
        let is_special = entry.flag("special")?.unwrap_or(false);
        let token = AddedToken::from(content, is_special)
            .normalized(entry.flag("normalized")?.unwrap_or(!is_special))
            .single_word(entry.flag("single_word")?.unwrap_or(false))
            .lstrip(entry.flag("lstrip")?.unwrap_or(false))
            .rstrip(entry.flag("rstrip")?.unwrap_or(false));
        tokens.push((id.parse::<u64>().ok(), token));
    }
    tokens.sort_by_key(|&(id, _)| id);
    Ok(tokens.into_iter().map(|(_, token)| token).collect())
}

fn added_token(content: &str, id: &Value, is_special: bool) -> Value {
    json!({
        "id": id,
        "content": content,
        "special": is_special,
        "normalized": !is_special,
        "single_word": false,
        "lstrip": false,
        "rstrip": false,
    })
}
