//! One namespace of one cluster, through kubectl.

use std::{
    io::BufReader,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use hangar_lab::{Kubectl, process::Run};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Deserializer, Value, json};

use crate::{Object, manifests, program};

/// Only a failure takes this long.
pub(crate) const WAIT_TIMEOUT: Duration = Duration::from_secs(240);

/// A kubectl that is bound to one cluster and one namespace.
#[derive(Clone)]
pub struct Cluster {
    kubectl: Kubectl,
    /// The path of the kubeconfig that kubectl is given.
    pub kubeconfig: PathBuf,
    /// The namespace that commands run in.
    pub namespace: String,
    wait_timeout: Duration,
}

impl Cluster {
    /// The `default` namespace of the cluster that `kubeconfig` leads to.
    pub fn new(kubeconfig: &Path) -> Result<Self> {
        let kubectl = Kubectl::new(kubeconfig)?;
        Ok(Self {
            kubectl,
            kubeconfig: kubeconfig.into(),
            namespace: "default".into(),
            wait_timeout: WAIT_TIMEOUT,
        })
    }

    /// The same cluster, in another namespace, which this does not create.
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    /// The same, with another deadline for [`Cluster::until`] and its kin.
    pub fn waiting(self, wait_timeout: Duration) -> Self {
        Self { wait_timeout, ..self }
    }

    /// Creates the namespace if need be, and gives it.
    pub fn namespace(&self, name: &str) -> Result<Self> {
        self.apply([manifests::namespace(name)])?;
        Ok(self.within(name))
    }

    /// kubectl, with the words of `arguments`.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.kubectl.command();
        command.args(["--namespace", &self.namespace]).args(arguments.split_whitespace());
        command
    }

    /// hcp, likewise, with nothing of this process's environment.
    pub fn hcp(&self, arguments: &str) -> Result<Command> {
        let mut command = Command::new(program("hcp")?);
        command.env_clear().env("KUBECONFIG", &self.kubeconfig).stdin(Stdio::null());
        command.args(["--namespace", &self.namespace]).args(arguments.split_whitespace());
        Ok(command)
    }

    /// For a client of kube's that neither retries nor uses a proxy.
    pub async fn client_config(&self) -> Result<Config> {
        let file = Kubeconfig::read_from(&self.kubeconfig)?;
        let mut config =
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        (config.default_retry, config.proxy_url) = (false, None);
        Ok(config)
    }

    /// Runs kubectl with `arguments`, and returns what it prints.
    pub fn run(&self, arguments: &str) -> Result<String> {
        self.command(arguments).read()
    }

    /// Plain client-side `kubectl apply`.
    pub fn apply(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let list =
            json!({ "apiVersion": "v1", "kind": "List", "items": Value::from_iter(objects) });
        self.command("apply --filename=-").feed(&list.to_string()).map(drop)
    }

    /// Merges `patch` into the object `kind/name`.
    pub fn patch(&self, object: &str, patch: Value) -> Result<()> {
        let mut command = self.command(&format!("patch {object} --type=merge --patch"));
        command.arg(patch.to_string()).read().map(drop)
    }

    /// The object `kind/name`.
    pub fn get(&self, object: &str) -> Result<Object> {
        Ok(Object(serde_json::from_str(&self.run(&format!("get {object} --output=json"))?)?))
    }

    /// The objects that `kubectl get ARGUMENTS` lists.
    pub fn list(&self, arguments: &str) -> Result<Vec<Object>> {
        Ok(self.get(arguments)?.items("/items"))
    }

    /// The `kind/name` of each object that `kubectl get ARGUMENTS` finds.
    pub fn names(&self, arguments: &str) -> Result<Vec<String>> {
        let names = self.run(&format!("get {arguments} --ignore-not-found --output=name"))?;
        Ok(names.lines().map(String::from).collect())
    }

    /// The UIDs of the objects that `kubectl get` lists for `arguments`.
    pub fn uids(&self, arguments: &str) -> Result<Vec<String>> {
        Ok(self.list(arguments)?.iter().map(|found| found.text("/metadata/uid").into()).collect())
    }

    /// The text under `key` in a Secret.
    pub fn secret(&self, name: &str, key: &str) -> Result<String> {
        let template = format!("--template={{{{index .data {key:?} | base64decode}}}}");
        self.command(&format!("get secret/{name}")).arg(template).read()
    }

    /// Watches `kind/name`, or any object of `kind`, until one passes `test`. It need not exist yet.
    pub fn until(
        &self,
        object: &str,
        what: &str,
        mut test: impl FnMut(&Object) -> bool,
    ) -> Result<Object> {
        let selection = object.replacen('/', " --field-selector=metadata.name=", 1);
        let (deadline, mut last) = (Instant::now() + self.wait_timeout, Value::Null);
        // A watch ends when its API server restarts.
        while Instant::now() < deadline {
            let mut command = self
                .command(&format!("get {selection} --watch --output-watch-events --output=json"));
            let mut watch = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
            let output = BufReader::new(watch.stdout.take().context("kubectl has no output")?);
            let (sender, events) = mpsc::channel();
            let values = Deserializer::from_reader(output).into_iter().map_while(Result::ok);
            thread::spawn(move || values.map(Object).try_for_each(|event| sender.send(event)));

            let next =
                || events.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
            let present = std::iter::from_fn(next).filter(|event| event.text("/type") != "DELETED");
            let mut seen = present.map(|event| Object(event.at("/object").clone()));
            let found = seen.find(|seen| {
                last = seen.at("/status").clone();
                test(seen)
            });
            watch.kill()?;
            watch.wait()?;
            if let Some(found) = found {
                return Ok(found);
            }
        }
        bail!("waited in vain for {what}: the status of {object} in {} is {last:#}", self.namespace)
    }

    /// Waits until the condition has this status, and a message that holds `words`.
    pub fn until_says(
        &self,
        object: &str,
        kind: &str,
        status: &str,
        words: &str,
    ) -> Result<Object> {
        self.until(object, &format!("{kind}={status} {words}"), |seen| {
            seen.says(kind, status, words)
        })
    }

    /// Waits until the condition `kind` of `object` is true.
    pub fn until_is(&self, object: &str, kind: &str) -> Result<Object> {
        self.until_says(object, kind, "True", "")
    }

    /// Waits until `object` no longer exists.
    pub fn until_gone(&self, object: &str) -> Result<()> {
        self.run(&format!("wait {object} --for=delete --timeout={}s", WAIT_TIMEOUT.as_secs()))
            .map(drop)
    }

    /// Deletes, and waits until it is done.
    pub fn delete(&self, arguments: &str) -> Result<()> {
        self.run(&format!("delete {arguments} --timeout={}s", WAIT_TIMEOUT.as_secs())).map(drop)
    }
}
