//! A gRPC client with the default receive limit, which calls any RPC by its name.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, Bytes};
use copse_core::pagination::MAX_RESPONSE_BYTES;
use copse_proto::{
    get_descriptor_pool,
    v1::{GetWholeResponseResponse, get_whole_response_request::Read},
};
use copse_tests::{Deployment, Token};
use prost::Message;
use prost_reflect::{DynamicMessage, MethodDescriptor};
use serde_json::Value;
use tonic::{
    Request, Status, Streaming,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    transport::Channel,
};

pub struct DefaultClient {
    channel: Channel,
    /// The gRPC metadata that is sent with every call.
    pub metadata: Vec<(&'static str, String)>,
    /// The names of the RPCs that have succeeded.
    pub called_rpcs: BTreeSet<String>,
}

pub fn list_methods() -> Vec<MethodDescriptor> {
    let mut methods = Vec::new();
    for service in get_descriptor_pool().services() {
        methods.extend(service.methods());
    }
    methods
}

fn find_method(name: &str) -> MethodDescriptor {
    let mut methods = list_methods().into_iter();
    methods.find(|method| method.name() == name).unwrap()
}

impl DefaultClient {
    pub fn new(deployment: &Deployment) -> Self {
        Self {
            channel: deployment.create_channel(),
            metadata: Vec::new(),
            called_rpcs: BTreeSet::new(),
        }
    }

    pub fn with_token(deployment: &Deployment, token: &Token) -> Self {
        Self {
            metadata: vec![("authorization", token.as_header_value().into())],
            ..Self::new(deployment)
        }
    }

    pub async fn call(&mut self, name: &str, request: Value) -> Value {
        let response = self.try_call(name, request).await;
        response.unwrap_or_else(|status| panic!("{name}: {}", status.message()))
    }

    /// Calls the RPC `name`. Returns the response or, for a watch, the last message of its
    /// snapshot.
    pub async fn try_call(&mut self, name: &str, request: Value) -> Result<Value, Status> {
        let method = find_method(name);
        let request = DynamicMessage::deserialize(method.input(), request).unwrap();
        let mut responses = self.open_stream(&method, request.encode_to_vec()).await?;
        loop {
            let encoded_response = responses.message().await?.unwrap();
            let response = DynamicMessage::decode(method.output(), encoded_response).unwrap();
            if !name.starts_with("Watch") || response.has_field_by_name("cursor") {
                self.called_rpcs.insert(name.into());
                return Ok(serde_json::to_value(response).unwrap());
            }
        }
    }

    /// Calls the streaming RPC `name` with an empty request, and returns every message.
    pub async fn collect_stream(&mut self, name: &str) -> Vec<Value> {
        let (method, mut messages) = (find_method(name), Vec::new());
        let mut responses = self.open_stream(&method, Vec::new()).await.unwrap();
        while let Some(encoded_response) = responses.message().await.unwrap() {
            let response = DynamicMessage::decode(method.output(), encoded_response).unwrap();
            messages.push(serde_json::to_value(response).unwrap());
        }
        self.called_rpcs.insert(name.into());
        messages
    }

    /// Calls the list RPC `name` for every page, and returns the concatenated items of `field`.
    pub async fn list_all_pages(
        &mut self,
        name: &str,
        mut request: Value,
        field: &str,
    ) -> Vec<Value> {
        let mut items = Vec::new();
        loop {
            let mut page = self.call(name, request.clone()).await;
            if let Value::Array(page_items) = page[field].take() {
                items.extend(page_items);
            }
            request["pageToken"] = page["nextPageToken"].take();
            if request["pageToken"].is_null() {
                return items;
            }
        }
    }

    pub async fn get_whole_response<M: Message + Default>(
        &mut self,
        read: Read,
    ) -> Result<M, Status> {
        let method = find_method("GetWholeResponse");
        let mut request = Vec::new();
        read.encode(&mut request);
        let mut responses = self.open_stream(&method, request).await?;
        let mut encoded_response = Vec::new();
        while let Some(response) = responses.message().await? {
            encoded_response.extend(GetWholeResponseResponse::decode(response).unwrap().chunk);
        }
        self.called_rpcs.insert(method.name().into());
        Ok(M::decode(&*encoded_response).unwrap())
    }

    async fn open_stream(
        &self,
        method: &MethodDescriptor,
        request: Vec<u8>,
    ) -> Result<Streaming<Bytes>, Status> {
        let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
        let mut request = Request::new(request);
        for (name, value) in &self.metadata {
            request.metadata_mut().insert(*name, value.parse().unwrap());
        }
        let mut client = Grpc::new(self.channel.clone());
        client.ready().await.unwrap();
        let response = client.server_streaming(request, path.parse().unwrap(), RawCodec);
        Ok(response.await?.into_inner())
    }
}

struct RawCodec;

impl Codec for RawCodec {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for RawCodec {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for RawCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        assert!(buffer.remaining() <= MAX_RESPONSE_BYTES);
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
