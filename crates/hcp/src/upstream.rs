//! Flags of HyperShift's `hcp` that mean nothing here. Scripts may pass them, and get a warning.
//!
//! A flag that stands for a field of a manifest is not among them: it sets that field, and the table
//! of fields then says what becomes of it.

use std::ffi::OsString;

use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::cli::switch;

struct Unused {
    command: &'static [&'static str],
    /// The flags' names. One that takes a value ends in `=`.
    flags: &'static [&'static str],
    why: &'static str,
}

const CLUSTER: &[&str] = &["create", "cluster"];
const KUBEVIRT: &[&str] = &["create", "cluster", "kubevirt"];
const AWS: &[&str] = &["create", "cluster", "aws"];
const INFRA: &[&str] = &["create", "infra", "aws"];
const DESTROY: &[&str] = &["destroy", "cluster"];
const DESTROY_INFRA: &[&str] = &["destroy", "infra", "aws"];

const NO_DNS: &str = "no DNS zone is made";
const NO_PROXY: &str = "no proxy is made: workers go out through a NAT gateway";
const NO_IAM: &str = "no IAM role or provider is made";
const DOMAIN: &[&str] = &["base-domain=", "base-domain-prefix="];
const PROXY: &[&str] = &["enable-proxy", "enable-secure-proxy", "proxy-vpc-endpoint-service-name="];

const fn unused(
    command: &'static [&'static str],
    flags: &'static [&'static str],
    why: &'static str,
) -> Unused {
    Unused { command, flags, why }
}

#[rustfmt::skip]
const UNUSED: &[Unused] = &[
    unused(CLUSTER, &["release-stream="], "name a release with --release-image"),
    unused(CLUSTER, &["olm-catalog-placement=", "olm-disable-default-sources"], "there is no Operator Lifecycle Manager"),
    unused(CLUSTER, &["feature-set="], "Kubernetes' default feature gates apply"),
    unused(CLUSTER, &["enable-cluster-capabilities=", "disable-cluster-capabilities="], "none of OpenShift's optional components runs"),
    unused(CLUSTER, &["disable-multi-network", "ovn-kubernetes-mtu="], "neither Multus nor OVN runs"),
    unused(CLUSTER, &["version-check"], "hcp need not have the operator's version"),
    unused(CLUSTER, &["generate-ssh"], "no key is made: run ssh-keygen, and give --ssh-key"),
    unused(KUBEVIRT, &["infra-storage-class-mapping=", "infra-volumesnapshot-class-mapping="], "install the storage driver with spec.storageDriver, and give it StorageClasses of your own"),
    unused(AWS, PROXY, NO_PROXY),
    unused(AWS, &["use-rosa-managed-policies", "shared-role"], NO_IAM),
    unused(AWS, &["private-zones-in-cluster-account"], NO_DNS),
    unused(AWS, &["multi-arch"], "each pool has its own architecture"),
    unused(AWS, &["auto-node"], "Karpenter does not run"),
    unused(INFRA, DOMAIN, NO_DNS),
    unused(INFRA, PROXY, NO_PROXY),
    unused(INFRA, &["name="], "--infra-id names everything"),
    unused(DESTROY, DOMAIN, NO_DNS),
    unused(DESTROY, &["preserve-iam"], NO_IAM),
    unused(DESTROY, &["aws-infra-grace-period="], "each step has a deadline of its own"),
    unused(DESTROY_INFRA, DOMAIN, NO_DNS),
    unused(DESTROY_INFRA, &["name="], "--infra-id names everything"),
];

/// Empty is upstream's default for these, so a script passes an unset variable to mean none.
#[rustfmt::skip]
const MAY_BE_EMPTY: &[&str] = &[
    "--additional-trust-bundle", "--api-server-address", "--base-domain", "--etcd-storage-class",
    "--etcd-storage-size", "--external-dns-domain", "--image-content-sources",
    "--infra-availability-policy", "--infra-id", "--infra-kubeconfig-file", "--infra-namespace",
    "--instance-profile", "--instance-type", "--kms-key-arn", "--machine-cidr",
    "--node-upgrade-type", "--pausedUntil", "--pull-secret", "--root-volume-kms-key",
    "--root-volume-storage-class", "--ssh-key", "--subnet-id",
];

pub(crate) fn without_empty_flags(words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut words = words.into_iter().peekable();
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        let text = word.to_str().unwrap_or_default();
        let is_empty = match text.strip_suffix('=') {
            Some(flag) => MAY_BE_EMPTY.contains(&flag),
            None => MAY_BE_EMPTY.contains(&text) && words.next_if(|next| next.is_empty()).is_some(),
        };
        if !is_empty {
            kept.push(word);
        }
    }
    kept
}

/// Adds the unused flags to `command`, hidden from its help.
pub(crate) fn accept(command: Command) -> Command {
    UNUSED.iter().fold(command, |command, unused| add(command, unused.command, unused.flags))
}

fn add(command: Command, path: &[&str], flags: &[&'static str]) -> Command {
    let hidden = |flag: &&'static str| {
        let name = flag.trim_end_matches('=');
        let arg = Arg::new(name).long(name).action(ArgAction::Set).global(true).hide(true);
        if name == *flag { switch(arg) } else { arg }
    };
    match path {
        [] => command.args(flags.iter().map(hidden)),
        // `mut_subcommand` would move it to the end of the help.
        [next, rest @ ..] => command.mut_subcommands(|inner| {
            if inner.get_name() == *next { add(inner, rest, flags) } else { inner }
        }),
    }
}

pub(crate) fn warnings(matches: &ArgMatches) -> Vec<String> {
    let given = UNUSED.iter().flat_map(|Unused { command, flags, why }| {
        let own = command.iter().try_fold(matches, |matches, word| {
            matches.subcommand().filter(|(name, _)| name == word).map(|(_, inner)| inner)
        });
        let names = flags.iter().map(|flag| flag.trim_end_matches('='));
        let names = names.filter(move |name| own.is_some_and(|own| own.contains_id(name)));
        names.map(move |name| format!("--{name} has no effect: {why}"))
    });
    given.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_value_is_no_flag_unless_that_could_change_the_target() {
        let words = ["--etcd-storage-class=", "--ssh-key", "", "--infra-id", "a", "-n", ""];
        assert_eq!(without_empty_flags(words.map(OsString::from)), ["--infra-id", "a", "-n", ""]);
    }

    #[test]
    fn each_is_accepted_and_named_in_one_warning() {
        for Unused { command, flags, .. } in UNUSED {
            for flag in *flags {
                let given = format!("--{flag}{}", if flag.ends_with('=') { "x" } else { "" });
                let needed = command.contains(&"infra").then_some("--infra-id=x");
                let needed = needed.or((*command == DESTROY).then_some("--name=x"));
                let words = ["hcp"].iter().chain(*command).copied().chain([&*given]).chain(needed);
                let matches = accept(crate::cli::command()).try_get_matches_from(words).unwrap();
                let [warning] = &warnings(&matches)[..] else { panic!("{given}") };
                assert!(warning.starts_with(&format!("--{} has", flag.trim_end_matches('='))));
            }
        }
    }
}
