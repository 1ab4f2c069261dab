//! Turns derived JSON schemas into CRDs, and has the transforms that add validation rules.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use kube::{CustomResourceExt, ResourceExt};
use schemars::{Schema, transform::transform_subschemas};
use serde_json::{Value, json};

use crate::names::label;

pub(crate) const DNS_NAME: &str =
    r"^[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?(\.[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?)*$";
pub(crate) const DNS_NAME_OR_EMPTY: &str =
    r"^([a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?(\.[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?)*)?$";
pub(crate) const OBJECT_NAME: &str =
    r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
pub(crate) const DURATION: &str = r"^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+)$";
const QUANTITY: &str = r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$";
/// The prefix of each CEL rule that applies only when the value is new or has changed.
pub const UNLESS_UNCHANGED: &str = "oldSelf.hasValue() && oldSelf.value() == self || ";
const FIXED_MESSAGE: &str = "cannot be added or removed after creation";

/// The CRD of `K` as Hangar installs it.
pub fn definition<K: CustomResourceExt>() -> CustomResourceDefinition {
    let mut definition = K::crd();
    definition.labels_mut().insert(label::MANAGED_BY.into(), label::HANGAR.into());
    let versions = definition.spec.versions.iter_mut();
    versions.filter_map(|v| v.schema.as_mut()?.open_api_v3_schema.as_mut()).for_each(normalize);
    definition
}

/// Removes nulls and empty defaults from a derived schema, and bounds its 32-bit integers.
///
/// Rust's `None` and empty collections mean "absent". Left in the schema, they would be written
/// into every user's object as `null` and `[]`.
fn normalize(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    // Older API servers do not check formats of numbers, and would store what an `i32` cannot read.
    if schema.format.as_deref() == Some("int32") {
        schema.minimum.get_or_insert(i32::MIN.into());
        schema.maximum.get_or_insert(i32::MAX.into());
    }
    if let Some(choices) = &mut schema.enum_ {
        choices.retain(|choice| !choice.0.is_null());
    }
    let is_struct = schema.properties.is_some();
    schema.default = schema.default.take().and_then(|mut default| {
        drop_absent(&mut default.0);
        (!is_absent(&default.0) || is_struct && default.0.is_object()).then_some(default)
    });

    schema.properties.iter_mut().flat_map(|fields| fields.values_mut()).for_each(normalize);
    if let (Some(required), Some(fields)) = (&mut schema.required, &schema.properties) {
        required.retain(|name| fields.get(name).is_none_or(|field| field.default.is_none()));
    }
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        normalize(items);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(values)) = &mut schema.additional_properties {
        normalize(values);
    }
}

fn drop_absent(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            drop_absent(field);
            !is_absent(field)
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_absent),
        _ => {}
    }
}

fn is_absent(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

fn add_rule(schema: &mut Schema, rule: Value) {
    let rules = schema.ensure_object().entry("x-kubernetes-validations").or_insert(json!([]));
    if let Value::Array(rules) = rules {
        rules.push(rule);
    }
}

/// A CEL rule on this value.
pub(crate) fn rule(rule: &'static str, message: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| add_rule(schema, json!({ "rule": rule, "message": message }))
}

/// A CEL rule that an object stored before the rule existed may break. Until Kubernetes 1.33, the
/// API server would otherwise refuse every write to the status of such an object.
pub(crate) fn rule_for_edits(rule: &str, message: &str) -> impl FnMut(&mut Schema) + use<> {
    let rule = format!("{UNLESS_UNCHANGED}({rule})");
    let rule = json!({ "rule": rule, "message": message, "optionalOldSelf": true });
    move |schema| add_rule(schema, rule.clone())
}

/// This quantity is at least so many `mebibytes`. The usual mistake is to leave the unit out.
pub(crate) fn at_least(mebibytes: u64, purpose: &str) -> impl FnMut(&mut Schema) + use<> {
    let bytes = mebibytes << 20;
    rule_for_edits(
        &format!(
            "type(self) == int ? self >= {bytes} : \
             !isQuantity(self) || !quantity(self).isLessThan(quantity('{mebibytes}Mi'))"
        ),
        &format!(
            "is too small {purpose}, and a number with no unit is bytes: write at least \
             {mebibytes}Mi, with a unit as in 16Gi"
        ),
    )
}

/// This DNS name is empty, a single label, or ends in a top-level domain.
pub(crate) fn ends_in_tld(schema: &mut Schema) {
    rule_for_edits(
        "self.matches('^[^.]*$|[.][a-zA-Z]{2,}$')",
        "must be a DNS name that ends in two or more letters, such as example.com",
    )(schema);
}

/// Removes all validation. It is for a copy of a value that was already validated where the user
/// wrote it, perhaps under older rules.
pub(crate) fn without_validation(schema: &mut Schema) {
    const CHECKS: &str =
        "x-kubernetes-validations pattern minLength maxLength minimum maximum minItems maxItems";
    for check in CHECKS.split(' ') {
        schema.remove(check);
    }
    transform_subschemas(&mut without_validation, schema);
}

/// This value may be set late, but not changed.
pub(crate) fn immutable(schema: &mut Schema) {
    rule("self == oldSelf", "cannot be changed: restore the old value")(schema);
}

/// This object's `field` may not be removed once it is set.
pub(crate) fn not_removable(field: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| {
        let rule = format!("has(self.{field}) || !has(oldSelf.{field})");
        let message = "cannot be removed once set: restore the old value";
        add_rule(
            schema,
            json!({ "rule": rule, "message": message, "fieldPath": format!(".{field}") }),
        );
    }
}

/// This object's `field` is set at creation or never.
pub(crate) fn fixed_at_creation(field: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| {
        let rule = format!("has(self.{field}) == has(oldSelf.{field})");
        add_rule(
            schema,
            json!({ "rule": rule, "message": FIXED_MESSAGE, "fieldPath": format!(".{field}") }),
        );
    }
}

/// Like [`fixed_at_creation`], for a field of this object's `block`, which may itself come and go.
pub(crate) fn nested_fixed_at_creation(block: &str, field: &str) -> impl FnMut(&mut Schema) {
    move |schema| {
        let has = |object| format!("(has({object}.{block}) && has({object}.{block}.{field}))");
        let rule = format!("{} == {}", has("self"), has("oldSelf"));
        let path = format!(".{block}.{field}");
        add_rule(schema, json!({ "rule": rule, "message": FIXED_MESSAGE, "fieldPath": path }));
    }
}

/// For an enum that some field holds in an `Option`: lists its variants as a plain `enum`.
///
/// Variants with doc comments make a `oneOf`. kube folds that back too, but inside an `Option` it
/// also replaces the field's description with the enum's.
pub(crate) fn plain_enum(schema: &mut Schema) {
    if let Some(Value::Array(variants)) = schema.remove("oneOf") {
        let names = variants.iter().filter_map(|variant| variant.get("const")).cloned();
        schema.insert("type".into(), json!("string"));
        schema.insert("enum".into(), names.collect());
    }
}

/// Fields that the type does not name are stored as they are.
pub(crate) fn preserve_unknown_fields(schema: &mut Schema) {
    schema.insert("x-kubernetes-preserve-unknown-fields".into(), json!(true));
}

/// A list whose items are told apart by `key`.
pub(crate) fn keyed_by(key: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| {
        schema.insert("x-kubernetes-list-type".into(), json!("map"));
        schema.insert("x-kubernetes-list-map-keys".into(), json!([key]));
    }
}

/// A size such as `8Gi`.
pub(crate) fn quantity(schema: &mut Schema) {
    schema.insert("pattern".into(), json!(QUANTITY));
    schema.insert("minimum".into(), json!(1));
}

/// A count, or a percentage as text.
pub(crate) fn int_or_percent(schema: &mut Schema) {
    schema.insert("minimum".into(), json!(0));
    schema.insert("maximum".into(), json!(i32::MAX));
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use crate::all_crds;

    #[test]
    fn every_field_has_a_short_description_of_our_own() {
        fn check(schema: &Value, path: &str) {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                // The text that k8s-openapi's types bring with them is longer.
                let length = field["description"].as_str().map_or(0, str::len);
                assert!((1..200).contains(&length), "{path}.{name} has {length} characters");
                check(field.get("items").unwrap_or(field), &format!("{path}.{name}"));
            }
        }
        for definition in all_crds() {
            let version = serde_json::to_value(&definition.spec.versions[0]).unwrap();
            check(&version["schema"]["openAPIV3Schema"], &definition.spec.names.kind);
        }
    }

    #[test]
    fn definitions_fit_in_the_annotation_that_client_side_apply_writes() {
        for definition in all_crds() {
            let size = serde_json::to_string(&definition).unwrap().len();
            assert!(size < 200 * 1024, "{:?} takes {size} bytes", definition.metadata.name);
        }
    }

    #[test]
    fn an_optional_enum_is_a_plain_enum_with_its_fields_description() {
        let crd = super::definition::<crate::BareMetalHost>();
        let version = serde_json::to_value(&crd.spec.versions[0]).unwrap();
        let field =
            &version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["bootMode"];
        assert_eq!(field["type"], "string");
        assert_eq!(field["enum"], serde_json::json!(["UEFI", "UEFISecureBoot", "legacy"]));
        assert!(field["description"].as_str().unwrap().contains("The default is `UEFI`"));
    }

    #[test]
    fn documented_variants_leave_no_alternatives_in_a_schema() {
        let text = serde_json::to_string(&all_crds()).unwrap();
        assert!(!text.contains(r#""oneOf""#) && !text.contains(r#""anyOf""#));
    }

    #[test]
    fn nothing_defaults_to_null_or_an_empty_list() {
        let text = serde_json::to_string(&all_crds()).unwrap();
        assert!(!text.contains(":null") && !text.contains(r#""default":[]"#));
    }
}
