//! Amazon's query protocol: a signed form goes out, and XML comes back.

use std::{collections::BTreeMap, fmt::Display, time::SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use hangar_cloud::{Error, Http, HttpResponse};
use quick_xml::{Reader, events::Event};
use reqwest::{Method, header::CONTENT_TYPE};
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use crate::{
    Keys,
    endpoints::{Endpoints, Service},
    error::{ApiError, Failure},
};

const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";

/// One call to EC2 or STS. It has no `Debug`, as it may hold user data or a token.
#[derive(Clone)]
pub(crate) struct Query {
    pub(crate) service: Service,
    pub(crate) action: &'static str,
    parameters: BTreeMap<String, String>,
    filters: usize,
}

/// Signs and sends calls to one region's endpoints.
pub(crate) struct RegionClient {
    pub(crate) http: Http,
    pub(crate) endpoints: Endpoints,
}

impl Query {
    pub(crate) fn ec2(action: &'static str) -> Self {
        Self::new(Service::Ec2, action).with("Version", "2016-11-15")
    }

    pub(crate) fn sts(action: &'static str) -> Self {
        Self::new(Service::Sts, action).with("Version", "2011-06-15")
    }

    fn new(service: Service, action: &'static str) -> Self {
        Self { service, action, parameters: BTreeMap::new(), filters: 0 }.with("Action", action)
    }

    pub(crate) fn with(mut self, name: impl Into<String>, value: impl Display) -> Self {
        self.parameters.insert(name.into(), value.to_string());
        self
    }

    pub(crate) fn with_optional(
        self,
        name: impl Into<String>,
        value: Option<impl Display>,
    ) -> Self {
        match value {
            Some(value) => self.with(name, value),
            None => self,
        }
    }

    pub(crate) fn with_list(self, name: &str, values: impl IntoIterator<Item: Display>) -> Self {
        let numbered = values.into_iter().zip(1..);
        numbered.fold(self, |query, (value, n)| query.with(format!("{name}.{n}"), value))
    }

    pub(crate) fn filter(mut self, name: &str, values: impl IntoIterator<Item: Display>) -> Self {
        self.filters += 1;
        let filter = format!("Filter.{}", self.filters);
        self.with(format!("{filter}.Name"), name).with_list(&format!("{filter}.Value"), values)
    }

    pub(crate) fn tagged(self, key: &str, value: &str) -> Self {
        self.filter(&format!("tag:{key}"), [value])
    }
}

impl RegionClient {
    /// Returns the action's own answer, and its size in bytes.
    pub(crate) async fn exchange<T: DeserializeOwned>(
        &self,
        query: &Query,
        keys: Option<&Keys>,
    ) -> Result<(T, usize), Failure> {
        let url = self.endpoints.url(query.service);
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&query.parameters)
            .finish();
        let mut request = self.http.request(Method::POST, url.clone()).header(CONTENT_TYPE, FORM);
        if let Some(keys) = keys {
            let unusable = || Error::invalid("the credentials cannot sign a call: copy them again");
            for (name, value) in self.signature(query.service, &form, keys).ok_or_else(unusable)? {
                request = request.header(name, value);
            }
        }
        let answer = self.http.send(request.body(form)).await?;
        Ok((read(query, &answer)?, answer.body.len()))
    }

    /// The headers that Signature Version 4 adds.
    fn signature(&self, to: Service, form: &str, keys: &Keys) -> Option<Vec<(String, String)>> {
        let identity =
            Credentials::new(&keys.id, &keys.secret, keys.session_token.clone(), None, "hangar")
                .into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.endpoints.region)
            .name(to.name())
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .ok()?;
        let url = self.endpoints.url(to).as_str();
        let headers = [("content-type", FORM)];
        let body = SignableBody::Bytes(form.as_bytes());
        let request = SignableRequest::new("POST", url, headers.into_iter(), body).ok()?;
        let (additions, _) = sign(request, &parameters.into()).ok()?.into_parts();
        Some(additions.headers().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// A proxy's page can be well-formed XML too, and must not pass for an empty list.
fn read<T: DeserializeOwned>(query: &Query, answer: &HttpResponse) -> Result<T, Failure> {
    let xml = str::from_utf8(&answer.body).unwrap_or_default();
    if !answer.status.is_success() {
        let api_error = ApiError::read(query, answer.status, xml);
        return Err(api_error.map_or_else(|| answer.unexpected().into(), Failure::Refused));
    }
    let is_own = has_root(xml, &format!("{}Response", query.action));
    let body = is_own.then(|| quick_xml::de::from_str(xml).ok()).flatten();
    body.ok_or_else(|| answer.unexpected().into())
}

fn has_root(xml: &str, name: &str) -> bool {
    let mut reader = Reader::from_str(xml);
    loop {
        match reader.read_event() {
            Ok(Event::Start(root) | Event::Empty(root)) => {
                return root.local_name().as_ref() == name;
            }
            Ok(Event::Eof) | Err(_) => return false,
            Ok(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_corrupt_answer_does_no_harm() {
        use crate::model::{Page, Reservation};

        let sample = "<DescribeInstancesResponse><reservationSet><item><instancesSet><item>\
        <instanceId>i-1</instanceId><instanceState><name>running</name></instanceState>\
        <placement><availabilityZone>a</availabilityZone></placement><ipAddress>10.0.0.1</ipAddress>\
        <tagSet><item><key>k&amp;</key></item></tagSet></item></instancesSet></item></reservationSet>\
        <Error><Code>Throttling</Code><Message>m</Message></Error></DescribeInstancesResponse>";
        hangar_generators::text(sample, 1 << 20, |xml| {
            let api_error =
                ApiError::read(&Query::ec2("DescribeInstances"), Default::default(), xml);
            let error =
                api_error.map(|api_error| hangar_cloud::Error::from(Failure::Refused(api_error)));
            let launches =
                quick_xml::de::from_str::<Page<Reservation>>(xml).map(|page| page.set.items);
            let instances = launches.into_iter().flatten().flat_map(|it| it.instances_set.items);
            let addresses = instances.flat_map(|instance| instance.addresses()).count();
            has_root(xml, "DescribeInstancesResponse") && error.is_some() && addresses == 1
        });
    }
}
