//! The `ChannelService` implementation.

mod read;
mod target;
mod watch;

use copse_core::{Identity, Result};
use copse_proto::v1::{channel_service_server::ChannelService, *};
use copse_store::{Call, Store};
use copse_tree_core::{
    channels::{Actor, AgentId, Channels, Cx},
    roster::Roster,
};
use prost::{Message, Name};
use tonic::{Request, Response};

use self::{read::ChannelReader, target::WriteRequest};
use super::{ResponseStream, RpcResult, parse};

pub struct ChannelApi {
    pub store: Store<Channels>,
    /// The roster store, used to resolve the agent ids in requests and to evaluate the send policy.
    pub roster: Store<Roster>,
}

impl ChannelApi {
    async fn run_command<Q: WriteRequest + Name + 'static, R: Message + Default + 'static>(
        &self,
        request: Request<Q>,
        command: fn(&mut Channels, &mut Cx, &Actor, &Q) -> Result<R>,
    ) -> RpcResult<R> {
        self.run_command_for_call(
            copse_server::parse_call(&request)?,
            request.into_inner(),
            command,
        )
        .await
    }

    /// Like `run_command`, but exempt from the quota. Commands that advance work in progress use
    /// it.
    async fn run_quota_exempt_command<
        Q: WriteRequest + Name + 'static,
        R: Message + Default + 'static,
    >(
        &self,
        request: Request<Q>,
        command: fn(&mut Channels, &mut Cx, &Actor, &Q) -> Result<R>,
    ) -> RpcResult<R> {
        let call = copse_server::parse_call(&request)?.with_quota_exemption();
        self.run_command_for_call(call, request.into_inner(), command)
            .await
    }

    async fn run_command_for_call<
        Q: WriteRequest + Name + 'static,
        R: Message + Default + 'static,
    >(
        &self,
        call: Call,
        request: Q,
        command: fn(&mut Channels, &mut Cx, &Actor, &Q) -> Result<R>,
    ) -> RpcResult<R> {
        // A command accesses only one channel tree, whose size is bounded, so it can run inline.
        let call = call.with_short_commands();
        let actor = self.build_actor(&call, request.get_target()).await?;
        let apply_command =
            move |channels: &mut _, cx: &mut _| command(channels, cx, &actor, &request);
        Ok(Response::new(self.store.write(&call, apply_command).await?))
    }

    /// Builds the caller's `Actor`, with the identity and send permission of the agent `target`.
    async fn build_actor(&self, call: &Call, target: Option<&str>) -> Result<Actor> {
        let mut actor = Actor::from_caller(call.identity.as_ref().map(Identity::as_key))?;
        if let Some(target) = target {
            let roster = self.roster.read(&call.namespace).await?;
            actor.target = Some(AgentId(roster.get_identity(target)));
            actor.send_denial = call
                .caller
                .as_ref()
                .and_then(|caller| roster.get_channel_denial(caller, target));
        }
        Ok(actor)
    }

    async fn create_reader<Q: Name>(&self, request: &Request<Q>) -> Result<ChannelReader> {
        self.build_reader(copse_server::parse_call(request)?, None)
            .await
    }

    async fn build_reader(&self, call: Call, target: Option<&str>) -> Result<ChannelReader> {
        Ok(ChannelReader {
            actor: self.build_actor(&call, target).await?,
            snapshot: self.store.read(&call.namespace).await?,
            store: self.store.clone(),
            namespace: call.namespace,
        })
    }
}

#[tonic::async_trait]
impl ChannelService for ChannelApi {
    async fn open_channel(
        &self,
        request: Request<OpenChannelRequest>,
    ) -> RpcResult<OpenChannelResponse> {
        self.run_command(request, Channels::open_channel).await
    }

    async fn join_channel(
        &self,
        request: Request<JoinChannelRequest>,
    ) -> RpcResult<JoinChannelResponse> {
        self.run_command(request, Channels::join_channel).await
    }

    async fn add_concept(
        &self,
        request: Request<AddConceptRequest>,
    ) -> RpcResult<AddConceptResponse> {
        self.run_command(request, Channels::add_concept).await
    }

    async fn start_concept(
        &self,
        request: Request<StartConceptRequest>,
    ) -> RpcResult<StartConceptResponse> {
        self.run_quota_exempt_command(request, Channels::start_concept)
            .await
    }

    async fn spawn_channel(
        &self,
        request: Request<SpawnChannelRequest>,
    ) -> RpcResult<SpawnChannelResponse> {
        self.run_command(request, Channels::spawn_channel).await
    }

    async fn finish_concept(
        &self,
        request: Request<FinishConceptRequest>,
    ) -> RpcResult<FinishConceptResponse> {
        self.run_quota_exempt_command(request, Channels::finish_concept)
            .await
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> RpcResult<HeartbeatResponse> {
        self.run_quota_exempt_command(request, Channels::handle_heartbeat)
            .await
    }

    async fn reclaim(&self, request: Request<ReclaimRequest>) -> RpcResult<ReclaimResponse> {
        self.run_quota_exempt_command(request, Channels::reclaim_concepts)
            .await
    }

    async fn handoff(&self, request: Request<HandoffRequest>) -> RpcResult<HandoffResponse> {
        self.run_quota_exempt_command(request, Channels::handle_handoff)
            .await
    }

    async fn post_event(&self, request: Request<PostEventRequest>) -> RpcResult<PostEventResponse> {
        self.run_quota_exempt_command(request, Channels::post_event)
            .await
    }

    async fn get_channel(
        &self,
        request: Request<GetChannelRequest>,
    ) -> RpcResult<GetChannelResponse> {
        let reader = self.create_reader(&request).await?;
        Ok(Response::new(reader.get_channel(request.get_ref()).await?))
    }

    async fn get_concept(
        &self,
        request: Request<GetConceptRequest>,
    ) -> RpcResult<GetConceptResponse> {
        let reader = self.create_reader(&request).await?;
        Ok(Response::new(reader.get_concept(request.get_ref()).await?))
    }

    async fn get_lineage(
        &self,
        request: Request<GetLineageRequest>,
    ) -> RpcResult<GetLineageResponse> {
        let reader = self.create_reader(&request).await?;
        Ok(Response::new(reader.get_lineage(request.get_ref()).await?))
    }

    async fn list_channels(
        &self,
        request: Request<ListChannelsRequest>,
    ) -> RpcResult<ListChannelsResponse> {
        let reader = self.create_reader(&request).await?;
        Ok(Response::new(
            reader.list_channels(request.get_ref()).await?,
        ))
    }

    async fn list_concepts(
        &self,
        request: Request<ListConceptsRequest>,
    ) -> RpcResult<ListConceptsResponse> {
        let owner = parse::filter_non_empty(&request.get_ref().owner);
        let reader = self
            .build_reader(copse_server::parse_call(&request)?, owner)
            .await?;
        Ok(Response::new(
            reader.list_concepts(request.get_ref()).await?,
        ))
    }

    async fn list_events(
        &self,
        request: Request<ListEventsRequest>,
    ) -> RpcResult<ListEventsResponse> {
        let reader = self.create_reader(&request).await?;
        Ok(Response::new(reader.list_events(request.get_ref()).await?))
    }

    type WatchChannelStream = ResponseStream<WatchChannelResponse>;

    async fn watch_channel(
        &self,
        request: Request<WatchChannelRequest>,
    ) -> RpcResult<Self::WatchChannelStream> {
        let reader = self.create_reader(&request).await?;
        Ok(Response::new(
            watch::watch_channel(reader, request.get_ref()).await?,
        ))
    }
}
