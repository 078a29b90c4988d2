//! The layers of ModernBERT and Qwen3, which have rotary positions and gated feed-forward layers, and normalise before
//! each part of a layer.

use super::architecture::{Architecture, Family};
use super::builder::Builder;
use super::rotary_settings::RotarySettings;
use super::weights::Weights;
use crate::base::Result;
use crate::ir::{Activation, Attention, BinaryOp, Embeddings, HeadNorm, Linear, Numbering, Op, Rotation};

/// Also returns the most tokens that the model was built for.
pub(super) fn embeddings(architecture: &Architecture, weights: &mut Weights) -> Result<(Embeddings, usize)> {
    let &Architecture { family, width, table_rows: [word_rows, longest, _], .. } = architecture;
    let (name, usual_length) = match family {
        Family::Qwen3 => ("embed_tokens.weight", 32768),
        _ => ("embeddings.tok_embeddings.weight", 8192),
    };
    let words = weights.table(name, word_rows, width)?;
    let embeddings =
        Embeddings { width, words, places: vec![0.0; width], types: 1, positions: Numbering::None };
    Ok((embeddings, longest.unwrap_or(usual_length)))
}

/// Takes the graph from the tokens' embeddings to their last hidden states.
pub(super) fn layers(
    builder: &mut Builder,
    architecture: &Architecture,
    settings: &RotarySettings,
) -> Result<()> {
    let &Architecture { family, width, inner_width, heads, activation, epsilon, .. } = architecture;
    let &RotarySettings {
        head_width,
        key_heads,
        has_attention_bias,
        has_feed_forward_bias,
        has_norm_bias,
        ..
    } = settings;
    let is_qwen = family == Family::Qwen3;
    let normalise = |builder: &mut Builder, name: &str| match is_qwen {
        true => builder.rms_norm(name, epsilon),
        false => builder.layer_norm(name, epsilon, has_norm_bias),
    };
    builder.weights.skip_layers("layers", architecture.layers);
    if !is_qwen {
        normalise(builder, "embeddings.norm")?;
    }
    for (layer, &(span, base)) in settings.layers.iter().enumerate() {
        let named = |part: &str| format!("layers.{layer}.{part}");
        let either = |qwen: &str, other: &str| named(if is_qwen { qwen } else { other });
        let (state, mut norm) = (builder.graph.output(), None);
        if is_qwen || layer > 0 {
            normalise(builder, &either("input_layernorm", "attn_norm"))?;
        }
        if is_qwen {
            let parts = [("q", heads), ("k", key_heads), ("v", key_heads)];
            let parts =
                parts.map(|(part, heads)| (named(&format!("self_attn.{part}_proj")), heads * head_width));
            builder.side_by_side(&parts, has_attention_bias)?;
            let mut read = |part| builder.weights.values(&named(part), &[head_width]);
            let scales = [read("self_attn.q_norm.weight")?, read("self_attn.k_norm.weight")?].concat();
            norm = Some(HeadNorm { epsilon, scales });
        } else {
            builder.linear(&named("attn.Wqkv"), 3 * width, has_attention_bias, Activation::Identity)?;
        }
        let frequencies = frequencies(base, head_width);
        builder.graph.then(Op::Rotate(Rotation { frequencies, heads, key_heads, norm }.into()))?;
        builder.graph.then(Op::Attention(Attention { heads, key_heads, span, bias: None }))?;
        builder.linear(
            &either("self_attn.o_proj", "attn.Wo"),
            width,
            has_attention_bias,
            Activation::Identity,
        )?;
        let state = builder.add(state)?;

        let normal = normalise(builder, &either("post_attention_layernorm", "mlp_norm"))?;
        let mut read = |part, outputs| builder.read(&named(part), [outputs, width], has_feed_forward_bias);
        let [gate, values] = match is_qwen {
            true => [read("mlp.gate_proj", inner_width)?, read("mlp.up_proj", inner_width)?],
            false => halves(read("mlp.Wi", 2 * inner_width)?),
        };
        let gate = builder.apply(Linear { activation, ..gate }, normal)?;
        let values = builder.apply(values, normal)?;
        builder.graph.push(Op::Binary(BinaryOp::Mul), &[values, gate])?;
        builder.linear(
            &either("mlp.down_proj", "mlp.Wo"),
            width,
            has_feed_forward_bias,
            Activation::Identity,
        )?;
        builder.add(state)?;
    }
    normalise(builder, if is_qwen { "norm" } else { "final_norm" }).map(drop)
}

/// `1 / base ^ (2i / head_width)`, rounded to f32 after each step as transformers does.
fn frequencies(base: f64, head_width: usize) -> Vec<f32> {
    let exponents = (0..head_width).step_by(2).map(|twice| twice as f32 / head_width as f32);
    exponents.map(|exponent| (f64::from(base as f32).powf(exponent.into()) as f32).recip()).collect()
}

/// The layers that give the first half of the outputs, and the second.
fn halves(mut layer: Linear) -> [Linear; 2] {
    let (weights, bias) = (layer.weights.len() / 2, layer.bias.len() / 2);
    let second =
        Linear { weights: layer.weights.split_off(weights), bias: layer.bias.split_off(bias), ..layer };
    [layer, second]
}
