//! Subnets and ports.

use ipnet::IpNet;
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Client, Failure, Found, Service::Neutron, parse_field};

#[derive(Deserialize)]
pub(crate) struct Subnet {
    pub id: String,
    pub network_id: String,
    pub cidr: IpNet,
}

#[derive(Deserialize)]
pub(crate) struct Port {
    pub id: String,
    pub name: String,
    pub description: Option<String>,
    /// The server that has it, or nothing.
    pub device_id: String,
}

impl Client {
    pub(crate) async fn subnet(&self, id: &str) -> Result<Option<Subnet>, Failure> {
        let url = self.url(Neutron, &["subnets", id]).await?;
        let answer = self.call(Neutron, Method::GET, url, |request| request).await.found()?;
        answer.map(|answer| parse_field(&answer, "subnet")).transpose()
    }

    /// The project's ports, or those of them with `name`.
    pub(crate) async fn ports(&self, name: Option<&str>) -> Result<Vec<Port>, Failure> {
        let project = self.project().await?;
        let filter = [("project_id", Some(&*project)), ("name", name)];
        let customize = |request: RequestBuilder| request.query(&filter);
        let mut ports: Vec<Port> = self.list(Neutron, &["ports"], "ports", customize).await?;
        ports.retain(|port| name.is_none_or(|name| name == port.name));
        Ok(ports)
    }

    pub(crate) async fn create_port(&self, fields: Value) -> Result<Port, Failure> {
        self.write_port(Method::POST, &["ports"], fields).await
    }

    pub(crate) async fn describe_port(&self, id: &str, text: &str) -> Result<Port, Failure> {
        self.write_port(Method::PUT, &["ports", id], json!({ "description": text })).await
    }

    pub(crate) async fn delete_port(&self, id: &str) -> Result<(), Failure> {
        self.delete(Neutron, &["ports", id]).await
    }

    async fn write_port(
        &self,
        method: Method,
        path: &[&str],
        port: Value,
    ) -> Result<Port, Failure> {
        let url = self.url(Neutron, path).await?;
        let body = json!({ "port": port });
        parse_field(&self.call(Neutron, method, url, |request| request.json(&body)).await?, "port")
    }
}
