//! The AWS backend against moto.

mod instances;
mod invalid_settings;
mod roles;

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::FutureExt;
use hangar_cloud::{Account, Egress, Error, Provider};
use hangar_cloud_aws::{Delegation, Identity, Keys};
use hangar_crds::{machine::MachineTemplate, names::label};
use hangar_lab::clouds::merged;
use hangar_pki::CertificateAuthority;
use hangar_stand_ins::{
    aws::{
        self, Aws, Form, REGION, User, documented_policy, form, policy_allowing, trusting,
        xml::text,
    },
    front::{Call, Front},
};
use jiff::Timestamp;
use libtest_mimic::Trial;
use parking_lot::Mutex;
use serde_json::{Value, from_value, json};

use super::{
    contract,
    operator::Operator,
    peer::{Held, Inventory, Login, Peer, SharedPeer, Trouble},
};

const NAMESPACE: &str = "team";

pub(super) fn trials() -> Vec<Trial> {
    macro_rules! cases {
        ($($area:ident::$case:ident),+ $(,)?) => {
            [$(contract::trial("aws", stringify!($case), || async {
                $area::$case(Moto::start().await?).await
            })),+]
        };
    }
    let start = || async { Ok(Moto::start().await? as SharedPeer) }.boxed_local();
    let own = cases![
        instances::an_instance_is_what_its_pool_asks_for,
        instances::a_plain_pool_gets_safe_defaults_and_the_newest_image_of_its_owner,
        instances::spot_tenancy_and_reservations_are_asked_for,
        instances::long_user_data_is_packed_as_its_image_can_read_it,
        instances::a_launch_repeated_with_other_tags_makes_no_second_instance,
        instances::stopped_and_untagged_instances_are_reported_and_left_alone,
        instances::the_workers_group_is_made_once_mended_and_removed_when_unused,
        invalid_settings::each_wrong_setting_is_named_with_its_remedy,
        invalid_settings::wrong_keys_and_missing_permissions_are_named,
        roles::a_role_is_used_only_on_the_admins_terms,
        roles::a_refused_role_prints_a_trust_policy_that_works,
        roles::a_web_identity_is_read_afresh_and_may_go_through_a_role_of_its_own,
        roles::a_session_is_shared_renewed_early_and_outlasts_an_outage,
    ];
    contract::trials("aws", start).into_iter().chain(own).collect()
}

/// Its first login is a role, assumed from Hangar's own key, and its others are Secrets.
struct Moto {
    aws: Aws,
    /// Hangar's own user.
    own: User,
    role: String,
    delegation: Mutex<Delegation>,
    /// A merge patch for the template.
    template: Mutex<Value>,
}

impl Moto {
    async fn start() -> Result<Arc<Self>> {
        let aws = Aws::start("127.0.0.1:0".parse()?).await?;
        let own = aws.account.add_user("hangar", &policy_allowing("sts:AssumeRole")).await?;
        let trust = trusting(&format!("arn:aws:iam::{}:user/hangar", aws.account.id));
        let role = aws.account.add_role("team-a", &trust, &documented_policy()?).await?;
        let keys = Keys { id: own.key_id.clone(), secret: own.secret.clone(), session_token: None };
        let allowed = format!("{NAMESPACE}=arn:aws:iam::{}:role/team-*", aws.account.id);
        let delegation = Mutex::new(Delegation {
            identity: Some(Identity::Keys(keys)),
            allowed_roles: vec![allowed.parse().map_err(anyhow::Error::msg)?],
            ec2_endpoint: Some(aws.front.url()),
            sts_endpoint: Some(aws.front.url()),
            ca_bundle: Some(aws.front.authority.clone()),
        });
        Ok(Arc::new(Self { aws, own, role, delegation, template: Mutex::new(json!({})) }))
    }

    /// For a new cluster, with these merge patches for the `aws` of the cluster and of its pool.
    async fn operator(self: &Arc<Self>, cluster: Value, pool: Value) -> Result<Operator> {
        self.set_pool(pool);
        let mut operator = Operator::new(&(Arc::clone(self) as SharedPeer)).await?;
        reconfigure(&mut operator, cluster)?;
        Ok(operator)
    }

    fn set_pool(&self, aws: Value) {
        *self.template.lock() = json!({ "platform": { "aws": aws } });
    }

    fn account_with(&self, aws: Value, secret: Value, trust: Option<&str>) -> Result<Account> {
        let base = json!({ "region": REGION, "cloudProviderConfig": { "vpc": self.aws.vpc } });
        Ok(from_value(json!({
            "cluster": { "namespace": NAMESPACE, "name": "one" },
            "mark": "replaced",
            "platform": { "type": "AWS", "aws": merged(base, aws) },
            "secret": secret,
            "trustBundle": trust,
        }))?)
    }

    fn account_of(&self, user: &User, trust: &str) -> Result<Account> {
        let aws = json!({
            "credentialsSecret": { "name": "aws" },
            "trustBundle": { "name": "ca" },
            "serviceEndpoints": self.aws.endpoints(),
        });
        self.account_with(aws, json!({ "credentials": user.credentials() }), Some(trust))
    }

    /// Every call so far of this action, dry runs apart.
    fn calls(&self, action: &str) -> Vec<Form> {
        let calls = self.aws.front.calls().into_iter().filter(|call| name(call) == action);
        calls.map(|call| form(&call.body)).collect()
    }

    /// The cluster's only instance.
    async fn instance(&self, operator: &Operator) -> Result<aws::Instance> {
        let instances = self.aws.account.instances(&operator.account.mark).await?;
        let [only] = instances.try_into().ok().context("expected one instance")?;
        Ok(only)
    }
}

/// Applies a merge patch to the cluster's `aws`, and starts Hangar again.
fn reconfigure(operator: &mut Operator, aws: Value) -> Result<()> {
    let platform = &mut operator.account.platform;
    platform.aws = Some(from_value(merged(json!(platform.aws), aws))?);
    operator.restart()
}

fn refusal<T>(outcome: Result<T, impl Into<anyhow::Error>>) -> Result<Error> {
    outcome.err().context("expected a refusal")?.into().downcast()
}

fn name(call: &Call) -> String {
    let mut form = form(&call.body);
    let rehearsal = if form.contains_key("DryRun") { " as a dry run" } else { "" };
    form.remove("Action").unwrap_or_default() + rehearsal
}

#[async_trait]
impl Peer for Moto {
    fn front(&self) -> &Front {
        &self.aws.front
    }

    fn provider(&self, egress: &Egress) -> Result<Box<dyn Provider>> {
        Ok(Box::new(hangar_cloud_aws::Aws::new(egress, self.delegation.lock().clone())))
    }

    async fn account(&self, login: Login) -> Result<Account> {
        let (home, policy) = (&self.aws.account, documented_policy()?);
        let trust = &self.aws.front.authority;
        match login {
            Login::First => {
                let aws = json!({ "rolesRef": { "nodePoolManagementARN": self.role } });
                self.account_with(aws, json!({}), None)
            }
            Login::Rotated => self.account_of(&home.add_user("rotated", &policy).await?, trust),
            Login::Elsewhere => {
                let other = aws::Account::new().await?;
                self.account_of(&other.add_user("stranger", &policy).await?, trust)
            }
            Login::Distrustful => {
                let stranger = CertificateAuthority::generate("stranger", Timestamp::now())?;
                self.account_of(&self.own, stranger.certificate())
            }
        }
    }

    fn template(&self) -> Result<MachineTemplate> {
        let subnet = json!({ "filters": [{ "name": "tag:tier", "values": ["workers"] }] });
        let template = json!({
            "revision": "1",
            "version": "1.34.3",
            "arch": "amd64",
            "image": "self/kubernetes-node-v1.34-*",
            "userData": "CloudInit",
            "platform": { "type": "AWS", "aws": { "instanceType": "m6a.large", "subnet": subnet } },
        });
        Ok(from_value(merged(template, self.template.lock().clone()))?)
    }

    async fn inventory(&self, mark: &str) -> Result<Inventory> {
        let (account, mut instances) = (&self.aws.account, Vec::new());
        for instance in account.instances(mark).await? {
            let key = instance.tag(label::MACHINE_KEY).unwrap_or_default().into();
            instances.push(Held { key, user_data: account.user_data(&instance.id).await? });
        }
        let ids = |all: Vec<String>, id| all.iter().map(|xml| text(xml, id).into()).collect();
        Ok(Inventory {
            instances,
            attachments: ids(account.volumes(mark).await?, "volumeId"),
            shared: ids(account.groups(mark).await?, "groupId"),
        })
    }

    async fn inject(&self, trouble: Option<Trouble>) -> Result<()> {
        self.aws.proxy_state().trouble = trouble.map(|trouble| match trouble {
            Trouble::Lag => aws::Trouble::Lag,
            Trouble::Throttling => aws::Trouble::Throttling,
            Trouble::TinyPages => aws::Trouble::TinyPages,
            Trouble::UnknownState => aws::Trouble::UnknownState,
            Trouble::NoCapacity => aws::Trouble::NoCapacity,
            Trouble::Echo => aws::Trouble::Echo,
        });
        Ok(())
    }

    async fn expire_sessions(&self) -> Result<()> {
        self.aws.proxy_state().expire_sessions();
        Ok(())
    }

    async fn revoke_first_login(&self) -> Result<()> {
        let key = [("UserName", &*self.own.name), ("AccessKeyId", &*self.own.key_id)];
        self.aws.account.iam("DeleteAccessKey", &key).await?;
        self.expire_sessions().await
    }

    fn call_namer(&self) -> fn(&Call) -> String {
        name
    }
}
