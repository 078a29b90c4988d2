//! A text model for another of its tasks, or with another of its prompts.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Model;
use crate::base::{ModelSpec, Options, Result, Task, bail, error};
use crate::ir::TextModel;
use crate::text::Chunker;
use crate::{cpu, passes};

/// A task, and the name of a prompt.
type Choice = (Task, Option<String>);

pub(super) struct Variants {
    parts: Option<Arc<TextModel>>,
    made: Mutex<HashMap<Choice, Arc<Model>>>,
}

impl Variants {
    pub fn of(parts: Option<Arc<TextModel>>) -> Self {
        Self { parts, made: Mutex::default() }
    }

    pub fn for_other_kernels(&self) -> Self {
        Self::of(self.parts.clone())
    }
}

impl Model {
    /// The same version of a text model for `task` and the saved `prompt`, or for its own where those are absent. It
    /// shares this one's weights, so choose the [precision](Self::at_precision) first.
    pub fn for_texts(self: &Arc<Self>, task: Option<Task>, prompt: Option<&str>) -> Result<Arc<Self>> {
        let own = self.signature.tasks.first().map(|(task, _)| *task);
        let task = task.filter(|&task| Some(task) != own);
        if task.is_none() && prompt.is_none() {
            return Ok(Arc::clone(self));
        }
        let (Some(parts), Some(own)) = (&self.variants.parts, own) else {
            let option = if prompt.is_some() { "prompt" } else { "task" };
            bail!(Options, "{}: the option '{option}' applies only to a single text model", self.name);
        };
        let choice = (task.unwrap_or(own), prompt.map(str::to_owned));
        let mut made = self.variants.made.lock();
        if let Some(known) = made.get(&choice) {
            return Ok(Arc::clone(known));
        }
        let (graph, signature) = parts.variant(choice.0, prompt).map_err(|error| error.about(&self.name))?;
        let graph = Arc::new(passes::optimize(graph, cpu::evaluate));
        let executable = self.whole.on_cpu()?.recompile(&graph)?;
        let options = [
            task.map(|task| format!("task={task}")),
            prompt.map(|name| format!("prompt={}", Options::escape(name))),
        ];
        let name = options
            .iter()
            .flatten()
            .fold(self.name.clone(), |name, pair| ModelSpec::with_option(&name, pair));
        let model = Self {
            name,
            signature: signature.into(),
            ..self.running(graph, executable, self.whole.precision())
        };
        Ok(Arc::clone(made.entry(choice).or_insert(model.into())))
    }

    /// Splits texts into pieces that this model reads whole, or that have at most `tokens` tokens. Each piece starts
    /// with up to `overlap` tokens of the one before it.
    pub fn chunker(&self, tokens: Option<usize>, overlap: usize) -> Result<Chunker> {
        let tokenizer = self.whole.graph().tokenizer().filter(|own| own.texts() == 1);
        Chunker::new(
            tokenizer.ok_or_else(|| error!(Input, "{} is not a single text model", self.name))?,
            tokens,
            overlap,
        )
    }
}
