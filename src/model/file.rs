//! The model file: safetensors, with everything but the weights as JSON in its metadata.

use super::Model;
use crate::{Error, Result, io};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde::{Deserialize, Serialize};
use std::io::{Read, Write};
use std::path::Path;

const FORMAT_VERSION: u32 = 1;
const METADATA_KEY: &str = "boltzjump";
/// The tensor that holds the CRC-32 of the metadata and then of all other tensors, by name.
const CHECKSUM: &str = "crc32";
/// A network of the largest shape takes 53 MB, and a model may have nine.
const MAX_BYTES: u64 = 512 << 20;

#[derive(Serialize, Deserialize)]
struct Header<M> {
    format_version: u32,
    model: M,
}

fn checksum<'a>(header: &str, tensors: impl Iterator<Item = (&'a str, &'a [u8])>) -> [u8; 4] {
    let mut tensors: Vec<_> = tensors.filter(|(name, _)| *name != CHECKSUM).collect();
    tensors.sort();
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(header.as_bytes());
    tensors.iter().for_each(|(_, bytes)| hasher.update(bytes));
    hasher.finalize().to_le_bytes()
}

impl Model {
    /// Writes a new file. It never overwrites one.
    pub fn save(&self, path: &Path) -> Result<()> {
        io::create_new(path, |writer| self.write(writer))
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.write(&mut bytes).map(|()| bytes).map_err(|problem| Error::Invalid(problem.to_string()))
    }

    /// A checksum of all but the history, which tells a run whether it has the model that it started with.
    pub fn fingerprint(&self) -> Result<String> {
        Ok(io::fingerprint(&Self { history: Vec::new(), ..self.clone() }.to_bytes()?))
    }

    pub fn write(&self, writer: &mut dyn Write) -> std::io::Result<()> {
        use std::io::Error;
        let header = serde_json::to_string(&Header { format_version: FORMAT_VERSION, model: self })?;
        let mut tensors = Vec::new();
        for (&role, trained) in &self.networks {
            for (name, block) in self.design(role).map_err(Error::other)?.named_blocks() {
                let bytes = bytemuck::cast_slice(&trained.parameters[block.range()]);
                let view =
                    TensorView::new(Dtype::F16, vec![block.rows, block.cols], bytes).map_err(Error::other)?;
                tensors.push((format!("{role}.{name}"), view));
            }
        }
        let sum = checksum(&header, tensors.iter().map(|(name, view)| (name.as_str(), view.data())));
        tensors.push((CHECKSUM.into(), TensorView::new(Dtype::U32, vec![1], &sum).map_err(Error::other)?));
        let metadata = [(METADATA_KEY.to_owned(), header)].into();
        writer.write_all(&safetensors::serialize(tensors, Some(metadata)).map_err(Error::other)?)
    }

    pub fn load(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
            .map_err(Error::io(path))?;
        Self::from_bytes(&bytes).map_err(|problem| Error::file(path, problem))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let damaged = |problem: &dyn std::fmt::Display| {
            Error::Invalid(format!(
                "not a boltzjump model, or a damaged one ({problem}); copy it again or fit a new one"
            ))
        };
        let (_, metadata) = SafeTensors::read_metadata(bytes).map_err(|e| damaged(&e))?;
        let tensors = SafeTensors::deserialize(bytes).map_err(|e| damaged(&e))?;
        let header = metadata
            .metadata()
            .as_ref()
            .and_then(|all| all.get(METADATA_KEY))
            .ok_or_else(|| damaged(&"it has no description"))?;
        let version = serde_json::from_str::<Header<serde::de::IgnoredAny>>(header)
            .map_err(|e| damaged(&e))?
            .format_version;
        if version != FORMAT_VERSION {
            return Err(Error::Invalid(format!(
                "the model has format version {version} and this program reads {FORMAT_VERSION}; use a newer boltzjump"
            )));
        }
        let sum = checksum(header, tensors.iter().map(|(name, view)| (name, view.data())));
        if !tensors.tensor(CHECKSUM).is_ok_and(|stored| stored.data() == sum) {
            return Err(damaged(&"its checksum is wrong"));
        }

        let mut model = serde_json::from_str::<Header<Self>>(header).map_err(|e| damaged(&e))?.model;
        model.validate().map_err(|e| damaged(&e))?;
        let designs: Result<Vec<_>> = model.networks.keys().map(|&role| model.design(role)).collect();
        for ((role, trained), design) in model.networks.iter_mut().zip(designs.map_err(|e| damaged(&e))?) {
            for (name, block) in design.named_blocks() {
                let view = tensors.tensor(&format!("{role}.{name}")).map_err(|e| damaged(&e))?;
                if view.dtype() != Dtype::F16 || view.shape() != [block.rows, block.cols] {
                    return Err(damaged(&format!(
                        "{role}.{name} is not {} × {} of f16",
                        block.rows, block.cols
                    )));
                }
                trained
                    .parameters
                    .extend(view.data().as_chunks().0.iter().map(|&pair| half::f16::from_le_bytes(pair)));
            }
        }
        Ok(model)
    }
}
