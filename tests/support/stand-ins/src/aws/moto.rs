//! The moto process, and an account in it as its owner sees it.

use std::{
    io::{BufRead, BufReader, Read},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::OnceLock,
};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::read::GzDecoder;
use hangar_lab::tools::python_environment;
use hangar_pki::random;
use serde_json::{Value, json};

use super::{
    REGION,
    xml::{items, tag, text},
};

/// A call with this header skips moto's checks. The proxy passes it on from nobody.
pub(super) const TRUSTED: &str = "x-stand-in-trusted";
const MARK: &str = "hangar.dev/mark";

/// An AWS account in moto, with its owner's rights.
#[derive(Clone)]
pub struct Account {
    /// The twelve-digit account id.
    pub id: String,
    pub(super) origin: String,
    pub(super) client: reqwest::Client,
}

/// An IAM user with an access key.
pub struct User {
    /// Its IAM user name.
    pub name: String,
    /// The id of its access key.
    pub key_id: String,
    /// The secret of its access key.
    pub secret: String,
}

/// An instance that has a mark and is not terminated.
pub struct Instance {
    /// Its EC2 instance id.
    pub id: String,
    /// Its reservation, as `DescribeInstances` gives it.
    pub xml: String,
}

/// Installs moto in a Python environment of its own, if that has not been done.
pub fn install() -> Result<PathBuf> {
    python_environment("moto", include_str!("requirements.txt"))
}

/// One moto serves this whole process, and ends with it, as its standard input then closes.
fn origin() -> Result<String> {
    static MOTO: OnceLock<Result<(Child, String), String>> = OnceLock::new();
    let start = || {
        let mut moto = Command::new(install()?.join("bin/python"))
            .args(["-I", "-c", include_str!("serve_moto.py")])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut port = String::new();
        BufReader::new(moto.stdout.as_mut().context("no pipe")?).read_line(&mut port)?;
        let port: u16 = port.trim().parse().context("it gave no port")?;
        anyhow::Ok((moto, format!("http://127.0.0.1:{port}")))
    };
    match MOTO.get_or_init(|| start().map_err(|error| format!("{error:#}"))) {
        Ok((_, origin)) => Ok(origin.clone()),
        Err(error) => Err(anyhow!("cannot start moto: {error}")),
    }
}

impl Account {
    /// A new account with a random id. The first one starts moto.
    pub async fn new() -> Result<Self> {
        Ok(Self {
            id: format!("1{:011}", u32::from_le_bytes(random::bytes()?)),
            origin: tokio::task::spawn_blocking(origin).await??,
            client: reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?,
        })
    }

    /// Calls an `action` of EC2, and returns the XML response.
    pub async fn ec2(&self, action: &str, parameters: &[(&str, &str)]) -> Result<String> {
        self.call("ec2", action, parameters).await
    }

    /// Calls an `action` of IAM, and returns the XML response.
    pub async fn iam(&self, action: &str, parameters: &[(&str, &str)]) -> Result<String> {
        self.call("iam", action, parameters).await
    }

    pub(super) async fn call(
        &self,
        service: &str,
        action: &str,
        parameters: &[(&str, &str)],
    ) -> Result<String> {
        // moto finds the service and the region in the credential's scope.
        let scope = format!("AWS4-HMAC-SHA256 Credential=owner/0/{REGION}/{service}/aws4_request,");
        let request = self.client.post(&self.origin).header("authorization", scope);
        let request = request.header(TRUSTED, "yes").header("x-moto-account-id", &self.id);
        let answer = request.form(&[&[("Action", action)], parameters].concat()).send().await?;
        let (status, xml) = (answer.status(), answer.text().await?);
        ensure!(status.is_success(), "moto refused {action}: {xml}");
        Ok(xml)
    }

    /// Creates an IAM user with an inline `policy` and an access key.
    pub async fn add_user(&self, name: &str, policy: &Value) -> Result<User> {
        let (user, policy) = (("UserName", name), policy.to_string());
        self.iam("CreateUser", &[user]).await?;
        self.iam("PutUserPolicy", &[user, ("PolicyName", "p"), ("PolicyDocument", &policy)])
            .await?;
        let key = self.iam("CreateAccessKey", &[user]).await?;
        let (key_id, secret) = (text(&key, "AccessKeyId"), text(&key, "SecretAccessKey"));
        Ok(User { name: name.into(), key_id: key_id.into(), secret: secret.into() })
    }

    /// Gives its ARN.
    pub async fn add_role(&self, name: &str, trust: &Value, policy: &Value) -> Result<String> {
        let (role, trust, policy) = (("RoleName", name), trust.to_string(), policy.to_string());
        let made = self.iam("CreateRole", &[role, ("AssumeRolePolicyDocument", &trust)]).await?;
        self.iam("PutRolePolicy", &[role, ("PolicyName", "p"), ("PolicyDocument", &policy)])
            .await?;
        Ok(text(&made, "Arn").into())
    }

    /// Those with `mark`, which may be `*`.
    pub async fn instances(&self, mark: &str) -> Result<Vec<Instance>> {
        let listed = self.marked("DescribeInstances", mark).await?;
        let is_alive = |xml: &&str| text(text(xml, "instanceState"), "name") != "terminated";
        let instance = |xml: &str| Instance { id: text(xml, "instanceId").into(), xml: xml.into() };
        Ok(items(&listed).into_iter().filter(is_alive).map(instance).collect())
    }

    /// Each volume with `mark`, as XML.
    pub async fn volumes(&self, mark: &str) -> Result<Vec<String>> {
        Ok(items(&self.marked("DescribeVolumes", mark).await?)
            .into_iter()
            .map(Into::into)
            .collect())
    }

    /// Each security group with `mark`, as XML.
    pub async fn groups(&self, mark: &str) -> Result<Vec<String>> {
        let listed = self.marked("DescribeSecurityGroups", mark).await?;
        Ok(items(&listed).into_iter().map(Into::into).collect())
    }

    async fn marked(&self, action: &str, mark: &str) -> Result<String> {
        let (name, value) =
            if mark == "*" { ("tag-key".into(), MARK) } else { (format!("tag:{MARK}"), mark) };
        self.ec2(action, &[("Filter.1.Name", &name), ("Filter.1.Value.1", value)]).await
    }

    /// With gzip undone, as cloud-init would.
    pub async fn user_data(&self, instance: &str) -> Result<String> {
        let query = [("InstanceId", instance), ("Attribute", "userData")];
        let answer = self.ec2("DescribeInstanceAttribute", &query).await?;
        let bytes = BASE64_STANDARD.decode(text(&answer, "value"))?;
        if !bytes.starts_with(&[0x1f, 0x8b]) {
            return Ok(String::from_utf8(bytes)?);
        }
        let mut plain = String::new();
        GzDecoder::new(bytes.as_slice()).read_to_string(&mut plain)?;
        Ok(plain)
    }
}

impl Instance {
    /// The value of the instance's own tag `key`.
    pub fn tag(&self, key: &str) -> Option<&str> {
        // Its network interface may have tags too, and comes first.
        tag(self.xml.rsplit("</networkInterfaceSet>").next()?, key)
    }
}

impl User {
    /// As a shared credentials file.
    pub fn credentials(&self) -> String {
        let Self { key_id, secret, .. } = self;
        format!("[default]\naws_access_key_id = {key_id}\naws_secret_access_key = {secret}\n")
    }
}

/// The policy that the manual gives, without its conditions, which moto cannot evaluate.
pub fn documented_policy() -> Result<Value> {
    let mut policy: Value =
        serde_json::from_str(include_str!("../../../../../docs/aws-policy.json"))?;
    let statements = policy.get_mut("Statement").and_then(Value::as_array_mut);
    for statement in statements.into_iter().flatten().filter_map(Value::as_object_mut) {
        statement.remove("Condition");
    }
    Ok(policy)
}

/// An IAM policy that allows `action` on every resource.
pub fn policy_allowing(action: &str) -> Value {
    let statement = json!({ "Effect": "Allow", "Action": action, "Resource": "*" });
    json!({ "Version": "2012-10-17", "Statement": [statement] })
}

/// A role's trust policy.
pub fn trusting(principal: &str) -> Value {
    let statement =
        json!({ "Effect": "Allow", "Principal": { "AWS": principal }, "Action": "sts:AssumeRole" });
    json!({ "Version": "2012-10-17", "Statement": [statement] })
}
