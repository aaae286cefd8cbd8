//! The `LeaseService` implementation.

use std::sync::Arc;

use copse_core::{Error, Identity, Result, limit, text};
use copse_proto::v1::{
    self, LeaseBotsRequest, LeaseBotsResponse, ReleaseBotsRequest, ReleaseBotsResponse,
    ResolveBotsRequest, ResolveBotsResponse, RunLease, lease_service_server::LeaseService,
};
use copse_runtime::run_blocking;
use copse_tree_core::roster::{Lease, LeasedBot, Roster, RunId};
use smol_str::SmolStr;
use tonic::{Request, Response};

use super::{Api, RpcResult, audit, parse};

/// The maximum number of runs in a call, bots or `capped_by` entries in a lease, and connectors of
/// a bot.
const MAX_ITEMS: usize = 1024;

#[tonic::async_trait]
impl LeaseService for Api {
    async fn list_tree_audit_events(
        &self,
        request: Request<v1::ListTreeAuditEventsRequest>,
    ) -> RpcResult<v1::ListTreeAuditEventsResponse> {
        audit::list_events(self, request).await
    }

    async fn set_tree_audit_retention(
        &self,
        request: Request<v1::SetTreeAuditRetentionRequest>,
    ) -> RpcResult<v1::SetTreeAuditRetentionResponse> {
        audit::set_retention(self, request).await
    }

    async fn lease_bots(&self, request: Request<LeaseBotsRequest>) -> RpcResult<LeaseBotsResponse> {
        let call = copse_server::parse_call(&request)?
            .with_short_commands()
            .with_quota_exemption();
        limit::check_batch_size("leases", request.get_ref().leases.len(), MAX_ITEMS)?;
        let leases = parse::parse_each("leases", &request.get_ref().leases, parse_run_lease)?;
        let write_future = self.store.write(&call, move |roster, cx| {
            let mut withheld_connectors = Vec::new();
            for request in &leases {
                let (run, lease) = (&request.run, &request.to_lease(roster));
                roster.grant_lease(cx, run, lease);
                let connectors = roster.list_withheld_connectors(lease);
                if !connectors.is_empty() {
                    let run_id = run.into();
                    withheld_connectors.push(v1::WithheldConnectors { run_id, connectors });
                }
            }
            let revision = cx.get_revision();
            Ok(LeaseBotsResponse {
                revision,
                withheld: withheld_connectors,
                omitted: Vec::new(),
            })
        });
        Ok(Response::new(write_future.await?))
    }

    async fn release_bots(
        &self,
        request: Request<ReleaseBotsRequest>,
    ) -> RpcResult<ReleaseBotsResponse> {
        let call = copse_server::parse_call(&request)?
            .with_short_commands()
            .with_quota_exemption();
        limit::check_batch_size("run_ids", request.get_ref().run_ids.len(), MAX_ITEMS)?;
        let run_ids = parse::parse_each("run_ids", &request.get_ref().run_ids, |id| {
            parse_run_id("", id)
        })?;
        let write_future = self.store.write(&call, move |roster, cx| {
            for run_id in &run_ids {
                roster.release_lease(cx, run_id);
            }
            let revision = cx.get_revision();
            Ok(ReleaseBotsResponse { revision })
        });
        Ok(Response::new(write_future.await?))
    }

    async fn resolve_bots(
        &self,
        request: Request<ResolveBotsRequest>,
    ) -> RpcResult<ResolveBotsResponse> {
        let (namespace, request) = (
            copse_server::parse_namespace(request.metadata())?,
            request.get_ref(),
        );
        limit::check_batch_size("bots", request.bots.len(), MAX_ITEMS)?;
        let roster = self.store.read(&namespace).await?;
        let bots = match request.suggestion_scope {
            Some(_) => run_blocking(|| roster.resolve_bots(request)),
            None => roster.resolve_bots(request),
        };
        Ok(Response::new(ResolveBotsResponse {
            bots,
            omitted: Vec::new(),
        }))
    }
}

/// A validated `RunLease`.
struct LeaseRequest {
    run: RunId,
    version: u64,
    bots: Vec<LeasedBot>,
    /// Each bot id, with its incarnation if the request specified one.
    capped_by: Vec<(SmolStr, Option<SmolStr>)>,
}

impl LeaseRequest {
    fn to_lease(&self, roster: &Roster) -> Arc<Lease> {
        let capped_by = self
            .capped_by
            .iter()
            .map(|(id, incarnation)| match incarnation {
                Some(incarnation) => Identity::new(id, incarnation),
                None => roster.get_identity(id),
            });
        Arc::new(Lease::new(
            self.version,
            self.bots.clone(),
            capped_by.collect(),
        ))
    }
}

fn parse_run_lease(lease: &RunLease) -> Result<LeaseRequest> {
    let run_id = parse_run_id("run_id", &lease.run_id)?;
    limit::check_entry_count("bots", lease.bots.len(), MAX_ITEMS)?;
    limit::check_entry_count("capped_by", lease.capped_by.len(), MAX_ITEMS)?;
    let mut incarnations = lease.capped_by_incarnations.iter().map(SmolStr::new);
    Ok(LeaseRequest {
        run: run_id,
        version: lease.version,
        bots: parse::parse_each("bots", &lease.bots, parse_leased_bot)?,
        capped_by: parse::parse_each("capped_by", &lease.capped_by, |id| {
            Ok((text::validate_id("", id)?.into(), incarnations.next()))
        })?,
    })
}

fn parse_leased_bot(bot: &v1::LeasedBot) -> Result<LeasedBot> {
    limit::check_entry_count("connectors", bot.connectors.len(), MAX_ITEMS)?;
    Ok(LeasedBot {
        node: text::validate_id("node_id", &bot.node_id)?.into(),
        connectors: bot.connectors.iter().map(SmolStr::new).collect(),
    })
}

fn parse_run_id(field: &str, id: &str) -> Result<RunId> {
    if text::validate_id(field, id)?.contains(':') {
        let description = "must not contain ':', which ends it within a run bot's id";
        return Err(Error::invalid_field(field, description));
    }
    Ok(id.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_list_of_a_lease_is_bounded() {
        let find_invalid_field = |bot_count, connector_count, cap_count| {
            let bot = v1::LeasedBot {
                node_id: "node".into(),
                connectors: vec!["mail".into(); connector_count],
            };
            let lease = RunLease {
                run_id: "run".into(),
                version: 1,
                bots: vec![bot; bot_count],
                capped_by: vec!["boss".into(); cap_count],
                ..RunLease::default()
            };
            Some(parse_run_lease(&lease).err()?.violations.remove(0).field)
        };
        assert_eq!(find_invalid_field(MAX_ITEMS, 1, MAX_ITEMS), None);
        assert_eq!(find_invalid_field(1, MAX_ITEMS, 1), None);
        assert_eq!(find_invalid_field(MAX_ITEMS + 1, 1, 1).unwrap(), "bots");
        assert_eq!(
            find_invalid_field(1, MAX_ITEMS + 1, 1).unwrap(),
            "bots[0].connectors"
        );
        assert_eq!(
            find_invalid_field(1, 1, MAX_ITEMS + 1).unwrap(),
            "capped_by"
        );
    }
}
