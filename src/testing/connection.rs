//! Joins a [`Database`] to sqllogictest's runner.

use async_trait::async_trait;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::UInt64Type;
use parking_lot::Mutex;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType};

use super::cells::{Floats, cells};
use super::{Database, Record};
use crate::{Error, ErrorKind, error_message};

pub(super) struct Connection<'a> {
    pub database: &'a dyn Database,
    pub exchange: &'a Mutex<Exchange>,
}

/// What the runner does not pass on about the current record, in either direction.
#[derive(Default)]
pub(super) struct Exchange {
    is_statement: bool,
    pub has_run: bool,
    pub floats: Floats,
}

impl Exchange {
    pub fn before(record: &Record) -> Self {
        Self { is_statement: matches!(record, Record::Statement { .. }), ..Self::default() }
    }
}

#[async_trait]
impl AsyncDB for Connection<'_> {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let shown = |error| Error::new(ErrorKind::Input, error_message(&error));
        self.exchange.lock().has_run = true;
        let batches = self.database.rows(sql).await.map_err(shown)?;
        let mut exchange = self.exchange.lock();
        // The result of a statement that changes rows is their number.
        if let ([batch], true) = (&batches[..], exchange.is_statement)
            && let Some(counts) =
                batch.column_by_name("count").and_then(|own| own.as_primitive_opt::<UInt64Type>())
            && let [count] = counts.values()[..]
        {
            return Ok(DBOutput::StatementComplete(count));
        }
        let rows = cells(&batches, &mut exchange.floats).map_err(shown)?;
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)], rows })
    }

    async fn shutdown(&mut self) {}

    fn engine_name(&self) -> &str {
        "dfpredict"
    }
}
