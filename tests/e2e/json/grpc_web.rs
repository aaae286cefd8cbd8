//! gRPC-Web tests at the frame level. `doc_examples` tests it with a real client.

use base64::{Engine, prelude::BASE64_STANDARD};
use copse_proto::v1::*;
use prost::Message;

use super::*;
use crate::api::{self, ApiClient};

const BINARY_CONTENT_TYPE: &str = "application/grpc-web+proto";
const TEXT_CONTENT_TYPE: &str = "application/grpc-web-text";
const TRAILERS_FLAG: u8 = 0x80;

struct GrpcWebCall {
    response: Response,
    is_text: bool,
    /// Undecoded Base64 input. Each chunk is padded separately, so it is decoded four bytes at a
    /// time.
    base64_buffer: Vec<u8>,
    frame_buffer: Vec<u8>,
}

impl GrpcWebCall {
    async fn open(
        deployment: &Deployment,
        content_type: &str,
        rpc: &str,
        message: impl Message,
    ) -> Self {
        let length = (message.encoded_len() as u32).to_be_bytes();
        let frame = [&[0][..], &length, &message.encode_to_vec()].concat();
        let is_text = content_type == TEXT_CONTENT_TYPE;
        let body = if is_text {
            BASE64_STANDARD.encode(frame).into_bytes()
        } else {
            frame
        };
        Self {
            response: send_request(
                build_post(deployment, rpc, "")
                    .header("content-type", content_type)
                    .body(body),
            )
            .await,
            is_text,
            base64_buffer: Vec::new(),
            frame_buffer: Vec::new(),
        }
    }

    async fn read_frame(&mut self, flags: u8) -> Vec<u8> {
        loop {
            if let Some((&[actual_flags, length @ ..], rest)) =
                self.frame_buffer.split_first_chunk::<5>()
                && let Some(frame) = rest.get(..u32::from_be_bytes(length) as usize)
            {
                assert_eq!(actual_flags, flags);
                let frame = frame.to_vec();
                self.frame_buffer.drain(..5 + frame.len());
                return frame;
            }
            self.base64_buffer
                .extend(read_chunk(&mut self.response).await.unwrap());
            while self.is_text && self.base64_buffer.len() >= 4 {
                let decoded_group = BASE64_STANDARD.decode(self.base64_buffer.drain(..4));
                self.frame_buffer.extend(decoded_group.unwrap());
            }
            if !self.is_text {
                self.frame_buffer.append(&mut self.base64_buffer);
            }
        }
    }

    async fn read_message<T: Message + Default>(&mut self) -> T {
        T::decode(&*self.read_frame(0).await).unwrap()
    }

    async fn assert_final_status(mut self, code: tonic::Code) {
        let trailers = String::from_utf8(self.read_frame(TRAILERS_FLAG).await).unwrap();
        let status = format!("grpc-status:{}\r\n", code as i32);
        assert!(trailers.replace(' ', "").contains(&status), "{trailers}");
    }
}

#[tokio::test]
async fn unary_calls_and_server_streams_work_in_binary_and_in_text() {
    for (topology, content_type) in TOPOLOGIES.into_iter().flat_map(|topology| {
        [
            (topology, BINARY_CONTENT_TYPE),
            (topology, TEXT_CONTENT_TYPE),
        ]
    }) {
        let mut deployment = start_deployment(topology).await;
        seed_bots(&deployment).await;
        let open_check_call = |sender| {
            GrpcWebCall::open(
                &deployment,
                content_type,
                "PolicyService/CheckSend",
                api::build_send_request(sender, "dev"),
            )
        };

        let mut allowed_call = open_check_call("chief").await;
        let response: CheckSendResponse = allowed_call.read_message().await;
        assert_eq!(response.verdict(), Verdict::Allow);
        allowed_call.assert_final_status(tonic::Code::Ok).await;
        assert_eq!(
            open_check_call("").await.response.headers()["grpc-status"],
            "3"
        );

        let request = WatchTreeRequest::default();
        let mut watch =
            GrpcWebCall::open(&deployment, content_type, "TreeService/WatchTree", request).await;
        assert!(watch.read_message::<WatchTreeResponse>().await.snapshot);
        ApiClient::from_deployment(&deployment)
            .create_child("tester", "dev")
            .await;
        assert!(!watch.read_message::<WatchTreeResponse>().await.snapshot);
        deployment.terminate().await.unwrap();
        watch.assert_final_status(tonic::Code::Unavailable).await;
    }
}
