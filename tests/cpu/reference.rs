//! `docs/functions.md` is generated from the functions' own documentation. `UPDATE_DOCS=1 cargo test` rewrites it.
//! `tests/test_manual.py` runs the examples, and adds what they print.

use std::fmt::Write;

use datafusion::config::ExtensionOptions;
use datafusion::logical_expr::Documentation;
use datafusion_predict::{Engine, PredictOptions};

const PAGE: &str = "docs/functions.md";

/// The documentation and the aliases of each function.
fn functions() -> Vec<(Documentation, Vec<String>)> {
    let (scalars, aggregates) = (Engine::new().scalar_functions(), Engine::new().aggregate_functions());
    let scalars = scalars.iter().map(|own| (own.documentation(), own.aliases()));
    let all = scalars.chain(aggregates.iter().map(|own| (own.documentation(), own.aliases())));
    let mut all = Vec::from_iter(
        all.map(|(documentation, aliases)| (documentation.unwrap().clone(), aliases.to_vec())),
    );
    all.sort_by_key(|(documentation, _)| documentation.doc_section.label);
    all
}

fn page() -> Result<String, std::fmt::Error> {
    let mut page = "# Function reference\n\n<!-- Generated from the source: UPDATE_DOCS=1 cargo test, and then the same for tests/test_manual.py -->\n\n\
                    [SQL](sql.md) has the rules that the functions share, and the table functions.\n"
        .to_owned();
    let mut section = "";
    for (documentation, aliases) in functions() {
        if section != documentation.doc_section.label {
            section = documentation.doc_section.label;
            writeln!(page, "\n## {section}")?;
            documentation.doc_section.description.iter().try_for_each(|text| writeln!(page, "\n{text}"))?;
        }
        writeln!(page, "\n### `{}`\n\n{}", documentation.syntax_example, documentation.description)?;
        aliases.iter().try_for_each(|alias| writeln!(page, "\n`{alias}` is an alias."))?;
        if let Some(arguments) = &documentation.arguments {
            writeln!(page)?;
            arguments.iter().try_for_each(|(name, text)| writeln!(page, "- **{name}**: {text}"))?;
        }
        writeln!(page, "\n```sql\n{};\n```", documentation.sql_example.as_ref().unwrap())?;
    }
    writeln!(
        page,
        "\n## Settings\n\nChange one with `SET predict.device = 'cpu'`, and read it with `SHOW predict.device`. \
         DataFusion's `RESET` does not reach them."
    )?;
    writeln!(page, "\n| Setting | Default | Meaning |\n| --- | --- | --- |")?;
    for entry in PredictOptions::default().entries() {
        writeln!(page, "| `{}` | `{}` | {} |", entry.key, entry.value.unwrap(), entry.description)?;
    }
    Ok(page)
}

#[test]
fn the_page_is_current() {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, page().unwrap()).unwrap();
    }
    let committed = std::fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    let committed = regex::Regex::new(r"\n```text\n[^`]*```\n").unwrap().replace_all(&committed, "");
    assert_eq!(committed, page().unwrap(), "run UPDATE_DOCS=1 cargo test");
}
