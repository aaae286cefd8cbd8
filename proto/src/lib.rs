//! The Copse API, generated from `copse/v1/*.proto`.

#[cfg(feature = "grpc")]
mod codec;
mod message_ext;

use std::sync::LazyLock;

use prost_reflect::DescriptorPool;

/// The maximum total number of list and map items in one request, at any depth.
pub const MAX_REQUEST_ITEMS: usize = 200_000;
/// The minimum encoded size of an item: one byte each for its tag and its length.
pub const MIN_ITEM_BYTES: usize = 2;

/// The gRPC status types that the API uses for errors.
#[cfg(feature = "grpc")]
pub mod status {
    pub use tonic::{Code, Status};
    pub use tonic_types::{ErrorDetails, StatusExt};
}

/// Messages, clients and servers of the `copse.v1` package.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/copse.v1.rs"));
}

/// The encoded `FileDescriptorSet` of the whole API, comments included.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// [`DESCRIPTORS`], decoded on first use.
pub fn get_descriptor_pool() -> &'static DescriptorPool {
    static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
        DescriptorPool::decode(DESCRIPTORS).expect("build.rs encodes valid descriptors")
    });
    &POOL
}

/// The `domain` of the `google.rpc.ErrorInfo` in every error from Copse.
pub const ERROR_DOMAIN: &str = "copse";
