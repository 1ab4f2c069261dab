use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};

use crate::{
    common::{LocalRef, Opaque},
    schema::{keyed_by, rule, rule_for_edits},
};

/// How users authenticate to the API server, apart from client certificates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Authentication {
    /// `OIDC` accepts tokens from `oidcProviders`. Client certificates always work.
    #[serde(rename = "type")]
    pub kind: Option<AuthenticationType>,
    /// OpenID Connect providers. They need Kubernetes 1.30 or later.
    #[schemars(length(max = 8), transform = providers_are_consistent)]
    pub oidc_providers: Vec<OidcProvider>,
    /// OpenShift's OAuth metadata. Stored, not acted on.
    pub oauth_metadata: Option<LocalRef>,
    /// Stored, not acted on: see `issuerURL`.
    pub service_account_issuer: Option<String>,
    /// OpenShift's token webhook. Stored, not acted on.
    pub webhook_token_authenticator: Option<Opaque>,
    /// OpenShift's token webhooks. Stored, not acted on.
    pub webhook_token_authenticators: Vec<Opaque>,
}

/// The source of users' identities.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::plain_enum)]
pub enum AuthenticationType {
    /// The empty string, which means the same as no type.
    #[serde(rename = "")]
    Unset,
    /// No identity provider.
    None,
    /// OpenShift's OAuth server, which Hangar does not run.
    IntegratedOAuth,
    /// The OpenID Connect providers in `oidcProviders`.
    OIDC,
}

/// An OpenID Connect provider whose ID tokens the API server accepts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OidcProvider {
    /// A name for people.
    #[schemars(length(min = 1))]
    pub name: String,
    /// Who issues the tokens.
    pub issuer: OidcIssuer,
    /// How a token's claims become a user.
    pub claim_mappings: ClaimMappings,
    /// What a token's claims must satisfy.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub claim_validation_rules: Vec<ClaimRule>,
    /// What the resulting user must satisfy.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub user_validation_rules: Vec<CelRule>,
    /// Clients of OpenShift's console and CLI. Stored, not acted on.
    #[serde(default)]
    #[schemars(length(max = 20))]
    pub oidc_clients: Vec<Opaque>,
}

/// The issuer of a provider's tokens, and how to verify it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OidcIssuer {
    /// The tokens' `iss`.
    #[serde(rename = "issuerURL")]
    #[schemars(pattern(r"^https://[^\s?#@]+$"))]
    #[schemars(length(min = 1, max = 512))]
    pub issuer_url: String,
    /// Where the discovery document is, if not under the issuer.
    #[serde(rename = "discoveryURL")]
    #[schemars(pattern(r"^https://[^\s?#@]+$"))]
    #[schemars(length(min = 1, max = 2048))]
    pub discovery_url: Option<String>,
    /// A token must be for one of these.
    #[schemars(length(min = 1, max = 10), inner(length(min = 1)), extend("x-kubernetes-list-type" = "set"))]
    pub audiences: Vec<String>,
    /// A ConfigMap whose `ca-bundle.crt` verifies the issuer. Without one, the system's roots.
    pub issuer_certificate_authority: Option<LocalRef>,
}

/// How the claims of a token become a Kubernetes user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClaimMappings {
    /// The user's name.
    pub username: UsernameMapping,
    /// The user's groups.
    pub groups: Option<GroupsMapping>,
    /// The user's id.
    pub uid: Option<UidMapping>,
    /// Further attributes.
    #[serde(default)]
    #[schemars(transform = keyed_by("key"))]
    #[schemars(length(max = 32))]
    pub extra: Vec<ExtraMapping>,
}

/// Where a user's name comes from: a claim or an expression.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = rule("has(self.claim) != has(self.expression)", "set either claim or expression"),
    transform = rule(
        "has(self.prefix) == (has(self.prefixPolicy) && self.prefixPolicy == 'Prefix')",
        "prefix and prefixPolicy: Prefix go together",
    ),
)]
pub struct UsernameMapping {
    /// The claim that holds it.
    #[schemars(length(min = 1, max = 256))]
    pub claim: Option<String>,
    /// A CEL expression over `claims` that gives it.
    #[schemars(length(min = 1, max = 1024))]
    pub expression: Option<String>,
    /// Without a policy, every claim but `email` is prefixed with the issuer and `#`.
    pub prefix_policy: Option<PrefixPolicy>,
    /// For the policy `Prefix`.
    pub prefix: Option<UsernamePrefix>,
}

/// What goes before a user name that is taken from a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::plain_enum)]
pub enum PrefixPolicy {
    /// The issuer and `#`, unless the claim is `email`.
    #[serde(rename = "")]
    Unset,
    /// Nothing: the name is the claim's value.
    NoPrefix,
    /// The text in `prefix`.
    Prefix,
}

/// A fixed prefix for user names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UsernamePrefix {
    /// What goes before the claim's value.
    #[schemars(length(min = 1))]
    pub prefix_string: String,
}

/// Where a user's groups come from: a claim or an expression.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GroupsMapping {
    /// The claim that holds them.
    #[schemars(length(max = 256))]
    pub claim: Option<String>,
    /// A CEL expression over `claims` that gives them.
    #[schemars(length(min = 1, max = 1024))]
    pub expression: Option<String>,
    /// What goes before each of the claim's values.
    pub prefix: Option<String>,
}

/// Where a user's UID comes from: a claim or an expression.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = rule("has(self.claim) != has(self.expression)", "set either claim or expression"))]
pub struct UidMapping {
    /// The claim that holds it.
    #[schemars(length(min = 1, max = 256))]
    pub claim: Option<String>,
    /// A CEL expression over `claims` that gives it.
    #[schemars(length(min = 1, max = 1024))]
    pub expression: Option<String>,
}

/// An extra attribute of the user, computed from the token's claims.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExtraMapping {
    /// The attribute, such as `example.com/team`.
    #[schemars(length(min = 1, max = 510))]
    pub key: String,
    /// A CEL expression over `claims` that gives its value.
    #[schemars(length(min = 1, max = 1024))]
    pub value_expression: String,
}

/// A check that a token's claims must pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(
    "self.type == 'CEL' ? has(self.cel) : has(self.requiredClaim)",
    "set the block that type names",
))]
pub struct ClaimRule {
    /// `RequiredClaim` or `CEL`.
    #[serde(rename = "type", default)]
    pub kind: ClaimRuleType,
    /// For `RequiredClaim`.
    pub required_claim: Option<RequiredClaim>,
    /// For `CEL`.
    pub cel: Option<CelRule>,
}

/// How a claim rule is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClaimRuleType {
    /// As a claim and its value, in `requiredClaim`.
    #[default]
    RequiredClaim,
    /// As an expression, in `cel`.
    CEL,
}

/// A claim that a token must carry with a given value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequiredClaim {
    /// The claim.
    #[schemars(length(min = 1))]
    pub claim: String,
    /// The value that it must have.
    #[schemars(length(min = 1))]
    pub required_value: String,
}

/// A check that is written as a CEL expression.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CelRule {
    /// A CEL expression that must be true.
    #[schemars(length(min = 1, max = 1024))]
    pub expression: String,
    /// What is logged when it is not.
    #[schemars(length(min = 1, max = 256))]
    pub message: String,
}

/// Adds the rules for each provider. They go on the list, since a rule on an item cannot see its
/// old value.
fn providers_are_consistent(providers: &mut Schema) {
    let mut each = |rule: &str, message: &str| {
        rule_for_edits(&format!("self.all(p, {rule})"), message)(providers);
    };
    let issuer = "p.issuer.issuerURL";
    let discovery = "p.issuer.discoveryURL";
    each(
        &format!(
            "!has({discovery}) || {discovery} != {issuer} && {discovery} != {issuer} + '/' && \
             {discovery} + '/' != {issuer}"
        ),
        "issuer.discoveryURL is the issuerURL: give the discovery document's own URL, or remove it",
    );

    let [username, groups, extra] =
        ["username", "groups", "extra"].map(|field| format!("p.claimMappings.{field}"));
    each(
        &format!("!has({username}.expression) || !has({username}.prefix)"),
        "claimMappings.username.expression takes no prefix: put the prefix in the expression",
    );
    for field in ["claim", "prefix"] {
        each(
            &format!(
                "!has({groups}) || !has({groups}.expression) || !has({groups}.{field}) || \
                 {groups}.{field} == ''"
            ),
            &format!("claimMappings.groups.expression takes no {field}: remove one of them"),
        );
    }
    let label = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
    each(
        &format!(
            "!has({extra}) || {extra}.all(e, e.key.matches('^{label}([.]{label})*/') && \
             e.key.matches('^[^/]{{1,253}}/[!-~]{{1,256}}$'))"
        ),
        "a key in claimMappings.extra must be a lower-case domain and a path, such as example.com/team",
    );
    each(
        &format!(
            "!has({extra}) || \
             {extra}.all(e, !e.key.matches('^([^/]*[.])?(kubernetes|k8s|openshift)[.]io/'))"
        ),
        "kubernetes.io, k8s.io and openshift.io are reserved: use your own domain in claimMappings.extra",
    );
    each(
        "!has(p.claimValidationRules) || \
         p.claimValidationRules.all(r, !has(r.cel) || !has(r.requiredClaim))",
        "one of the claimValidationRules has both cel and requiredClaim: make it two rules",
    );
}
