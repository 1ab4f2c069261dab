//! Why an API server gets no connection. It passes the message on to its user.

use std::net::IpAddr;

const MAX_REASON: usize = 400;

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the tunnel serves only CONNECT HOST:PORT")]
    Malformed,
    #[error("the tunnel carries as many connections as it can")]
    Full,
    #[error("the tunnel has not yet read the cluster's Nodes")]
    Starting,
    #[error("the cluster has no worker to carry this connection")]
    NoWorkers,
    #[error("no worker is attached to the tunnel: see the pods hangar-node-agent in kube-system")]
    NoAgents,
    #[error(
        "the node {0} is not attached to the tunnel: see its pod hangar-node-agent in kube-system"
    )]
    Detached(String),
    #[error(
        "the Nodes {} all claim {address}, and no one alone has a serving certificate for it: \
         delete those that are wrong",
        claimants.join(", ")
    )]
    Contested { address: IpAddr, claimants: Vec<String> },
    #[error("the node {node} cannot connect: {reason}")]
    Unreachable { node: String, reason: String },
    #[error("only the HostedCluster's audit webhook is reached directly")]
    NotDirect,
}

impl Refusal {
    /// Whether an agent that attaches could change the answer.
    pub(super) fn is_transient(&self) -> bool {
        matches!(self, Self::Starting | Self::NoAgents | Self::Detached(_) | Self::Contested { .. })
    }

    /// The reason goes in the status line, which is all that an API server reads.
    pub(super) fn response(&self) -> String {
        let status = match self {
            Self::Malformed => 400,
            Self::NotDirect => 403,
            Self::Unreachable { .. } => 502,
            _ => 503,
        };
        let reason = self.to_string().replace(char::is_control, " ");
        format!("HTTP/1.1 {status} {reason:.MAX_REASON$}\r\nContent-Length: 0\r\n\r\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agents_words_stay_within_one_short_line() {
        let reason = format!("a\r\nb{}", "é".repeat(4000));
        let response = Refusal::Unreachable { node: "one".into(), reason }.response();
        assert!(response.starts_with("HTTP/1.1 502 the node one cannot connect: a  b"));
        assert!(response.lines().count() == 3 && response.len() < 1000);
    }
}
