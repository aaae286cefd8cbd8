//! Saves, lists and deletes notification endpoints.

use std::{collections::BTreeSet, sync::Arc};

use copse_core::{Error, Result, limit, text};
use copse_proto::v1::{self, ErrorReason, NotificationEvent};

use crate::{
    engine::{
        Cx, Engine,
        state::records::{DeliveryState, Endpoint, StoredSecret},
    },
    ids::EndpointId,
};

const MAX_ENDPOINTS: usize = 16;
const MAX_ENDPOINT_WORKFLOWS: usize = 256;
const DEFAULT_EVENTS: [NotificationEvent; 3] = [
    NotificationEvent::ApprovalRequested,
    NotificationEvent::RunFailed,
    NotificationEvent::PersonNeeded,
];

/// A `SaveNotificationEndpoint` call.
pub struct EndpointCommand {
    /// The request, whose URLs and secret are valid. `console_url` includes the namespace.
    pub request: v1::SaveNotificationEndpointRequest,
    /// The scheme, host and port of `request.url`.
    pub origin: String,
    /// The secret for a new endpoint, if the request has none.
    pub generated_secret: String,
}

impl Engine {
    pub fn save_endpoint(
        &mut self,
        cx: &mut Cx,
        command: &EndpointCommand,
    ) -> Result<v1::SaveNotificationEndpointResponse> {
        let request = &command.request;
        let id = EndpointId::new(text::validate_id("id", &request.id)?);
        limit::check_entry_count("workflows", request.workflows.len(), MAX_ENDPOINT_WORKFLOWS)?;
        let workflows = request.workflows.iter();
        let workflows = workflows.map(|name| Ok(self.get_workflow(name)?.id.clone()));
        let workflows = workflows.collect::<Result<_>>()?;
        let mut events: BTreeSet<_> = request.events.iter().copied().collect();
        if events
            .iter()
            .any(|&event| event == 0 || NotificationEvent::try_from(event).is_err())
        {
            return Err(Error::invalid_field(
                "events",
                "has a value that is not a NotificationEvent",
            ));
        }
        if events.is_empty() {
            events.extend(DEFAULT_EVENTS.map(i32::from));
        }
        let endpoints = &self.triggers().endpoints;
        let secret = match (request.secret.as_str(), endpoints.get(&id)) {
            ("", Some(old_endpoint)) => old_endpoint.secret.0.clone(),
            ("", None) => command.generated_secret.clone(),
            (secret, _) => secret.into(),
        };
        if !endpoints.contains_key(&id) {
            let name = "notification endpoints in a namespace";
            limit::check_stored_count(
                name,
                endpoints.len() + 1,
                MAX_ENDPOINTS,
                "delete one first",
            )?;
            self.put_delivery(cx, &id, Some(DeliveryState::default()));
        }
        let endpoint = Endpoint {
            url: StoredSecret(request.url.clone()),
            origin: command.origin.clone(),
            secret: StoredSecret(secret.clone()),
            events,
            workflows,
            console_url: request.console_url.clone(),
        };
        self.put_endpoint(cx, &id, Some(endpoint));
        Ok(v1::SaveNotificationEndpointResponse {
            endpoint: Some(self.build_endpoint_view(&id)),
            secret,
            revision: cx.get_revision(),
        })
    }

    pub fn delete_endpoint(&mut self, cx: &mut Cx, id: &EndpointId) -> Result<()> {
        self.get_endpoint(id)?;
        for key in self.triggers().outboxes.clone_keys(id) {
            self.put_notification(cx, id, key, None);
        }
        self.put_delivery(cx, id, None);
        self.put_endpoint(cx, id, None);
        Ok(())
    }

    pub fn list_endpoints(&self) -> Vec<v1::NotificationEndpoint> {
        let ids = self.triggers().endpoints.keys();
        ids.map(|id| self.build_endpoint_view(id)).collect()
    }

    pub(super) fn get_endpoint(&self, id: &EndpointId) -> Result<&Arc<Endpoint>> {
        self.triggers().endpoints.get(id).ok_or_else(|| {
            let message = format!(
                "no notification endpoint has the id {}",
                text::quote_text(id.as_str())
            );
            Error::new(ErrorReason::EndpointNotFound, message)
        })
    }

    pub(super) fn build_endpoint_view(&self, id: &EndpointId) -> v1::NotificationEndpoint {
        let rows = self.triggers();
        let (endpoint, state) = (&rows.endpoints[id], &rows.deliveries[id]);
        v1::NotificationEndpoint {
            id: id.to_string(),
            origin: endpoint.origin.clone(),
            events: endpoint.events.iter().copied().collect(),
            workflows: endpoint.workflows.iter().map(ToString::to_string).collect(),
            console_url: endpoint.console_url.clone(),
            pending_count: rows.outboxes.count(id) as u32,
            delivered_count: state.delivered_count,
            dropped_count: state.dropped_count,
            last_success_at: state.last_success_at.map(Into::into),
            last_failure_at: state.last_failure_at.map(Into::into),
            last_error: state.last_error.clone(),
        }
    }
}
