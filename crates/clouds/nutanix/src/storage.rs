//! What Nutanix's CSI driver, from version 3, reads to reach Prism Central.

use hangar_cloud::{DriverConfig, DriverLogin, DriverSetup, Error};
use hangar_crds::platform::nutanix::PrismCentral;

use crate::credentials::Credentials;

const SECRET: &str = "ntnx-pc-secret";

pub(crate) fn setup(central: &PrismCentral, login: &DriverLogin) -> Result<DriverSetup, Error> {
    let host = &*central.address;
    let port = &*central.port.to_string();
    let secret = match Credentials::parse(login.require("credentials")?, &login.name)? {
        Credentials::Password { username, .. } if host.contains(':') || username.contains(':') => {
            return Err(Error::invalid(
                "the driver takes a colon for the end of Prism Central's address, and of a user's \
                 name: use a DNS name and another user, or an API key",
            ));
        }
        Credentials::Password { username, password } => {
            DriverConfig::new(SECRET, [("key", &*[host, port, &username, &password].join(":"))])
        }
        Credentials::ApiKey(key) => DriverConfig::new(
            SECRET,
            [
                ("host", host),
                ("port", port),
                ("auth_type", "service-auth"),
                ("key_type", "api-key"),
                ("key_value", &key),
            ],
        ),
    };
    Ok(DriverSetup { namespace: "ntnx-system", secret, config_map: None })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn secret(kind: &str, fields: Value) -> Result<Value, String> {
        let central = json!({ "address": "pc.test", "credentialsSecret": { "name": "machines" } });
        let text = json!([{ "type": kind, "data": { "prismCentral": fields } }]).to_string();
        let login = DriverLogin { name: "csi".into(), keys: [("credentials".into(), text)].into() };
        let setup = setup(&serde_json::from_value(central).unwrap(), &login);
        setup.map(|setup| json!(setup.secret.data)).map_err(|error| error.to_string())
    }

    #[test]
    fn each_kind_of_login_gets_the_drivers_form_for_it() {
        let password = |user| secret("basic_auth", json!({ "username": user, "password": "hush" }));
        assert_eq!(password("csi"), Ok(json!({ "key": "pc.test:9440:csi:hush" })));
        assert!(
            password("a:b").is_err_and(|said| said.contains("colon") && !said.contains("hush"))
        );
        let key = secret("api_key", json!({ "apiKey": "hush" })).unwrap();
        assert_eq!([&key["host"], &key["port"], &key["key_value"]], ["pc.test", "9440", "hush"]);
    }
}
