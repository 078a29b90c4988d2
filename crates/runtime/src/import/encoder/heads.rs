//! What follows a transformer's layers for each task: the modules that make a vector, or a classifier.

use super::architecture::{Architecture, Family, Layout};
use super::builder::Builder;
use super::classifier::{Classifier, Link};
use super::folder::Folder;
use super::modules::Module;
use super::recipe::Recipe;
use super::tokenizer::Tokenizers;
use super::weights::Weights;
use crate::base::limits::MAX_OUTPUTS;
use crate::base::{Options, Result, Task, bail, excerpt};
use crate::ir::{Activation, Embeddings, Graph, Head, InputSpec, Labels, Meaning, Op, Signature, ValueType};
use crate::text::Tokenizer;

/// The names of a text and of the second text of a pair, which are those of transformers' pipeline.
const INPUTS: [&str; 2] = ["text", "text_pair"];

fn signature(tokenizer: &Tokenizer, tail: &Graph, meaning: Meaning, labels: Option<Labels>) -> Signature {
    let inputs = INPUTS[..tokenizer.texts()].iter().map(|name| InputSpec::new(name, ValueType::Text, 1));
    Signature::new(inputs.collect(), tail.output_width(), meaning, labels)
}

/// The head that gives a text's vector. The `parameters` of its modules are counted.
pub(super) fn vector(
    recipe: &Recipe,
    tokenizer: &Tokenizer,
    folder: &mut Folder,
    parameters: &mut usize,
) -> Result<Head> {
    let mut tail = Graph::new(recipe.modes.len() * recipe.architecture.width);
    check_dimension(tail.output_width())?;
    for module in &recipe.later {
        let Some(path) = module.weights_path() else {
            tail.then(Op::Normalize)?;
            continue;
        };
        let mut weights = Weights::take(folder, path, "")?;
        let mut builder = Builder { graph: tail, weights: &mut weights, registers: None };
        add_module(&mut builder, module)?;
        tail = builder.graph;
        *parameters += weights.finish()?.parameters;
    }
    if let Some(kept) = recipe.kept_dimension.filter(|&kept| kept < tail.output_width()) {
        tail.then(Op::Select((0..kept as u32).collect()))?;
    }
    Ok(Head {
        task: Task::Embed,
        tokenizer: tokenizer.clone().with_prompt(&recipe.prompt),
        modes: recipe.modes.clone(),
        pools_prompt: recipe.pools_prompt,
        signature: signature(tokenizer, &tail, Meaning::Embedding, None),
        tail,
    })
}

fn check_dimension(dimension: usize) -> Result<()> {
    if dimension > MAX_OUTPUTS {
        bail!(Limit, "the model's vectors have {dimension} values; the limit is {MAX_OUTPUTS}");
    }
    Ok(())
}

fn add_module(builder: &mut Builder, module: &Module) -> Result<()> {
    let &Module::Dense { outputs, has_bias, activation, is_residual, .. } = module else {
        return builder.layer_norm("norm", 1e-5, true).map(drop);
    };
    let (input, inputs) = (builder.graph.output(), builder.graph.output_width());
    let result = builder.linear("linear", outputs, has_bias, activation)?;
    match is_residual {
        false => Ok(()),
        true if outputs == inputs => builder.add(input).map(drop),
        true => {
            let projection = builder.read("residual", [outputs, inputs], false)?;
            builder.apply(projection, input)?;
            builder.add(result).map(drop)
        }
    }
}

/// The classifier's layers, from the pooled state to the logits.
pub(super) fn logits(
    classifier: &Classifier,
    architecture: &Architecture,
    weights: &mut Weights,
) -> Result<Graph> {
    let &Architecture { family, width, epsilon, .. } = architecture;
    let mut builder = Builder { graph: Graph::new(width), weights, registers: None };
    let (outputs, identity) = (classifier.labels.len(), Activation::Identity);
    // A name that starts with a slash is outside the transformer.
    let last = match (family, &architecture.layout) {
        (Family::Qwen3, _) => "/score",
        (_, Layout::Rotary(settings)) => {
            let (activation, has_bias) = classifier.hidden;
            builder.linear("/head.dense", width, has_bias, activation)?;
            builder.layer_norm("/head.norm", epsilon, settings.has_norm_bias).map(|_| "/classifier")?
        }
        (Family::Bert, _) => {
            builder.linear("pooler.dense", width, true, Activation::Tanh).map(|_| "/classifier")?
        }
        (Family::DistilBert, _) => {
            builder.linear("/pre_classifier", width, true, Activation::Relu).map(|_| "/classifier")?
        }
        _ => builder
            .linear("/classifier.dense", width, true, Activation::Tanh)
            .map(|_| "/classifier.out_proj")?,
    };
    builder.linear(last, outputs, family != Family::Qwen3, identity)?;
    Ok(builder.graph)
}

/// The heads that score one text and a pair, as far as the model takes those.
pub(super) fn scores(
    classifier: &Classifier,
    logits: &Graph,
    recipe: &Recipe,
    tokenizers: &Tokenizers,
    embeddings: &Embeddings,
    options: &Options,
) -> Result<Vec<Head>> {
    let head = |task, tokenizer: &Tokenizer, link| -> Result<Head> {
        let (mut tail, link) = (logits.clone(), link_option(options)?.unwrap_or(link));
        match link {
            Link::Each(Activation::Identity) => {}
            Link::Each(activation) => drop(tail.then(Op::Activation(activation))?),
            Link::Softmax => drop(tail.then(Op::Softmax { log: false })?),
        }
        let outputs = classifier.labels.len();
        let given = options.list("labels").map(|labels| Labels::of_outputs(labels, outputs)).transpose()?;
        let own = || Some(Labels::Text(classifier.labels.clone()));
        let (meaning, labels) = match (outputs, link) {
            (1, Link::Each(Activation::Sigmoid)) if given.is_some() => (Meaning::Probabilities, given),
            (1, _) => (Meaning::Values, None),
            (_, Link::Softmax) => (Meaning::Probabilities, given.or_else(own)),
            _ => (Meaning::Scores, given.or_else(own)),
        };
        Ok(Head {
            task,
            tokenizer: tokenizer.clone().with_prompt(&classifier.prompt).without_trailing(classifier.padding),
            modes: vec![classifier.pooling],
            pools_prompt: true,
            signature: signature(tokenizer, &tail, meaning, labels),
            tail,
        })
    };
    let reads_types = matches!(recipe.architecture.family, Family::Bert | Family::Roberta);
    let pair = tokenizers.pair.clone().and_then(|pair| {
        match reads_types && pair.has_second_type() && embeddings.types < 2 {
            true => bail!(
                Format,
                "the tokenizer gives the second text of a pair a token type, which the weights lack"
            ),
            false => Ok(pair),
        }
    });
    let mut heads = Vec::new();
    if !classifier.takes_only_pairs {
        heads.push(head(Task::Text, &tokenizers.single, classifier.text_link)?);
    }
    if classifier.takes_only_pairs || (pair.is_ok() && !recipe.has_chat_template) {
        heads.push(head(Task::Pair, &pair?, classifier.pair_link)?);
    }
    Ok(heads)
}

fn link_option(options: &Options) -> Result<Option<Link>> {
    let link = |name: &str| match &*name.to_ascii_lowercase() {
        "none" => Ok(Link::Each(Activation::Identity)),
        "sigmoid" => Ok(Link::Each(Activation::Sigmoid)),
        "softmax" => Ok(Link::Softmax),
        _ => bail!(
            Options,
            "for a text classifier, output= takes none, sigmoid or softmax, not '{}'",
            excerpt(name)
        ),
    };
    options.one("output").map(link).transpose()
}
