//! Compiles every file in `copse/v1` with protox, so that the build does not require `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use protox::{
    prost::Message,
    prost_reflect::{DescriptorPool, DynamicMessage, Value},
};

const GRPC_ONLY: &str = r#"#[cfg(feature = "grpc")]"#;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=copse");
    let mut files = fs::read_dir("copse/v1")?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.sort();

    let mut compiler = protox::Compiler::new(["."])?;
    compiler
        .include_imports(true)
        .include_source_info(true)
        .open_files(files)
        .map_err(|error| format!("{error:?}"))?;

    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let descriptors = strip_uncommented_locations(&compiler.encode_file_descriptor_set())?;
    fs::write(out_dir.join("descriptors.bin"), descriptors)?;
    let mut config = tonic_prost_build::Config::new();
    // Idempotency keys fingerprint a request by its name and bytes, so map encoding must be
    // deterministic.
    config.enable_type_names().btree_map(["."]);
    tonic_prost_build::configure()
        .client_mod_attribute(".", GRPC_ONLY)
        .server_mod_attribute(".", GRPC_ONLY)
        .codec_path("crate::codec::Codec")
        .compile_fds_with_config(compiler.file_descriptor_set(), config)?;
    Ok(())
}

/// Removes the source locations that have no leading comment from the encoded `descriptors`, which
/// saves megabytes of server memory. Decodes them as a `DynamicMessage`, because prost's descriptor
/// types drop custom options.
fn strip_uncommented_locations(descriptors: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    let set_descriptor = DescriptorPool::global()
        .get_message_by_name("google.protobuf.FileDescriptorSet")
        .ok_or("the global descriptor pool has no FileDescriptorSet")?;
    let mut file_set = DynamicMessage::decode(set_descriptor, descriptors)?;
    for file in get_list_mut(&mut file_set, "file")? {
        let source_info = file
            .as_message_mut()
            .and_then(|file| file.get_field_by_name_mut("source_code_info"))
            .and_then(Value::as_message_mut)
            .ok_or("a file descriptor has no source_code_info")?;
        get_list_mut(source_info, "location")?.retain(|location| {
            location
                .as_message()
                .is_some_and(|location| location.has_field_by_name("leading_comments"))
        });
    }
    Ok(file_set.encode_to_vec())
}

fn get_list_mut<'a>(
    message: &'a mut DynamicMessage,
    field_name: &str,
) -> Result<&'a mut Vec<Value>, String> {
    message
        .get_field_by_name_mut(field_name)
        .and_then(Value::as_list_mut)
        .ok_or_else(|| format!("field {field_name} is not a list"))
}
