//! Amounts of processor, memory and everything else that pods ask for.

use std::collections::BTreeMap;

use hangar_validation::parse_thousandths;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// Requested or allocatable resources, each in thousandths of its unit. The three that every pod
/// takes have fields of their own, for speed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    /// In millicores.
    pub cpu: i64,
    /// In thousandths of a byte.
    pub memory: i64,
    /// In thousandths of a pod.
    pub pods: i64,
    /// Ephemeral storage, huge pages and devices, by resource name.
    pub other: BTreeMap<String, i64>,
}

impl Resources {
    /// Reads a Kubernetes resource list. A quantity that cannot be parsed counts as zero.
    pub fn of(list: Option<&BTreeMap<String, Quantity>>) -> Self {
        let mut resources = Self::default();
        for (name, Quantity(text)) in list.into_iter().flatten() {
            match (name.as_str(), parse_thousandths(text).unwrap_or(0)) {
                (_, 0) => {}
                ("cpu", amount) => resources.cpu = amount,
                ("memory", amount) => resources.memory = amount,
                ("pods", amount) => resources.pods = amount,
                (_, amount) => drop(resources.other.insert(name.clone(), amount)),
            }
        }
        resources
    }

    pub(super) fn covers(&self, asked: &Self) -> bool {
        // A node that is overcommitted still takes a pod that asks for nothing.
        let covers = |free: i64, asked: i64| asked == 0 || asked <= free;
        covers(self.cpu, asked.cpu)
            && covers(self.memory, asked.memory)
            && covers(self.pods, asked.pods)
            && asked.other.iter().all(|(name, n)| covers(*self.other.get(name).unwrap_or(&0), *n))
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.combine(other, i64::saturating_add);
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        self.combine(other, i64::saturating_sub);
    }

    pub(super) fn raise_to(&mut self, other: &Self) {
        self.combine(other, i64::max);
    }

    /// The percentages of `whole`'s processor and memory that this is.
    pub(super) fn share_of(&self, whole: &Self) -> [i64; 2] {
        let percent = |part: i64, whole: i64| i128::from(part) * 100 / i128::from(whole.max(1));
        [percent(self.cpu, whole.cpu), percent(self.memory, whole.memory)]
            .map(|percent| percent.try_into().unwrap_or(i64::MAX))
    }

    fn combine(&mut self, other: &Self, operation: fn(i64, i64) -> i64) {
        self.cpu = operation(self.cpu, other.cpu);
        self.memory = operation(self.memory, other.memory);
        self.pods = operation(self.pods, other.pods);
        for (name, amount) in &other.other {
            let own = self.other.entry(name.clone()).or_default();
            *own = operation(*own, *amount);
        }
    }
}
