//! Reads what `config.json` says of the layers of ModernBERT or Qwen3, beyond their sizes.

use super::settings::Settings;
use crate::base::limits::{MAX_HEAD_WIDTH, MAX_TEXT_TOKENS};
use crate::base::{Result, bail};
use crate::ir::Span;

/// transformers' names for a layer that sees the whole text, and for one that sees a window of it.
const FULL: &str = "full_attention";
const SLIDING: &str = "sliding_attention";

pub(super) struct RotarySettings {
    pub head_width: usize,
    pub key_heads: usize,
    pub has_attention_bias: bool,
    pub has_feed_forward_bias: bool,
    pub has_norm_bias: bool,
    /// For each layer, the keys that a query sees, and the base of the rotation's frequencies.
    pub layers: Vec<(Span, f64)>,
}

impl RotarySettings {
    pub fn of_modern_bert(config: &Settings, layers: usize, heads: usize, head_width: usize) -> Result<Self> {
        config.only("is_causal", false)?;
        let period = config.count("global_attn_every_n_layers")?.unwrap_or(3);
        let window = config.count("local_attention")?.unwrap_or(128);
        let reach = config.count("sliding_window")?.unwrap_or(window / 2).min(MAX_TEXT_TOKENS);
        let rope = config.section("rope_parameters")?;
        let full = (Span::ALL, base(&rope.section(FULL)?, config, "global_rope_theta", 160_000.0)?);
        let sliding = (
            Span { before: reach, after: reach },
            base(&rope.section(SLIDING)?, config, "local_rope_theta", 10_000.0)?,
        );
        rope.refuse_unread(&[])?;
        let is_sliding = sliding_layers(config, layers, |layer| !layer.is_multiple_of(period))?;
        Ok(Self {
            head_width,
            key_heads: heads,
            has_attention_bias: config.switch("attention_bias", false)?,
            has_feed_forward_bias: config.switch("mlp_bias", false)?,
            has_norm_bias: config.switch("norm_bias", false)?,
            layers: is_sliding
                .into_iter()
                .map(|is_sliding| if is_sliding { sliding } else { full })
                .collect(),
        })
    }

    pub fn of_qwen3(config: &Settings, layers: usize, heads: usize) -> Result<Self> {
        config.only("is_causal", true)?;
        let usual_key_heads = if config.has("num_key_value_heads") { heads } else { 32 };
        let key_heads = config.count("num_key_value_heads")?.unwrap_or(usual_key_heads);
        if !heads.is_multiple_of(key_heads) {
            bail!(
                Format,
                "the model's {heads} attention heads cannot be divided among its {key_heads} heads of keys"
            );
        }
        let base = base(&config.section("rope_parameters")?, config, "rope_theta", 10_000.0)?;
        let window = config.count("sliding_window")?.or((!config.has("sliding_window")).then_some(4096));
        let window = if config.switch("use_sliding_window", false)? { window } else { None };
        let first_sliding = config.number("max_window_layers")?.map_or(28, |layer| layer as usize);
        let layer = |is_sliding: bool| match window.filter(|_| is_sliding) {
            Some(window) => Ok((Span { before: (window - 1).min(MAX_TEXT_TOKENS), after: 0 }, base)),
            None if is_sliding => Err(config.lacks("sliding_window in use, which its layer_types call for")),
            None => Ok((Span { after: 0, ..Span::ALL }, base)),
        };
        let is_sliding = sliding_layers(config, layers, |layer| window.is_some() && layer >= first_sliding)?;
        Ok(Self {
            head_width: if config.has("head_dim") { config.size("head_dim", MAX_HEAD_WIDTH)? } else { 128 },
            key_heads,
            has_attention_bias: config.switch("attention_bias", false)?,
            has_feed_forward_bias: false,
            has_norm_bias: false,
            layers: is_sliding.into_iter().map(layer).collect::<Result<_>>()?,
        })
    }
}

/// For each layer, whether it sees only a window. `usual` decides unless `layer_types` does.
fn sliding_layers(config: &Settings, layers: usize, usual: impl Fn(usize) -> bool) -> Result<Vec<bool>> {
    match config.texts("layer_types")? {
        None => Ok((0..layers).map(usual).collect()),
        Some(kinds) if kinds.len() == layers && kinds.iter().all(|kind| [FULL, SLIDING].contains(kind)) => {
            Ok(kinds.into_iter().map(|kind| kind == SLIDING).collect())
        }
        Some(_) => Err(config
            .unsupported("layer_types", &format!("each of the {layers} layers must be {FULL} or {SLIDING}"))),
    }
}

/// The base of the frequencies: that in `rope`, or else the one under the earlier key `early` of `config`.
fn base(rope: &Settings, config: &Settings, early: &str, usual: f64) -> Result<f64> {
    if config.get("rope_scaling").is_some() {
        return Err(config.unsupported("rope_scaling", "only unscaled rotary positions are"));
    }
    rope.only("rope_type", "default")?;
    let base = rope.number("rope_theta")?.or(config.number(early)?).unwrap_or(usual);
    rope.refuse_unread(&[])?;
    if !(base as f32).is_normal() {
        bail!(
            Format,
            "config.json: the base of the rotary positions is {base:e}, but must be a positive f32"
        );
    }
    Ok(base)
}
