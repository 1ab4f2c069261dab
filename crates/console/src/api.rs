//! The JSON endpoints. Whatever changes something, or gives a secret, is a POST.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};

use crate::{
    Actions, Failure, Plan, Rendering, Size, Upgrade,
    form::{Form, Selection, Submission, release_names},
    name::NamespacedName,
};

type SharedActions = State<Arc<dyn Actions>>;
type JsonResult<T> = Result<Json<T>, Failure>;

pub(crate) fn routes(actions: Arc<dyn Actions>) -> Router {
    Router::new()
        .route("/releases", get(releases))
        .route("/form", get(form))
        .route("/render", post(render))
        .route("/create", post(create))
        .route("/scale", post(scale))
        .route("/upgrade", post(upgrade))
        .route("/kubeconfig", post(kubeconfig))
        .with_state(actions)
}

async fn releases(State(actions): SharedActions) -> JsonResult<Vec<String>> {
    Ok(Json(release_names(actions.releases().await?)))
}

async fn form(
    State(actions): SharedActions,
    Query(selection): Query<Selection>,
) -> JsonResult<Form> {
    selection.form(&actions.releases().await?).map(Json)
}

async fn render(
    State(actions): SharedActions,
    Json(form): Json<Submission>,
) -> JsonResult<Rendering> {
    let releases = actions.releases().await?;
    actions.render(&form.order(&releases)?, &releases).map(Json)
}

async fn create(State(actions): SharedActions, Json(form): Json<Submission>) -> JsonResult<()> {
    let releases = actions.releases().await?;
    let order = form.order(&releases)?;
    run_detached(async move { actions.create(&order, &releases).await }).await
}

async fn scale(
    State(actions): SharedActions,
    Query(pool): Query<NamespacedName>,
    Json(size): Json<Size>,
) -> JsonResult<()> {
    actions.scale(pool.namespace.as_str(), pool.name.as_str(), size).await.map(Json)
}

async fn upgrade(
    State(actions): SharedActions,
    Query(cluster): Query<NamespacedName>,
    Json(upgrade): Json<Upgrade>,
) -> JsonResult<Plan> {
    run_detached(async move { actions.upgrade(&cluster.id(), &upgrade).await }).await
}

async fn kubeconfig(
    State(actions): SharedActions,
    Query(cluster): Query<NamespacedName>,
) -> JsonResult<String> {
    actions.kubeconfig(&cluster.id()).await.map(Json)
}

/// Closing the tab drops its handler, which must not stop a change between two writes.
async fn run_detached<T: Send + 'static>(
    change: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> JsonResult<T> {
    tokio::spawn(change).await.map_err(|error| Failure::Refused(error.to_string()))?.map(Json)
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Self::Malformed(text) => (StatusCode::BAD_REQUEST, text).into_response(),
            Self::Refused(text) => (StatusCode::CONFLICT, text).into_response(),
        }
    }
}
