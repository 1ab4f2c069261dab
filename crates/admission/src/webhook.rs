//! The validating webhook. It admits everything, and warns.

use axum::{Json, Router, extract::DefaultBodyLimit, routing::post};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::warnings;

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

pub(crate) fn routes() -> Router {
    Router::new().route("/validate", post(review)).layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
}

async fn review(Json(Review { request }): Json<Review>) -> Json<Value> {
    let warnings = warnings::for_write(&request.object, &request.old_object);
    Json(json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": { "uid": request.uid, "allowed": true, "warnings": warnings },
    }))
}
