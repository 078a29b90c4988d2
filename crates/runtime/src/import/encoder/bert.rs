//! The layers of the BERT family, which has a table of positions and normalises after each residual sum.

use std::sync::Arc;

use super::architecture::{Architecture, BUCKETS, Family};
use super::builder::Builder;
use super::weights::Weights;
use crate::base::Result;
use crate::ir::{Activation, Attention, Embeddings, Numbering, Op, RelativeBias};

/// What a family calls the parts of a layer.
struct Names {
    layers: &'static str,
    /// The query, the key and the value.
    projections: [&'static str; 3],
    /// The linear layer after attention, and the normalisation.
    mixing: [&'static str; 2],
    /// The two linear layers of the feed-forward part, and the normalisation.
    feed_forward: [&'static str; 3],
}

const BERT: Names = Names {
    layers: "encoder.layer",
    projections: ["attention.self.query", "attention.self.key", "attention.self.value"],
    mixing: ["attention.output.dense", "attention.output.LayerNorm"],
    feed_forward: ["intermediate.dense", "output.dense", "output.LayerNorm"],
};
const MPNET: Names = Names {
    projections: ["attention.attn.q", "attention.attn.k", "attention.attn.v"],
    mixing: ["attention.attn.o", "attention.LayerNorm"],
    ..BERT
};
const DISTILBERT: Names = Names {
    layers: "transformer.layer",
    projections: ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    mixing: ["attention.out_lin", "sa_layer_norm"],
    feed_forward: ["ffn.lin1", "ffn.lin2", "output_layer_norm"],
};

/// Also returns the most tokens that have a position.
pub(super) fn embeddings(
    architecture: &Architecture,
    positions: Numbering,
    weights: &mut Weights,
) -> Result<(Embeddings, usize)> {
    let &Architecture { family, width, .. } = architecture;
    let [word_rows, position_rows, type_rows] = architecture.table_rows;
    let words = weights.table("embeddings.word_embeddings.weight", word_rows, width)?;
    let of_positions = weights.table("embeddings.position_embeddings.weight", position_rows, width)?;
    let of_types = match family {
        Family::Bert | Family::Roberta => {
            weights.table("embeddings.token_type_embeddings.weight", type_rows, width)?
        }
        _ => vec![0.0; width],
    };
    let mut places = Vec::new();
    for of_type in of_types.chunks(width).take(2) {
        places.extend(of_positions.iter().zip(of_type.iter().cycle()).map(|(a, b)| a + b));
    }
    let (types, longest) =
        (places.len() / of_positions.len(), (of_positions.len() / width).saturating_sub(positions.first()));
    Ok((Embeddings { width, words, places, types, positions }, longest))
}

/// Takes the graph from the tokens' embeddings to their last hidden states.
pub(super) fn layers(builder: &mut Builder, architecture: &Architecture, longest: usize) -> Result<()> {
    let &Architecture { family, width, inner_width, heads, activation, epsilon, .. } = architecture;
    let (names, bias) = match family {
        Family::DistilBert => (DISTILBERT, None),
        Family::MpNet => {
            (MPNET, Some(Arc::new(relative_bias(builder.weights, heads, longest.saturating_sub(1))?)))
        }
        _ => (BERT, None),
    };
    builder.weights.skip_layers(names.layers, architecture.layers);
    let mut state = builder.layer_norm("embeddings.LayerNorm", epsilon, true)?;
    for layer in 0..architecture.layers {
        let named = |part: &str| format!("{}.{layer}.{part}", names.layers);
        builder.side_by_side(&names.projections.map(|part| (named(part), width)), true)?;
        builder.graph.then(Op::Attention(Attention { bias: bias.clone(), ..Attention::new(heads) }))?;
        let [mix, norm] = names.mixing.map(named);
        builder.linear(&mix, width, true, Activation::Identity)?;
        builder.add(state)?;
        state = builder.layer_norm(&norm, epsilon, true)?;

        let [widen, narrow, norm] = names.feed_forward.map(named);
        builder.linear(&widen, inner_width, true, activation)?;
        builder.linear(&narrow, width, true, Activation::Identity)?;
        builder.add(state)?;
        state = builder.layer_norm(&norm, epsilon, true)?;
    }
    Ok(())
}

/// Distances below 8 have a bucket each. From there on, there are two for each doubling, until they run out.
fn relative_bias(weights: &mut Weights, heads: usize, reach: usize) -> Result<RelativeBias> {
    let table = weights.values("encoder.relative_attention_bias.weight", &[BUCKETS, heads])?;
    let bucket = |index: usize| {
        let size = match index.abs_diff(reach) {
            near @ ..8 => near,
            far => (8 + (far * far / 64).ilog2() as usize).min(BUCKETS / 2 - 1),
        };
        if index < reach { BUCKETS / 2 + size } else { size }
    };
    let mut terms = Vec::new();
    for head in 0..heads {
        terms.extend((0..=2 * reach).map(|index| table[bucket(index) * heads + head]));
    }
    Ok(RelativeBias { reach, terms })
}
