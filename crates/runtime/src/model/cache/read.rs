//! Reads all of a model's files, as they were at one time.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};

use crate::base::limits::{MAX_CHOSEN_MODELS, MAX_FILE_BYTES, MAX_HEADER_BYTES};
use crate::base::source::{Member, Opened, Source, Stamp, Template};
use crate::base::{ModelSpec, Options, Result, bail, error};
use crate::import::mlflow::{MANIFEST, Manifest};
use crate::import::{self, Files, SideFiles};

const ATTEMPTS: usize = 3;
/// What a folder that is not a text encoder's or MLflow's stands for.
const DEFAULT_FILES: [&str; 2] = ["model.safetensors", "model.onnx"];

pub(super) struct Contents {
    pub files: Files,
    /// Every file that was asked for, the absent ones too.
    pub members: Vec<Member>,
    pub stamp: Stamp,
}

pub(super) fn read(source: &dyn Source, template: Option<&Template>, spec: &ModelSpec) -> Result<Contents> {
    for _ in 0..ATTEMPTS {
        let mut reader = Reader {
            source,
            spec,
            path: None,
            members: Vec::new(),
            stamps: Vec::new(),
            bytes: 0,
            is_torn: false,
        };
        let matches = template.map(|template| source.list(template)).transpose()?;
        let files = match template.zip(matches.as_ref()) {
            Some((template, paths)) => reader.family(template, paths),
            None => reader.model(),
        };
        if reader.is_torn {
            continue;
        }
        let (files, Reader { members, stamps, .. }) = (files?, reader);
        let stamp = Stamp::of_all(&stamps);
        if members.len() == 1 || Stamp::of_all(&source.stamps(&members)?).hash == stamp.hash {
            source.finish();
            return Ok(Contents { files, members, stamp: stamp.with(matches) });
        }
    }
    bail!(Changed, "the file kept changing while it was read; write a new file and rename it into place")
}

struct Reader<'a> {
    source: &'a dyn Source,
    spec: &'a ModelSpec,
    /// Where in the source's folder the model is that is being read, if it is one of several.
    path: Option<&'a str>,
    members: Vec<Member>,
    stamps: Vec<Option<Stamp>>,
    bytes: u64,
    /// Whether a file was written to while it was read.
    is_torn: bool,
}

impl<'a> Reader<'a> {
    fn family(&mut self, template: &Template, paths: &'a BTreeSet<String>) -> Result<Files> {
        match paths.len() {
            0 => bail!(NotFound, "model not found: no file or folder matches"),
            1..=MAX_CHOSEN_MODELS => {}
            count => bail!(Limit, "{count} models match; the limit is {MAX_CHOSEN_MODELS}"),
        }
        let read = |path: &'a String| {
            self.path = Some(path);
            Ok((path.clone(), self.model().map_err(|error| error.about(path))?))
        };
        Ok(Files::Family(template.clone(), paths.iter().map(read).collect::<Result<_>>()?))
    }

    fn model(&mut self) -> Result<Files> {
        if let Some(files) = self.file(Member::Itself, Member::Beside)? {
            return Ok(files);
        }
        if let Some(files) = self.encoder("")? {
            return Ok(files);
        }
        if let Some(files) = self.mlflow()? {
            return Ok(files);
        }
        for name in DEFAULT_FILES {
            if let Some(files) = self.file(Member::Within(name.to_owned()), Member::Within)? {
                return Ok(files);
            }
        }
        Err(match self.path {
            Some(_) => error!(NotFound, "this folder has no model"),
            None => self.source.not_found(&Member::Itself),
        })
    }

    fn mlflow(&mut self) -> Result<Option<Files>> {
        let check_size = |file: &mut dyn Opened, _: &mut Vec<u8>| match file.size() {
            ..=MAX_HEADER_BYTES => Ok(()),
            size => bail!(Limit, "{MANIFEST} has {size} bytes; the limit is {MAX_HEADER_BYTES}"),
        };
        let Some(text) = self.read(Member::Within(MANIFEST.to_owned()), check_size)? else { return Ok(None) };
        let manifest = Manifest::parse(text)?;
        let name = relative(&manifest.path)?;
        let files = match manifest.is_encoder {
            true => self.encoder(&format!("{name}/"))?,
            false => self.file(Member::Within(name.clone()), Member::Within)?,
        };
        let files = files
            .ok_or_else(|| error!(NotFound, "its {MANIFEST} names '{name}', which is not in the folder"))?;
        Ok(Some(Files::Mlflow(manifest, files.into())))
    }

    /// One of the model's files, as the source knows it.
    fn in_source(&self, member: Member) -> Member {
        let Some(path) = self.path else { return member };
        Member::Within(match member {
            Member::Itself => path.to_owned(),
            Member::Beside(name) => {
                format!("{}{name}", &path[..path.rfind('/').map_or(0, |slash| slash + 1)])
            }
            Member::Within(name) => format!("{path}/{name}"),
        })
    }

    /// A model file, with the files that hold its weights.
    fn file(&mut self, member: Member, side: fn(String) -> Member) -> Result<Option<Files>> {
        let options = &self.spec.options;
        let Some(bytes) = self.read(member, |file, bytes| check_start(file, bytes, options))? else {
            return Ok(None);
        };
        let (mut sides, first) = (SideFiles::new(), self.members.len() - 1);
        for name in import::side_files(&bytes)? {
            let member = side(relative(name)?);
            if self.members[first..].contains(&self.in_source(member.clone())) {
                bail!(Format, "the model names the weights file '{name}' in two ways");
            }
            let content = self.read(member.clone(), |_, _| Ok(()))?;
            sides.insert(
                name.to_owned(),
                content.ok_or_else(|| self.source.not_found(&self.in_source(member)))?,
            );
        }
        Ok(Some(Files::Single(bytes, sides)))
    }

    /// `folder` is empty, or ends with a slash.
    fn encoder(&mut self, folder: &str) -> Result<Option<Files>> {
        let needs_head = self.spec.needs_head;
        let mut within = |name: &str| {
            self.read(Member::Within(folder.to_owned() + &relative(name)?), |file, bytes| {
                check_weights(name, file, bytes)
            })
        };
        let (modules, config) = (within("modules.json")?, within("config.json")?);
        let key = b"\"model_type\"";
        if modules.is_none()
            && !config.as_ref().is_some_and(|text| text.windows(key.len()).any(|part| part == key))
        {
            return Ok(None);
        }
        let mut known = HashMap::from([("modules.json", modules), ("config.json", config)]);
        let files = import::gather_encoder(
            &mut |name| known.remove(name).map_or_else(|| within(name), Ok),
            needs_head,
        )?;
        Ok(Some(Files::Encoder(files)))
    }

    /// `begin` may read the start of the file, and refuse it.
    fn read(
        &mut self,
        member: Member,
        begin: impl FnOnce(&mut dyn Opened, &mut Vec<u8>) -> Result<()>,
    ) -> Result<Option<Vec<u8>>> {
        let member = self.in_source(member);
        let opened = self.source.open(&member)?;
        self.stamps
            .push(opened.as_ref().map_or_else(|| self.source.absent(), |file| Ok(Some(file.stamp())))?);
        self.members.push(member);
        let Some(mut file) = opened else { return Ok(None) };
        let (size, mut bytes) = (file.size(), Vec::new());
        self.bytes = self.bytes.saturating_add(size);
        let outcome = begin(&mut *file, &mut bytes).and_then(|()| match self.bytes {
            total if total > MAX_FILE_BYTES => {
                bail!(Limit, "the files have {total} bytes; the limit is {MAX_FILE_BYTES}")
            }
            _ => read_up_to(&mut *file, &mut bytes, size),
        });
        self.is_torn |= !file.is_intact();
        outcome.map(|()| Some(bytes))
    }
}

/// Reads the start and the header, each only if what came before is acceptable.
fn check_start(file: &mut dyn Opened, bytes: &mut Vec<u8>, options: &Options) -> Result<()> {
    let size = file.size();
    read_up_to(file, bytes, import::START_BYTES)?;
    let header_end = import::check_start(bytes, size)?;
    if size > MAX_FILE_BYTES {
        bail!(Limit, "the file has {size} bytes; the limit is {MAX_FILE_BYTES}");
    }
    read_up_to(file, bytes, header_end as u64)?;
    import::check_header(bytes, size, options)
}

/// Reads the header, if this file of an encoder holds weights.
fn check_weights(name: &str, file: &mut dyn Opened, bytes: &mut Vec<u8>) -> Result<()> {
    let size = file.size();
    read_up_to(file, bytes, size.min(import::START_BYTES))?;
    let Some(header_end) = import::encoder::header_end(name, bytes, size)? else { return Ok(()) };
    read_up_to(file, bytes, header_end as u64)?;
    import::encoder::check_header(name, bytes, size)
}

fn read_up_to(file: &mut dyn Opened, bytes: &mut Vec<u8>, end: u64) -> Result<()> {
    let rest = end.saturating_sub(bytes.len() as u64);
    let room = bytes.try_reserve_exact(usize::try_from(rest).unwrap_or(usize::MAX));
    room.map_err(|_| error!(Limit, "there is not enough memory to read the file's {} bytes", file.size()))?;
    let own =
        |cause: io::Error| cause.downcast().unwrap_or_else(|other| error!(Io, "{other}").caused_by(other));
    file.take(rest).read_to_end(bytes).map(drop).map_err(own)
}

/// A name that a model gives to another of its files, as a [`Member`] holds it.
fn relative(name: &str) -> Result<String> {
    let parts: Vec<&str> = name.split(['/', '\\']).filter(|part| !["", "."].contains(part)).collect();
    let leaves = |part: &&str| part.split(';').next() == Some("..") || (cfg!(windows) && part.contains(':'));
    if name.starts_with(['/', '\\']) || parts.is_empty() || parts.iter().any(leaves) {
        bail!(Format, "the file '{name}' is outside the model's folder, so it is not read");
    }
    Ok(parts.join("/"))
}
