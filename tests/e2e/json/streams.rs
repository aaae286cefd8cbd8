//! Tests streaming RPCs over server-sent events.

use copse_tests::Binary;
use serde_json::json;

use super::*;

const KEEP_ALIVE: &str = ": keep-alive";

struct EventStream {
    response: Response,
    buffer: Vec<u8>,
}

impl EventStream {
    async fn from_request(request: RequestBuilder) -> Self {
        let response = send_request(request).await;
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let buffer = Vec::new();
        Self { response, buffer }
    }

    /// Returns the lines up to the next blank line, or `None` at the end of the stream.
    async fn read_block(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.buffer.windows(2).position(|pair| pair == b"\n\n") {
                let block = String::from_utf8(self.buffer.drain(..end + 2).collect());
                return Some(block.unwrap().trim_end().into());
            }
            self.buffer.extend(read_chunk(&mut self.response).await?);
        }
    }

    /// Returns the JSON of the next event, which must begin with `prefix`.
    async fn read_event(&mut self, prefix: &str) -> Value {
        loop {
            let block = self.read_block().await.unwrap();
            if block != KEEP_ALIVE {
                return serde_json::from_str(block.strip_prefix(prefix).expect(&block)).unwrap();
            }
        }
    }

    async fn read_data(&mut self) -> Value {
        self.read_event("data: ").await
    }

    async fn read_final_error_reason(mut self) -> Value {
        let mut status = self.read_event("event: error\ndata: ").await;
        assert_eq!(self.read_block().await, None);
        status["details"][0]["reason"].take()
    }
}

#[tokio::test]
async fn a_watch_follows_changes_and_ends_with_an_error_when_the_server_stops() {
    for topology in TOPOLOGIES {
        let mut deployment = start_deployment(topology).await;
        seed_bots(&deployment).await;
        let mut events =
            EventStream::from_request(build_post(&deployment, "TreeService/WatchTree", "")).await;
        assert_eq!(events.read_data().await["snapshot"], true);

        let role = "Writes\n\ndata: code";
        let update_request = json!({"bot": "dev", "role": role});
        fetch_json(build_post(
            &deployment,
            "TreeService/UpdateBot",
            update_request,
        ))
        .await;
        assert_eq!(events.read_data().await["events"][0]["bot"]["role"], role);

        let gateway = &mut deployment.get_server_mut(Binary::Copse).process;
        assert!(gateway.terminate().await.unwrap().success());
        assert!(!gateway.read_log().contains("outlasted"), "{gateway}");
        assert_eq!(
            events.read_final_error_reason().await,
            "ERROR_REASON_SHUTTING_DOWN"
        );
    }
}

#[tokio::test]
async fn an_idle_stream_gets_keep_alives() {
    let deployment = start_deployment(Topology::OneProcess).await;
    let mut events =
        EventStream::from_request(build_post(&deployment, "TreeService/WatchTree", "")).await;
    events.read_data().await;
    assert_eq!(events.read_block().await.unwrap(), KEEP_ALIVE);
}

#[tokio::test]
async fn the_check_stream_responds_in_order_up_to_its_first_failure() {
    for topology in TOPOLOGIES {
        let deployment = start_deployment(topology).await;
        seed_bots(&deployment).await;
        let stream_checks = |checks: Value| {
            EventStream::from_request(build_post(
                &deployment,
                "PolicyService/StreamCheckSend",
                checks,
            ))
        };
        let build_check = |sender| json!({"sender": sender, "target": "dev"});

        let mut events = stream_checks(json!([build_check("chief"), build_check("dev")])).await;
        assert_eq!(events.read_data().await["verdict"], "VERDICT_ALLOW");
        assert_eq!(events.read_data().await["verdict"], "VERDICT_DENY");
        assert_eq!(events.read_block().await, None);

        let mut events = stream_checks(json!([
            build_check("chief"),
            build_check(""),
            build_check("chief")
        ]))
        .await;
        assert_eq!(events.read_data().await["verdict"], "VERDICT_ALLOW");
        assert_eq!(
            events.read_final_error_reason().await,
            "ERROR_REASON_INVALID_REQUEST"
        );
    }
}
