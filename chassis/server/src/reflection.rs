//! The gRPC server reflection service.

use copse_runtime::Routes;

use crate::admission::MAX_OPEN_REQUEST_BYTES;

pub(crate) fn with_reflection(routes: Routes) -> Routes {
    let names: Vec<_> = routes.get_service_names().collect();
    let create_builder = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(copse_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET);
        names
            .iter()
            .fold(builder, |builder, name| builder.with_service_name(*name))
    };
    let (v1, v1alpha) = (create_builder(), create_builder());
    let expect_message = "the build checked the descriptors";
    // The v1 and v1alpha services are created lazily, because each holds a decoded copy of the
    // API's descriptors, and most servers receive no reflection call.
    routes
        .with_lazy_service(move || {
            v1.build_v1()
                .expect(expect_message)
                .max_decoding_message_size(MAX_OPEN_REQUEST_BYTES)
        })
        .with_lazy_service(move || {
            v1alpha
                .build_v1alpha()
                .expect(expect_message)
                .max_decoding_message_size(MAX_OPEN_REQUEST_BYTES)
        })
}
