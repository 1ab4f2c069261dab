//! `hcp sizing`

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use clap::Args;
use hangar_blueprint::component::Component;
use hangar_crds::HostedCluster;
use hangar_planner::demand::{self, Resources};
use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use serde::Serialize;
use serde_json::{from_value, json};

use crate::{
    cli::pair,
    json::at,
    management::{Target, list},
    output::{Output, count, heading, table},
    plan::control_plane_of,
    releases,
};

/// Processor, memory and pods, each in thousandths.
type Capacity = [i64; 3];

const ONE_POD: i64 = 1000;
/// The count stops here, so that it always ends soon.
const MAX_COUNT: usize = 100_000;

#[derive(Args)]
pub(crate) struct Options {
    /// Of the control planes to count.
    #[arg(long, value_parser = ["HighlyAvailable", "SingleReplica"], default_value = "HighlyAvailable", value_name = "POLICY")]
    control_plane_availability_policy: String,
    /// The API requests a second that each is expected to serve.
    #[arg(long, default_value = "50", value_name = "N")]
    qps: u32,
    /// The processor cores that 1,000 requests a second take.
    #[arg(long, default_value = "9", value_name = "CORES")]
    cores_per_1000_qps: f64,
    /// The memory that they take.
    #[arg(long, default_value = "2.5", value_name = "GB")]
    gb_per_1000_qps: f64,
    /// Only management nodes with these labels.
    #[arg(long, value_parser = pair, value_delimiter = ',', value_name = "KEY=VALUE")]
    node_selector: Vec<(String, String)>,
    /// The keys of taints that the control planes would tolerate.
    #[arg(long, value_delimiter = ',', value_name = "KEY")]
    tolerate: Vec<String>,
    #[command(flatten)]
    output: Output,
}

/// A component's pods, which go on separate nodes.
#[derive(Clone, Copy)]
struct Requests {
    replicas: usize,
    each: Capacity,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Sizing {
    /// How many nodes could run a control plane's pods.
    nodes: usize,
    /// How many more control planes fit, under all limits together.
    fit: usize,
    by_requests: usize,
    by_pod_limits: usize,
    by_load: usize,
}

pub(crate) async fn run(target: &Target, options: Options) -> Result<()> {
    let management = target.connect().await?;
    let nodes = management.all::<Node>();
    let pods = management.all::<Pod>();
    let (nodes, pods) = futures::try_join!(list(&nodes, ""), list(&pods, ""))?;
    let free = options.free_capacity(nodes, pods);
    let [idle, loaded] = options.components()?;
    let count_by = |components: &[Requests], mask: Capacity| {
        let masked = |request: &Requests| Requests {
            each: zip(request.each, mask, i64::saturating_mul),
            ..*request
        };
        count_fitting(free.clone(), &components.iter().map(masked).collect::<Vec<_>>())
    };
    let sizing = Sizing {
        nodes: free.len(),
        fit: count_by(&loaded, [1, 1, 1]),
        by_requests: count_by(&idle, [1, 1, 0]),
        by_pod_limits: count_by(&idle, [0, 0, 1]),
        by_load: count_by(&loaded, [1, 1, 0]),
    };
    options.output.show(&sizing, |sizing| options.describe(sizing, &idle, &loaded))
}

impl Options {
    fn free_capacity(&self, nodes: Vec<Node>, pods: Vec<Pod>) -> Vec<Capacity> {
        let is_untolerated = |taint: &Taint| {
            taint.effect != "PreferNoSchedule" && !self.tolerate.contains(&taint.key)
        };
        let nodes = nodes.into_iter().filter_map(demand::Node::of).filter(|node| {
            let is_selected = self.node_selector.iter().all(|(k, v)| node.labels.get(k) == Some(v));
            node.is_ready
                && !node.is_cordoned
                && is_selected
                && !node.taints.iter().any(is_untolerated)
        });
        let mut free: BTreeMap<_, _> =
            nodes.map(|node| (node.name.clone(), capacity(&node.allocatable))).collect();
        for pod in pods.into_iter().filter_map(demand::Pod::of) {
            if let Some((node, asked)) = pod.placement()
                && let Some(left) = free.get_mut(node)
            {
                *left = zip(*left, capacity(asked), i64::saturating_sub);
            }
        }
        free.into_values().collect()
    }

    /// Each component's requests: first idle, and then with the expected load shared among the API
    /// servers.
    fn components(&self) -> Result<[Vec<Requests>; 2]> {
        let releases = releases::shipped()?;
        let spec = json!({
            "release": { "image": releases::newest(&releases)? },
            "platform": { "type": "None" },
            "controllerAvailabilityPolicy": self.control_plane_availability_policy,
        });
        let cluster: HostedCluster =
            from_value(json!({ "metadata": { "namespace": "a", "name": "a" }, "spec": spec }))?;
        let mut idle = Vec::new();
        let mut loaded = Vec::new();
        for (component, workload) in control_plane_of(&cluster, &releases)?.workloads {
            let requests =
                at(&workload.body, "/spec/template/spec/containers/0/resources/requests");
            let Resources { cpu, memory, .. } = Resources::of(Some(&from_value(requests.clone())?));
            let request = Requests {
                replicas: component.replicas(&cluster).try_into()?,
                each: [cpu, memory, ONE_POD],
            };
            // In thousands of requests and thousandths of a unit, which cancel.
            let share = if component == Component::ApiServer {
                f64::from(self.qps) / request.replicas as f64
            } else {
                0.0
            };
            let load = [self.cores_per_1000_qps, self.gb_per_1000_qps * 1e9, 0.0]
                .map(|rate| (rate.max(0.0) * share) as i64);
            loaded.push(Requests { each: zip(request.each, load, i64::saturating_add), ..request });
            idle.push(request);
        }
        Ok([idle, loaded])
    }

    fn describe(&self, sizing: &Sizing, idle: &[Requests], loaded: &[Requests]) -> String {
        let total = |components: &[Requests]| {
            let all = components
                .iter()
                .flat_map(|request| std::iter::repeat_n(request.each, request.replicas));
            all.fold([0; 3], |sum, each| zip(sum, each, i64::saturating_add))
        };
        let size = |[cpu, memory, _]: Capacity| {
            format!("{:.2} cores, {} MiB", cpu as f64 / 1000.0, (memory / 1000) >> 20)
        };
        let [.., pods] = total(idle);
        let rows = [
            heading("BY FIT EACH"),
            vec!["requests".into(), sizing.by_requests.to_string(), size(total(idle))],
            vec![
                "pod limits".into(),
                sizing.by_pod_limits.to_string(),
                format!("{} pods", pods / ONE_POD),
            ],
            vec![
                format!("load of {} requests a second", self.qps),
                sizing.by_load.to_string(),
                size(total(loaded)),
            ],
        ];
        let spread =
            idle.iter().map(|request| request.replicas).max().filter(|&most| most > sizing.nodes);
        let spread =
            spread.map(|most| format!(" Each needs {}.", count(most, "node"))).unwrap_or_default();
        let planes = count(
            sizing.fit,
            &format!("more {} control plane", self.control_plane_availability_policy),
        );
        format!(
            "There is room for {planes} on {}.{spread}\n\n{}",
            count(sizing.nodes, "usable node"),
            table(rows)
        )
    }
}

/// Places control planes until one does not fit. Like the scheduler, it prefers the emptiest nodes.
fn count_fitting(mut free: Vec<Capacity>, components: &[Requests]) -> usize {
    let mut place = |&Requests { replicas, each }: &Requests| {
        let times = |left: &Capacity| {
            left.iter().zip(each).filter_map(|(left, asked)| left.checked_div(asked)).min()
        };
        if replicas > free.len() {
            return false;
        }
        free.select_nth_unstable_by_key(replicas.saturating_sub(1), |left| Reverse(times(left)));
        free.iter_mut().take(replicas).all(|left| {
            let fits = times(left).is_none_or(|times| times >= 1);
            *left = zip(*left, each, i64::saturating_sub);
            fits
        })
    };
    (0..MAX_COUNT).take_while(|_| components.iter().all(&mut place)).count()
}

fn capacity(resources: &Resources) -> Capacity {
    [resources.cpu, resources.memory, resources.pods]
}

fn zip([a, b, c]: Capacity, [x, y, z]: Capacity, operation: fn(i64, i64) -> i64) -> Capacity {
    [operation(a, x), operation(b, y), operation(c, z)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_need_nodes_of_their_own_and_the_scarcest_resource_decides() {
        let spread = [Requests { replicas: 3, each: [1, 1, 1] }];
        assert_eq!(count_fitting(vec![[100; 3]; 2], &spread), 0);
        assert_eq!(count_fitting(vec![[100; 3], [100; 3], [100, 4, 100]], &spread), 4);
        assert_eq!(count_fitting(vec![[3; 3]; 4], &spread), 4);
        let pair =
            [Requests { replicas: 1, each: [3, 0, 0] }, Requests { replicas: 1, each: [1, 0, 0] }];
        assert_eq!(count_fitting(vec![[9, -5, 0], [-1, 0, 0]], &pair), 2);
    }
}
