//! The validating webhooks: one for clusters and pools, and one for Metal3's kinds.

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    routing::post,
};
use hangar_validation::Problems;
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    bare_metal::{self, Validator},
    hosting, warnings,
};

/// A review holds an object twice, and the API server takes objects of up to 3 MiB.
const MAX_REVIEW_BYTES: usize = 7 << 20;

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    uid: String,
    #[serde(default)]
    object: Value,
    /// Null on creation.
    #[serde(default)]
    old_object: Value,
}

pub(crate) fn routes(validator: Validator) -> Router {
    Router::new()
        .route("/validate", post(review_hosting).with_state(validator.client.clone()))
        .route("/validate-bare-metal", post(review_bare_metal).with_state(validator))
        .layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
}

async fn review_hosting(
    State(client): State<Client>,
    Json(Review { request }): Json<Review>,
) -> Json<Value> {
    let hosting::ValidationResult { refused, awaited, ignored } =
        hosting::review(&client, &request.object, &request.old_object).await;
    answer(&request.uid, &refused, &warnings::of(&awaited, &ignored))
}

async fn review_bare_metal(
    State(validator): State<Validator>,
    Json(Review { request }): Json<Review>,
) -> Json<Value> {
    let bare_metal::ValidationResult { refused, ignored } =
        validator.validate(&request.object, &request.old_object).await;
    let warnings: Vec<_> = ignored.iter().map(ToString::to_string).collect();
    answer(&request.uid, &refused, &warnings)
}

fn answer(uid: &str, refused: &Problems, warnings: &[String]) -> Json<Value> {
    let response = if refused.is_empty() {
        json!({ "uid": uid, "allowed": true, "warnings": warnings })
    } else {
        let status = json!({ "code": 403, "message": refused.to_string() });
        json!({ "uid": uid, "allowed": false, "status": status })
    };
    Json(
        json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response }),
    )
}
