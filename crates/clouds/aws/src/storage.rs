//! What the EBS CSI driver reads to reach EC2.

use hangar_cloud::{DriverConfig, DriverLogin, DriverSetup, Error};
use hangar_crds::platform::aws::Cluster;

use crate::{Keys, endpoints::Service};

pub(crate) fn setup(cluster: &Cluster, login: &DriverLogin) -> Result<DriverSetup, Error> {
    let keys = Keys::from_secret(&login.name, &login.keys).map_err(Error::invalid)?;
    if keys.session_token.is_some() {
        return Err(Error::invalid(format!(
            "the Secret {} has a session token, which the driver does not read: give a user's key",
            login.name
        )));
    }
    let endpoint =
        Service::Ec2.chosen_in(cluster).map(|url| url.replace("{region}", &cluster.region));
    Ok(DriverSetup {
        namespace: "kube-system",
        secret: DriverConfig::new(
            "aws-secret",
            [("key_id", &*keys.id), ("access_key", &keys.secret)],
        ),
        config_map: Some(DriverConfig::new(
            "aws-meta",
            endpoint.as_deref().map(|url| ("endpoint", url)),
        )),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lasting_key_and_the_chosen_endpoint_get_the_drivers_names() {
        let endpoint = json!({ "name": "ec2", "url": "https://ec2.{region}.test" });
        let cluster = json!({ "region": "eu-west-1", "serviceEndpoints": [endpoint] });
        let cluster = serde_json::from_value(cluster).unwrap();
        let from = |more: &str| {
            let file = format!("aws_access_key_id = AKIA\naws_secret_access_key = hush\n{more}");
            setup(
                &cluster,
                &DriverLogin { name: "csi".into(), keys: [("credentials".into(), file)].into() },
            )
        };
        let DriverSetup { secret, config_map, .. } = from("").unwrap();
        assert_eq!(json!(secret.data), json!({ "key_id": "AKIA", "access_key": "hush" }));
        assert_eq!(config_map.unwrap().data["endpoint"], "https://ec2.eu-west-1.test");
        assert!(
            from("aws_session_token = a").is_err_and(|e| e.to_string().contains("session token"))
        );
    }
}
