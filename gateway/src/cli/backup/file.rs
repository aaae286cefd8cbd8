//! The backup file. Later releases must read every format version that a release has written.
//!
//! ```text
//! file  = "copse-backup 1\n" (namespace (core block*)*)* revocation* end
//! frame = tag byte, 32-bit big-endian length, payload
//! ```
//!
//! The payload of `end` is the SHA-256 of every byte before that payload. A block is as
//! `BackUpNamespace` sent it, and the blocks of a core have a checksum and a format version of their own.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use copse_core::Namespace;
use copse_proto::v1::Revocation;
use copse_store::MAX_BLOCK_BYTES;
use prost::Message;
use ring::digest::{self, Digest, SHA256};

pub const SIGNATURE: &[u8] = b"copse-backup ";
const VERSION_LINE: &[u8] = b"1\n";

const NAMESPACE_TAG: u8 = b'N';
const CORE_TAG: u8 = b'C';
const BLOCK_TAG: u8 = b'B';
const REVOCATION_TAG: u8 = b'R';
const END_TAG: u8 = b'E';

#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    /// Starts the cores of a namespace.
    Namespace(Namespace),
    /// Starts the blocks of a core.
    Core(String),
    Block(Vec<u8>),
    Revocation(Revocation),
}

pub struct BackupWriter<W> {
    output: W,
    digest: digest::Context,
}

impl<W: Write> BackupWriter<W> {
    pub fn new(output: W) -> io::Result<Self> {
        let digest = digest::Context::new(&SHA256);
        let mut writer = Self { output, digest };
        writer.write_bytes(&[SIGNATURE, VERSION_LINE].concat())?;
        Ok(writer)
    }

    pub fn write_frame(&mut self, frame: Frame) -> io::Result<()> {
        let (tag, payload) = match frame {
            Frame::Namespace(namespace) => (NAMESPACE_TAG, namespace.as_str().into()),
            Frame::Core(name) => (CORE_TAG, name.into_bytes()),
            Frame::Block(data) => (BLOCK_TAG, data),
            Frame::Revocation(revocation) => (REVOCATION_TAG, revocation.encode_to_vec()),
        };
        self.write_prefix(tag, payload.len())?;
        self.write_bytes(&payload)
    }

    /// Writes the checksum, and returns the flushed output.
    pub fn finish(mut self) -> io::Result<W> {
        self.write_prefix(END_TAG, digest::SHA256_OUTPUT_LEN)?;
        self.output.write_all(self.digest.finish().as_ref())?;
        self.output.flush()?;
        Ok(self.output)
    }

    fn write_prefix(&mut self, tag: u8, length: usize) -> io::Result<()> {
        self.write_bytes(&[&[tag][..], &(length as u32).to_be_bytes()].concat())
    }

    fn write_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.digest.update(bytes);
        self.output.write_all(bytes)
    }
}

pub struct BackupReader<R> {
    input: R,
    digest: digest::Context,
    byte_count: u64,
}

impl<R: Read> BackupReader<R> {
    pub fn new(input: R) -> Result<Self> {
        let digest = digest::Context::new(&SHA256);
        let mut reader = Self {
            input,
            digest,
            byte_count: 0,
        };
        ensure!(
            reader.read_bytes(SIGNATURE.len())? == SIGNATURE,
            "it is not a file from `copse backup`"
        );
        ensure!(
            reader.read_bytes(VERSION_LINE.len())? == VERSION_LINE,
            "its format version is not 1, so it is altered or needs a later release"
        );
        Ok(reader)
    }

    /// Returns the next frame, or `None` once the file has ended with the correct checksum.
    pub fn read_frame(&mut self) -> Result<Option<Frame>> {
        let offset = self.byte_count;
        let describe_corruption =
            || format!("it is altered: the frame at byte {offset} is invalid");
        let prefix = self.read_bytes(1 + size_of::<u32>())?;
        let length = u32::from_be_bytes([prefix[1], prefix[2], prefix[3], prefix[4]]) as usize;
        ensure!(length <= MAX_BLOCK_BYTES, describe_corruption());
        let expected_digest = (prefix[0] == END_TAG).then(|| self.get_digest());
        let payload = self.read_bytes(length)?;
        if let Some(expected_digest) = expected_digest {
            ensure!(
                payload == expected_digest.as_ref(),
                "it is altered: its checksum does not match its content"
            );
            ensure!(
                self.input.read(&mut [0])? == 0,
                "it is altered: bytes follow its checksum"
            );
            return Ok(None);
        }
        decode_frame(prefix[0], payload)
            .map(Some)
            .ok()
            .with_context(describe_corruption)
    }

    /// Returns the SHA-256 of the bytes that have been read.
    pub fn get_digest(&self) -> Digest {
        self.digest.clone().finish()
    }

    fn read_bytes(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        self.input
            .by_ref()
            .take(length as u64)
            .read_to_end(&mut bytes)?;
        self.byte_count += bytes.len() as u64;
        ensure!(
            bytes.len() == length,
            "it is truncated: it ends after {} bytes, before its checksum",
            self.byte_count
        );
        self.digest.update(&bytes);
        Ok(bytes)
    }
}

fn decode_frame(tag: u8, payload: Vec<u8>) -> Result<Frame> {
    Ok(match tag {
        NAMESPACE_TAG => Frame::Namespace(Namespace::parse(str::from_utf8(&payload)?)?),
        CORE_TAG => Frame::Core(String::from_utf8(payload)?),
        BLOCK_TAG => Frame::Block(payload),
        REVOCATION_TAG => Frame::Revocation(Revocation::decode(&payload[..])?),
        _ => bail!("unknown tag {tag}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_frames(bytes: &[u8]) -> Result<Vec<Frame>> {
        let mut reader = BackupReader::new(bytes)?;
        std::iter::from_fn(|| reader.read_frame().transpose()).collect()
    }

    #[test]
    fn frames_round_trip_and_every_truncation_extension_or_changed_bit_is_rejected() {
        let revocation = Revocation {
            holder: "ada".into(),
            ..Revocation::default()
        };
        let frames = [
            Frame::Namespace(Namespace::new("acme")),
            Frame::Core("roster".into()),
            Frame::Block(vec![7; 40]),
            Frame::Revocation(revocation),
        ];
        let mut writer = BackupWriter::new(Vec::new()).unwrap();
        for frame in frames.clone() {
            writer.write_frame(frame).unwrap();
        }
        let bytes = writer.finish().unwrap();
        assert_eq!(read_frames(&bytes).unwrap(), frames);

        assert!(read_frames(&[&bytes[..], &[0]].concat()).is_err());
        for offset in 0..bytes.len() {
            let message = read_frames(&bytes[..offset]).unwrap_err().to_string();
            assert!(message.contains("truncated"), "{offset}: {message}");
            for bit in 0..8 {
                let mut altered_bytes = bytes.clone();
                altered_bytes[offset] ^= 1 << bit;
                assert!(
                    read_frames(&altered_bytes).is_err(),
                    "bit {bit} of byte {offset}"
                );
            }
        }
    }
}
