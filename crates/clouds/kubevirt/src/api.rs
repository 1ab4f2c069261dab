//! The Kubernetes calls that Hangar makes in the namespace of a cluster's VMs.

use std::collections::BTreeMap;

use hangar_cloud::Error;
use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, ListMeta};
use kube::{
    ResourceExt,
    api::{
        DeleteParams, DynamicObject, GetParams, ListParams, ObjectMeta, Patch, PatchParams,
        PostParams, Preconditions, TypeMeta,
    },
    core::{Request, request},
};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};

use crate::server::{Reply, Server};

pub(crate) const VM: Kind = Kind::new("kubevirt.io/v1", "VirtualMachine", "virtualmachines");
pub(crate) const VMI: Kind =
    Kind::new("kubevirt.io/v1", "VirtualMachineInstance", "virtualmachineinstances");
pub(crate) const DATA_VOLUME: Kind =
    Kind::new("cdi.kubevirt.io/v1beta1", "DataVolume", "datavolumes");
pub(crate) const SECRET: Kind = Kind::new("v1", "Secret", "secrets");
pub(crate) const SERVICE: Kind = Kind::new("v1", "Service", "services");
pub(crate) const NODE: Kind = Kind::new("v1", "Node", "nodes");
const NAMESPACE: Kind = Kind::new("v1", "Namespace", "namespaces");

const PAGE_SIZE: u32 = 500;
/// A tenant's server could page for ever.
const MAX_PAGES: usize = 200;
const MAX_LIST_BYTES: usize = 64 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Kind {
    pub(crate) api_version: &'static str,
    pub(crate) name: &'static str,
    pub(crate) plural: &'static str,
}

pub(crate) struct Api {
    pub(crate) server: Server,
    pub(crate) namespace: String,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    items: Vec<T>,
}

impl Kind {
    pub(crate) const fn new(
        api_version: &'static str,
        name: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { api_version, name, plural }
    }

    pub(crate) fn object(
        self,
        name: String,
        labels: BTreeMap<String, String>,
        data: Value,
    ) -> DynamicObject {
        DynamicObject {
            types: Some(TypeMeta { api_version: self.api_version.into(), kind: self.name.into() }),
            metadata: ObjectMeta { name: Some(name), labels: Some(labels), ..Default::default() },
            data,
        }
    }

    fn request(self, namespace: Option<&str>) -> Request {
        let root = if self.is_core() { "api" } else { "apis" };
        let scope = namespace.map(|name| format!("namespaces/{name}/")).unwrap_or_default();
        Request::new(format!("/{root}/{}/{scope}{}", self.api_version, self.plural))
    }

    fn is_core(self) -> bool {
        self.api_version == "v1"
    }

    fn page<T: DeserializeOwned>(self, reply: &Reply) -> Result<Page<T>, Error> {
        reply.parse(&format!("{}List", self.name))
    }
}

impl Api {
    pub(crate) fn new(server: Server, namespace: String) -> Self {
        Self { server, namespace }
    }

    /// The namespace whose pods Hangar is likeliest to be allowed to list.
    pub(crate) fn home_namespace(&self) -> &str {
        match &self.server {
            Server::Management(client) => client.default_namespace(),
            Server::External(_) => &self.namespace,
        }
    }

    pub(crate) async fn own_namespace(&self) -> Result<DynamicObject, Error> {
        let name = &self.namespace;
        let reply = self.send(NAMESPACE.request(None).get(name, &GetParams::default())).await?;
        if reply.has_reason("NotFound", name) {
            let server = self.server.name();
            return Err(Error::invalid(format!("{server} has no namespace {name}: create it")));
        }
        let namespace = reply.parse::<DynamicObject>(NAMESPACE.name)?;
        if namespace.uid().is_some() { Ok(namespace) } else { Err(reply.error()) }
    }

    /// Whether the server has `kind` installed. It asks `/apis`, since a 404 may come from a proxy.
    pub(crate) async fn serves(&self, kind: Kind) -> Result<bool, Error> {
        let request = http::Request::get("/apis").body(Vec::new());
        let reply = self.send(request.map_err(request::Error::BuildRequest)).await?;
        let groups = reply.parse::<APIGroupList>("APIGroupList")?.groups;
        let mut versions = groups.iter().flat_map(|group| &group.versions);
        Ok(kind.is_core() || versions.any(|served| served.group_version == kind.api_version))
    }

    pub(crate) async fn get(&self, kind: Kind, name: &str) -> Result<Option<DynamicObject>, Error> {
        let reply = self.send(self.namespaced(kind).get(name, &GetParams::default())).await?;
        if reply.has_reason("NotFound", name) { Ok(None) } else { reply.parse(kind.name).map(Some) }
    }

    /// Every object with these labels. There are none of a kind that is not installed.
    pub(crate) async fn list(&self, kind: Kind, labels: &str) -> Result<Vec<DynamicObject>, Error> {
        self.list_as(kind, labels).await
    }

    pub(crate) async fn list_as<T: DeserializeOwned>(
        &self,
        kind: Kind,
        labels: &str,
    ) -> Result<Vec<T>, Error> {
        let mut params = ListParams::default().labels(labels).limit(PAGE_SIZE);
        let mut objects = Vec::new();
        let mut bytes = 0;
        for _ in 0..MAX_PAGES {
            let reply = self.send(self.namespaced(kind).list(&params)).await?;
            if reply.code == StatusCode::NOT_FOUND && !self.serves(kind).await? {
                return Ok(Vec::new());
            }
            bytes += reply.body.len();
            if bytes > MAX_LIST_BYTES {
                break;
            }
            let page = kind.page(&reply)?;
            objects.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(objects);
            }
        }
        let server = self.server.name();
        let plural = kind.plural;
        Err(Error::transient(format!("{server} lists more {plural} than a cluster can have")))
    }

    /// Lists the first page of objects that Hangar can do without. None if the list is forbidden or
    /// the kind is not served.
    pub(crate) async fn try_list(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        fields: &str,
    ) -> Result<Option<Vec<DynamicObject>>, Error> {
        let params = ListParams::default().fields(fields).limit(PAGE_SIZE);
        let reply = self.send(kind.request(namespace).list(&params)).await?;
        match reply.code {
            StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => Ok(None),
            _ => Ok(Some(kind.page(&reply)?.items)),
        }
    }

    /// Creates the object. Returns false if one of its name exists already.
    pub(crate) async fn create(
        &self,
        kind: Kind,
        object: &DynamicObject,
        params: &PostParams,
    ) -> Result<bool, Error> {
        let reply = self
            .send(self.namespaced(kind).create(params, json!(object).to_string().into()))
            .await?;
        if reply.has_reason("AlreadyExists", &object.name_any()) {
            return Ok(false);
        }
        reply.parse::<IgnoredAny>(kind.name).map(|_| true)
    }

    pub(crate) async fn merge_patch(
        &self,
        kind: Kind,
        name: &str,
        patch: &Value,
    ) -> Result<(), Error> {
        let request =
            self.namespaced(kind).patch(name, &PatchParams::default(), &Patch::Merge(patch));
        self.send(request).await?.parse::<IgnoredAny>(kind.name).map(drop)
    }

    /// Deletes the object with this UID, and never a later one of its name. Only a read can confirm
    /// that it is gone.
    pub(crate) async fn delete(&self, kind: Kind, object: &DynamicObject) -> Result<(), Error> {
        if object.metadata.deletion_timestamp.is_some() {
            return Ok(());
        }
        let same = Preconditions { uid: object.uid(), resource_version: None };
        let name = object.name_any();
        let params = DeleteParams::background().preconditions(same);
        let reply = self.send(self.namespaced(kind).delete(&name, &params)).await?;
        let has_gone = reply.has_reason("NotFound", &name) || reply.has_reason("Conflict", &name);
        if has_gone || reply.code.is_success() { Ok(()) } else { Err(reply.error()) }
    }

    fn namespaced(&self, kind: Kind) -> Request {
        kind.request(Some(&self.namespace))
    }

    async fn send(
        &self,
        request: Result<http::Request<Vec<u8>>, request::Error>,
    ) -> Result<Reply, Error> {
        let malformed = |error| Error::invalid(format!("a name is not valid: {error}"));
        self.server.send(request.map_err(malformed)?).await
    }
}
