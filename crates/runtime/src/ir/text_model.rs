//! The parts of a transformer, from which the graph for each task and prompt is put together. Those graphs share all
//! their weights.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{ElementType, Embeddings, Fact, Graph, Op, Pooling, PoolingMode, Signature};
use crate::base::{Result, Task, bail, excerpt};
use crate::text::Tokenizer;

/// The most prompts that an error lists.
const LISTED: usize = 20;

pub(crate) struct TextModel {
    pub embeddings: Arc<Embeddings>,
    /// From each token's embedding to its last hidden state.
    pub layers: Graph,
    /// One for each task. The first is the model's own.
    pub heads: Vec<Head>,
    /// The saved prompts, by name.
    pub prompts: BTreeMap<String, String>,
}

/// What a task puts before and after the layers.
pub(crate) struct Head {
    pub task: Task,
    /// With the default prompt.
    pub tokenizer: Tokenizer,
    pub modes: Vec<PoolingMode>,
    pub pools_prompt: bool,
    /// From the pooled vector to the result.
    pub tail: Graph,
    pub signature: Signature,
}

impl TextModel {
    /// The graph and the signature for `task`, with the saved prompt of this name or else the default one.
    pub fn variant(&self, task: Task, prompt: Option<&str>) -> Result<(Graph, Signature)> {
        let Some(head) = self.heads.iter().find(|head| head.task == task) else {
            let tasks = Vec::from_iter(self.heads.iter().map(|head| head.task.to_string()));
            bail!(Options, "task={task} is not among its tasks, which are: {}", tasks.join(", "));
        };
        let mut tokenizer = head.tokenizer.clone();
        if let Some(name) = prompt {
            tokenizer = tokenizer.with_prompt(self.prompt(name)?);
        }
        let skipped = if head.pools_prompt { 0 } else { tokenizer.prompt_tokens()? };
        let texts = Vec::from_iter(0..tokenizer.texts());
        let mut graph = Graph::with_inputs(texts.iter().map(|_| Fact::rows(ElementType::Text, 1)));
        graph.push(Op::Tokenize(tokenizer.into()), &texts)?;
        graph.then(Op::Embed(Arc::clone(&self.embeddings)))?;
        graph.then_graph(&self.layers)?;
        graph.then(Op::Pool(Pooling { modes: head.modes.clone(), skipped }))?;
        graph.then_graph(&head.tail)?;
        Ok((graph, head.signature.clone()))
    }

    fn prompt(&self, name: &str) -> Result<&str> {
        let listed = || Vec::from_iter(self.prompts.keys().take(LISTED).map(|name| excerpt(name))).join(", ");
        match self.prompts.get(name) {
            Some(prompt) => Ok(prompt),
            None if self.prompts.is_empty() => bail!(
                Options,
                "it has no saved prompts; put the prompt before the text yourself, as in 'query: ' || question"
            ),
            None => {
                bail!(Options, "prompt={} is not among its prompts, which are: {}", excerpt(name), listed())
            }
        }
    }
}
