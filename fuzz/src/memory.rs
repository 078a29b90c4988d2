//! A source whose files are slices of bytes, whatever the location says.

use std::ffi::OsString;
use std::io::{self, Cursor, Read};
use std::sync::Arc;

use datafusion_predict_runtime::source::{Locate, Member, Opened, Source, Stamp, not_allowed};
use datafusion_predict_runtime::{Error, ModelSpec, Result};

#[derive(Clone)]
pub struct InMemory(pub Vec<(Member, Arc<[u8]>)>);

impl InMemory {
    fn get(&self, member: &Member) -> Option<Arc<[u8]>> {
        self.0.iter().find(|file| file.0 == *member).map(|file| Arc::clone(&file.1))
    }
}

impl Locate for InMemory {
    fn locate(&self, _: &ModelSpec) -> Result<Box<dyn Source>> {
        Ok(Box::new(self.clone()))
    }
}

impl Source for InMemory {
    fn key(&self) -> OsString {
        OsString::new()
    }

    fn stamps(&self, members: &[Member]) -> Result<Vec<Option<Stamp>>> {
        Ok(members.iter().map(|member| self.get(member).map(|_| Stamp::new((), true))).collect())
    }

    fn open(&self, member: &Member) -> Result<Option<Box<dyn Opened>>> {
        Ok(self.get(member).map(|content| Box::new(File(Cursor::new(content))) as _))
    }

    fn not_found(&self, _: &Member) -> Error {
        not_allowed()
    }
}

struct File(Cursor<Arc<[u8]>>);

impl Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Opened for File {
    fn size(&self) -> u64 {
        self.0.get_ref().len() as u64
    }

    fn stamp(&self) -> Stamp {
        Stamp::new((), true)
    }
}
