//! etcd's JSON gateway.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use futures::future::join_all;
use hangar_blueprint::component::EtcdMember;
use reqwest::{Certificate, Client, Identity, redirect::Policy};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Value, json};

use super::EtcdTarget;

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// For the calls that go through the whole database.
const MAINTENANCE_TIMEOUT: Duration = Duration::from_mins(5);
/// A tenant can forge a backup, and so controls everything that a restored etcd lists.
const MAX_RESPONSE_BYTES: usize = 16 << 10;
const NO_SPACE: &str = "NOSPACE";
const CORRUPT: &str = "CORRUPT";

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("etcd did not answer: {0}")]
    Unanswered(#[from] reqwest::Error),
    #[error("{0}")]
    Refused(String),
    #[error("the answer is not etcd's")]
    Malformed,
}

/// An etcd that has a quorum, as it describes itself.
#[derive(Clone, Debug)]
pub(super) struct EtcdStatus {
    pub(super) leader: EtcdMember,
    pub(super) members: Vec<Member>,
    /// Of the members that answered, by their ids.
    pub(super) statuses: BTreeMap<String, Status>,
    /// Whether raft counts a listed voter, by its id, where that has been checked.
    pub(super) votes: BTreeMap<String, bool>,
}

/// The gateway leaves out whatever is zero, and writes 64-bit numbers as text.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Member {
    #[serde(rename = "ID")]
    pub(super) id: String,
    #[serde(rename = "peerURLs")]
    pub(super) peer_urls: Vec<String>,
    /// Empty until it has first started.
    #[serde(rename = "clientURLs")]
    pub(super) client_urls: Vec<String>,
    pub(super) is_learner: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub(super) header: Header,
    pub(super) leader: Option<String>,
    #[serde(deserialize_with = "number")]
    pub(super) db_size: u64,
    #[serde(deserialize_with = "number")]
    pub(super) db_size_in_use: u64,
    pub(super) errors: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Header {
    pub(super) member_id: String,
    #[serde(deserialize_with = "number")]
    pub(super) revision: u64,
}

fn number<'de, D: Deserializer<'de>>(text: D) -> Result<u64, D::Error> {
    String::deserialize(text)?.parse().map_err(serde::de::Error::custom)
}

impl EtcdStatus {
    pub(super) fn is_out_of_space(&self) -> bool {
        self.has_alarm(NO_SPACE)
    }

    pub(super) fn is_corrupt(&self) -> bool {
        self.has_alarm(CORRUPT)
    }

    fn has_alarm(&self, alarm: &str) -> bool {
        self.statuses.values().flat_map(|status| &status.errors).any(|error| error.contains(alarm))
    }

    pub(super) fn leader_id(&self) -> Option<&str> {
        let url = self.leader.peer_url();
        Some(&self.members.iter().find(|member| member.peer_urls.contains(&url))?.id)
    }

    /// Whether it is listed as a voter while raft holds it as a learner. It cannot be promoted.
    pub(super) fn lacks_vote(&self, member: &Member) -> bool {
        self.votes.get(&member.id) == Some(&false)
    }
}

/// A client for one round, so that no connection is held between rounds.
pub(super) struct Gateway {
    client: Client,
    reachable: Vec<EtcdMember>,
}

impl Gateway {
    /// Members are dialled at their pods' addresses, since their names lag behind a restart.
    pub(super) fn new(target: &EtcdTarget) -> Result<Self, Error> {
        let identity = [&target.client.certificate, target.client.key.pem()].concat();
        let mut builder = Client::builder()
            .no_proxy()
            .redirect(Policy::none())
            .tls_certs_only(Certificate::from_pem_bundle(target.ca_bundle.as_bytes())?)
            .identity(Identity::from_pem(identity.as_bytes())?);
        let mut reachable = Vec::new();
        for slot in &target.expected.slots {
            if let Some(address) = slot.pod.as_ref().and_then(|pod| pod.address) {
                builder = builder.resolve(&slot.member.host, SocketAddr::new(address, 0));
                reachable.push(slot.member.clone());
            }
        }
        Ok(Self { client: builder.build()?, reachable })
    }

    /// Asks every member for its status, and the leader for the member list. None without a quorum.
    pub(super) async fn status(&self) -> Option<EtcdStatus> {
        let asking = self.reachable.iter().map(|member| async move {
            let status = self.call::<Status>(member, "maintenance/status", json!({}), CALL_TIMEOUT);
            Some((member, status.await.ok()?))
        });
        let answers: Vec<_> = join_all(asking).await.into_iter().flatten().collect();
        let leads = |status: &Status| status.leader.as_ref() == Some(&status.header.member_id);
        let leader = answers.iter().find(|(_, status)| leads(status))?.0.clone();

        // Only a leader that still has its quorum can answer this.
        let question = json!({ "linearizable": true });
        let mut list: Value =
            self.call(&leader, "cluster/member/list", question, CALL_TIMEOUT).await.ok()?;
        let members = serde_json::from_value(list.get_mut("members")?.take()).ok()?;
        let statuses = answers.into_iter().map(|(_, s)| (s.header.member_id.clone(), s)).collect();
        Some(EtcdStatus { leader, members, statuses, votes: BTreeMap::new() })
    }

    /// Asks the leader to `add`, `remove`, `update` or `promote` a member.
    pub(super) async fn change(
        &self,
        etcd: &EtcdStatus,
        verb: &str,
        body: Value,
    ) -> Result<(), Error> {
        let path = format!("cluster/member/{verb}");
        self.call::<Value>(&etcd.leader, &path, body, CALL_TIMEOUT).await.map(drop)
    }

    pub(super) async fn compact(&self, etcd: &EtcdStatus, revision: u64) -> Result<(), Error> {
        let body = json!({ "revision": revision.to_string(), "physical": true });
        match self.call::<Value>(&etcd.leader, "kv/compaction", body, MAINTENANCE_TIMEOUT).await {
            Err(Error::Refused(cause)) if cause.contains("has been compacted") => Ok(()),
            result => result.map(drop),
        }
    }

    pub(super) async fn defragment(&self, member: &EtcdMember) -> Result<(), Error> {
        let call =
            self.call::<Value>(member, "maintenance/defragment", json!({}), MAINTENANCE_TIMEOUT);
        call.await.map(drop)
    }

    /// Clears the alarms about space, those of members that are gone included, and no others.
    pub(super) async fn disarm(&self, etcd: &EtcdStatus) -> Result<(), Error> {
        let alarm =
            |body| self.call::<Value>(&etcd.leader, "maintenance/alarm", body, CALL_TIMEOUT);
        let raised = alarm(json!({ "action": "GET" })).await?;
        for raised in raised.get("alarms").and_then(Value::as_array).into_iter().flatten() {
            let member = raised.get("memberID");
            alarm(json!({ "action": "DEACTIVATE", "alarm": NO_SPACE, "memberID": member })).await?;
        }
        Ok(())
    }

    async fn call<T: DeserializeOwned>(
        &self,
        member: &EtcdMember,
        path: &str,
        body: Value,
        deadline: Duration,
    ) -> Result<T, Error> {
        let request = self.client.post(format!("{}/v3/{path}", member.client_url()));
        let mut response = request.json(&body).timeout(deadline).send().await?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            bytes.extend(chunk);
            if bytes.len() > MAX_RESPONSE_BYTES {
                return Err(Error::Malformed);
            }
        }
        let answer: Value = serde_json::from_slice(&bytes).map_err(|_| Error::Malformed)?;
        match answer.get("message").and_then(Value::as_str) {
            _ if response.status().is_success() => T::deserialize(answer).or(Err(Error::Malformed)),
            Some(cause) => Err(Error::Refused(cause.into())),
            None => Err(Error::Malformed),
        }
    }
}
