//! Keeps what was typed at the prompt. History is a convenience, so a failure here is never reported.

use std::fs;
use std::path::PathBuf;

use crate::repl::Editor;

pub struct HistoryFile(Option<PathBuf>);

impl HistoryFile {
    pub fn load(editor: &mut Editor) -> Self {
        let folder = dirs::state_dir().or_else(dirs::data_local_dir).map(|base| base.join("dfpredict"));
        let path = folder.filter(|folder| fs::create_dir_all(folder).is_ok()).map(|it| it.join("history"));
        if let Some(path) = &path {
            let _ = editor.load_history(path);
        }
        Self(path)
    }

    /// Appends at once, so that neither a killed shell nor a second one loses entries.
    pub fn record(&self, editor: &mut Editor, entry: &str) {
        let _ = editor.add_history_entry(entry.trim());
        if let Some(path) = &self.0 {
            let _ = editor.append_history(path);
        }
    }
}
