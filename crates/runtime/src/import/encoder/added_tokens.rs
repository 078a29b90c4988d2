//! The tokens that are found in a text before it is split into words: the special ones, and any that were added.
//!
//! Four files can name them. This module gives each file the precedence that transformers does.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;
use tokenizers::AddedToken;

use super::folder::{Folder, join};
use super::settings::Settings;
use super::tokenizer_settings::Class;
use crate::base::{Result, bail, error};
use crate::text::contained;

/// The roles of special tokens. A token that the vocabulary lacks gets the next free id, in this order.
const ROLES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
const EXTRA: &str = "extra_special_tokens";
/// The earlier name of [`EXTRA`].
const ADDITIONAL: &str = "additional_special_tokens";

/// An added token as a file describes it.
#[derive(Clone)]
struct Token {
    /// Its `normalized` is not used.
    added: AddedToken,
    /// If absent, a token is normalised unless it is special.
    normalized: Option<bool>,
    /// Whether the file gave only its text.
    is_bare: bool,
}

#[derive(Default)]
pub(super) struct AddedTokens {
    /// The tokens that a file gives an id.
    numbered: BTreeMap<u64, Token>,
    /// Whether `tokenizer_config.json` numbers the tokens, so that the other files are not consulted.
    is_complete: bool,
    /// By role. `None` stands for a null, which turns off the class's default.
    roles: BTreeMap<&'static str, Option<Token>>,
    /// By the name of a role that the model has made up, such as `query_token`.
    own_roles: BTreeMap<String, Token>,
    /// Special tokens without a role.
    extra: Option<Vec<Token>>,
}

impl Token {
    fn bare(content: &str) -> Self {
        Self { added: AddedToken::from(content, true), normalized: None, is_bare: true }
    }

    /// Reads a text or an object, which is the field `key` of `file` or an item of that field.
    fn read(file: &Settings, key: &str, value: &Value) -> Result<Self> {
        if let Some(content) = value.as_str() {
            return Ok(Self::bare(content));
        }
        let entry = file.nested(key, value.clone())?;
        let content = entry.text("content")?.ok_or_else(|| entry.lacks("content"))?;
        let added = AddedToken::from(content, entry.switch("special", false)?)
            .single_word(entry.switch("single_word", false)?)
            .lstrip(entry.switch("lstrip", false)?)
            .rstrip(entry.switch("rstrip", false)?);
        let normalized = entry.flag("normalized")?;
        entry.refuse_unread(&["id"])?;
        Ok(Self { added, normalized, is_bare: false })
    }

    fn read_list(file: &Settings, key: &str) -> Result<Vec<Self>> {
        file.list(key)?.unwrap_or_default().iter().map(|value| Self::read(file, key, value)).collect()
    }

    fn content(&self) -> &str {
        &self.added.content
    }

    fn special(mut self) -> Self {
        self.added.special = true;
        self
    }

    fn into_added(self) -> AddedToken {
        let normalized = self.normalized.unwrap_or(!self.added.special);
        self.added.normalized(normalized)
    }
}

impl AddedTokens {
    /// Reads all but `tokenizer.json`. `config` is `tokenizer_config.json`.
    pub fn read(folder: &mut Folder, path: &str, config: &Settings, class: Class) -> Result<Self> {
        let mut tokens = Self { is_complete: config.has("added_tokens_decoder"), ..Self::default() };
        let has_list = config.get(EXTRA).and_then(Value::as_array).is_some_and(|list| !list.is_empty());
        let is_early = !has_list && config.has(ADDITIONAL);
        if is_early && config.get(EXTRA).is_some_and(Value::is_object) {
            tokens.read_own_roles(&config.section(EXTRA)?)?;
        }
        config.mark_read(ADDITIONAL);
        tokens.read_special(config, if is_early { ADDITIONAL } else { EXTRA })?;
        config.mark_read("model_specific_special_tokens");
        if tokens.own_roles.is_empty() {
            tokens.read_own_roles(&config.section("model_specific_special_tokens")?)?;
        }

        if tokens.is_complete {
            let numbered = config.section("added_tokens_decoder")?;
            for (id, value) in numbered.entries() {
                let number = id.parse().map_err(|_| numbered.unsupported(id, "its name must be an id"))?;
                tokens.numbered.insert(number, Token::read(&numbered, id, value)?);
            }
        } else {
            tokens.read_early_files(folder, path)?;
        }
        tokens.fill_defaults(class);
        Ok(tokens)
    }

    /// Reads the special tokens that `file` names, with those that have no role under the key `extra`.
    fn read_special(&mut self, file: &Settings, extra: &str) -> Result<()> {
        for role in ROLES.into_iter().filter(|role| file.has(role)) {
            self.roles.insert(role, file.get(role).map(|value| Token::read(file, role, value)).transpose()?);
        }
        for (key, value) in file.entries() {
            if key.ends_with("_token") && !ROLES.contains(&key.as_str()) && !value.is_boolean() {
                file.mark_read(key);
                self.own_roles.insert(key.clone(), Token::read(file, key, value)?);
            }
        }
        if file.get(extra).is_some_and(Value::is_object) {
            self.read_own_roles(&file.section(extra)?)?;
        } else if file.has(extra) {
            self.extra.get_or_insert_default().extend(Token::read_list(file, extra)?);
        }
        Ok(())
    }

    fn read_own_roles(&mut self, section: &Settings) -> Result<()> {
        for (role, value) in section.entries() {
            if ROLES.contains(&role.as_str()) {
                return Err(section.unsupported(role, "give it at the top level of the file"));
            }
            self.own_roles.insert(role.clone(), Token::read(section, role, value)?);
        }
        Ok(())
    }

    /// Reads `special_tokens_map.json` and `added_tokens.json`, which came before `added_tokens_decoder`.
    fn read_early_files(&mut self, folder: &mut Folder, path: &str) -> Result<()> {
        let map = folder.settings_or_none(&join(path, "special_tokens_map.json"))?;
        let configured = self.extra.as_ref().map_or(0, Vec::len);
        self.read_special(&map, EXTRA)?;
        for token in self.extra.iter_mut().flatten().skip(configured) {
            token.added.special = true;
        }
        let additional = Token::read_list(&map, ADDITIONAL)?;
        map.refuse_unread(&[])?;

        // At this point transformers does not yet know a token that `tokenizer_config.json` gives as an object.
        let roles = self.roles.iter().filter_map(|(role, token)| Some((map.has(role), token.as_ref()?)));
        let extra = self.extra.iter().flatten().enumerate().map(|(at, token)| (at >= configured, token));
        let known = roles.chain(extra).filter(|(is_mapped, token)| *is_mapped || token.is_bare);
        let special: BTreeSet<&str> = known.map(|(_, token)| token.content()).collect();
        let listed = folder.settings_or_none(&join(path, "added_tokens.json"))?;
        for (content, id) in listed.entries() {
            let id = id.as_u64().ok_or_else(|| listed.unsupported(content, "give the token's id"))?;
            let added = AddedToken::from(content, special.contains(content.as_str()));
            self.numbered.insert(id, Token { normalized: Some(added.normalized), added, is_bare: false });
        }
        if self.extra.is_none() && map.get(ADDITIONAL).is_some() {
            self.extra = Some(additional.into_iter().map(Token::special).collect());
        }
        Ok(())
    }

    fn fill_defaults(&mut self, class: Class) {
        let defaults = match class {
            Class::AsSaved => return,
            Class::Bert => ["", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"],
            Class::Qwen2 => ["", "<|endoftext|>", "<|endoftext|>", "", "<|endoftext|>", "", ""],
            Class::MpNet => ["<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"],
            _ => ["<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"],
        };
        for (role, content) in ROLES.into_iter().zip(defaults).filter(|(_, content)| !content.is_empty()) {
            self.roles.entry(role).or_insert_with(|| Some(Token::bare(content)));
        }
        if let (Class::MpNet | Class::Camembert, Some(Some(mask))) = (class, self.roles.get_mut("mask_token"))
        {
            mask.added.lstrip |= mask.is_bare;
        }
        if class == Class::Camembert && self.extra.is_none() {
            self.extra = Some(["<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"].map(Token::bare).into());
        }
    }

    /// Takes in the added tokens of `tokenizer.json`, and the token that it pads with.
    pub fn include_saved(&mut self, saved: &[Value], padding: Option<&str>) -> Result<()> {
        let file = Settings::new("tokenizer.json", Value::Null)?;
        for value in saved.iter().filter(|_| !self.is_complete) {
            let id = value["id"].as_u64().ok_or_else(|| file.lacks("id for one of its added_tokens"))?;
            self.numbered.insert(id, Token::read(&file, "added_tokens", value)?);
        }
        self.roles.entry("pad_token").or_insert(padding.map(Token::bare));
        Ok(())
    }

    /// The text of the token for `role`, which the tokenizer cannot do without.
    pub fn required(&self, role: &str) -> Result<&str> {
        let token = self.roles.get(role).and_then(Option::as_ref).map(Token::content);
        token.filter(|content| !content.is_empty()).ok_or_else(|| {
            error!(Format, "the tokenizer's {role} is null or empty; name one in tokenizer_config.json")
        })
    }

    /// Adds the tokens to `tokenizer`, and returns the ids of those that transformers counts as special.
    pub fn add_to(&self, tokenizer: &mut tokenizers::Tokenizer) -> Result<Vec<u32>> {
        let existing: BTreeMap<String, AddedToken> = tokenizer
            .get_added_tokens_decoder()
            .into_values()
            .map(|token| (token.content.clone(), token))
            .collect();
        let numbered: BTreeSet<&str> = self.numbered.values().map(Token::content).collect();
        let is_new =
            |token: &&Token| !existing.contains_key(token.content()) && !numbered.contains(token.content());
        for (role, token) in &self.own_roles {
            // Its id would depend on the order of the file's fields.
            if is_new(&token) && tokenizer.token_to_id(token.content()).is_none() {
                bail!(
                    Format,
                    "the tokenizer's {role} is not in its vocabulary; \
                     SentenceTransformer(name).save(folder) gives it an id"
                );
            }
        }
        let with_role = ROLES.iter().filter_map(|role| self.roles.get(role)?.as_ref());
        let with_role = with_role.chain(self.own_roles.values());
        let special = with_role.clone().chain(self.extra.iter().flatten());
        let has_role: BTreeSet<&str> = with_role.map(Token::content).collect();

        let is_changed =
            |token: &&Token| existing.get(token.content()) != Some(&Token::clone(token).into_added());
        // Of a token that has several roles, the last description holds that is no repeat of an earlier one.
        let mut seen = HashSet::new();
        let is_first = |token: &&Token| seen.insert((token.is_bare, Token::clone(token).into_added()));
        let new = special.clone().filter(is_new).filter(is_first);
        let added = self.numbered.values().filter(is_changed).chain(new).cloned();
        let added =
            added.map(|token| if has_role.contains(token.content()) { token.special() } else { token });
        contained(|| tokenizer.add_tokens(added.map(Token::into_added)))?;
        Ok(special.filter_map(|token| tokenizer.token_to_id(token.content())).collect())
    }
}
