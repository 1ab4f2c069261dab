//! `platform.nutanix`, in today's form and in the early flat one.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::fields::Fields;
use crate::{
    create::{
        draft::Draft,
        platforms::nutanix::{credentials, endpoint, identifier},
    },
    json::merged,
};

const BLOCK: &str = "platform.nutanix";

fn within(field: &str) -> String {
    format!("{BLOCK}.{field}")
}

/// Reads the cluster's settings, and returns the installer's default size of a worker.
pub(super) fn cluster(file: &mut Fields, draft: &mut Draft) -> Result<Value> {
    let is_flat = file.peek(&within("prismCentral")).is_string();
    let (central, login, domains) = if is_flat {
        (flat_central(file)?, ["prismCentralUser", "prismCentralPass"], vec![flat_domain(file)?])
    } else {
        (central(file)?, ["prismCentral.username", "prismCentral.password"], domains(file)?)
    };
    let [user, password] = login.map(within);
    let login = match (file.text(&user)?, file.text(&password)?) {
        (Some(user), Some(password)) => Ok(credentials(&user, &password)),
        (None, _) => Err(file.missing(&user)),
        (_, None) => Err(file.missing(&password)),
    };
    let central = merged(central, json!({ "credentialsSecret": draft.credentials(login)? }));
    let nutanix = json!({ "prismCentral": central, "failureDomains": domains });
    draft.set_spec(json!({ "platform": { "nutanix": nutanix } }));
    Ok(json!({ "sockets": 4, "memoryMiB": 16384, "osDisk": { "diskSizeGiB": 120 } }))
}

fn central(file: &mut Fields) -> Result<Value> {
    let port = file.number(&within("prismCentral.endpoint.port"))?;
    Ok(json!({ "address": file.require(&within("prismCentral.endpoint.address"))?, "port": port }))
}

fn flat_central(file: &mut Fields) -> Result<Value> {
    let path = within("prismCentral");
    let (address, usual) =
        endpoint(&file.require(&path)?).map_err(|problem| file.error_at(&path, problem))?;
    let port = file.whole(&within("port"))?;
    let port = port.as_str().and_then(|text| text.parse::<u16>().ok()).map_or(port, Into::into);
    Ok(json!({ "address": address, "port": if port.is_null() { usual.into() } else { port } }))
}

fn flat_domain(file: &mut Fields) -> Result<Value> {
    Ok(json!({
        "name": "default",
        "storageContainer": file.text(&within("container"))?.as_deref().map(identifier),
        "prismElement": identifier(&file.require(&within("cluster"))?),
        "subnets": [identifier(&file.require(&within("subnet"))?)],
    }))
}

/// Reads the failure domains. If the file has none, its first Prism Element becomes the only one.
fn domains(file: &mut Fields) -> Result<Vec<Value>> {
    let mut domains = Vec::new();
    for entry in file.items(&within("failureDomains"))? {
        let containers = file.items(&format!("{entry}.storageContainers"))?;
        let container = containers.first().map(|first| reference(file, first)).transpose()?;
        domains.push(json!({
            "name": file.require(&format!("{entry}.name"))?,
            "prismElement": element(file, &format!("{entry}.prismElement"))?,
            "subnets": subnets(file, &entry)?,
            "storageContainer": container,
        }));
    }
    if domains.is_empty() {
        let subnets = subnets(file, BLOCK)?;
        let element = element(file, &within("prismElements[0]"))?;
        domains.push(json!({ "name": "default", "prismElement": element, "subnets": subnets }));
    }
    for field in ["prismElements", "subnetUUIDs"] {
        file.leave_out(&within(field), "workers run only in the failure domains");
    }
    Ok(domains)
}

fn element(file: &mut Fields, path: &str) -> Result<Value> {
    file.leave_out(&format!("{path}.endpoint"), "only Prism Central is called");
    let element = reference(file, path)?;
    ensure!(!element.is_null(), file.missing(&format!("{path}.uuid")));
    Ok(element)
}

fn subnets(file: &mut Fields, parent: &str) -> Result<Vec<Value>> {
    let path = format!("{parent}.subnetUUIDs");
    let subnets = file.texts(&path)?;
    ensure!(!subnets.is_empty(), file.missing(&path));
    Ok(subnets.into_iter().map(|uuid| json!({ "uuid": uuid })).collect())
}

/// Reads a reference, preferring its UUID to its name. Its `type` adds nothing, and is dropped.
fn reference(file: &mut Fields, path: &str) -> Result<Value> {
    let [uuid, name, _, _] =
        ["uuid", "name", "type", "referenceName"].map(|key| file.text(&format!("{path}.{key}")));
    Ok(uuid?
        .map(|uuid| json!({ "uuid": uuid }))
        .or(name?.map(|name| json!({ "name": name })))
        .into())
}

/// The installer gives a VM `cpus` sockets, each with `coresPerSocket` cores.
pub(super) fn pool(file: &mut Fields, path: &str) -> Result<Value> {
    let at = |field: &str| format!("{path}.{field}");
    let gpus = file.items(&at("gpus"))?.into_iter().map(|gpu| {
        file.whole(&format!("{gpu}.type"))?;
        let remedy = "Hangar finds a GPU by its name: give that";
        file.text(&format!("{gpu}.name"))?.ok_or_else(|| file.error_at(&gpu, remedy))
    });
    let gpus: Vec<_> = gpus.collect::<Result<_>>()?;
    let disks = file.items(&at("dataDisks"))?.into_iter().map(|disk| data_disk(file, &disk));
    let disks: Vec<_> = disks.collect::<Result<_>>()?;
    Ok(json!({
        "sockets": file.number(&at("cpus"))?,
        "coresPerSocket": file.number(&at("coresPerSocket"))?,
        "memoryMiB": file.number(&at("memoryMiB"))?,
        "osDisk": { "diskSizeGiB": file.number(&at("osDisk.diskSizeGiB"))? },
        "bootType": file.text(&at("bootType"))?,
        "project": reference(file, &at("project"))?,
        "categories": file.whole(&at("categories"))?,
        "failureDomains": file.texts(&at("failureDomains"))?,
        "gpus": gpus,
        "dataDisks": disks,
    }))
}

fn data_disk(file: &mut Fields, path: &str) -> Result<Value> {
    const THOUSANDTHS_OF_A_GIB: u64 = 1000 << 30;
    let path = format!("{path}.diskSize");
    let size = file.whole(&path)?;
    let size =
        hangar_validation::parse_thousandths(&size.as_str().map_or(size.to_string(), String::from));
    let size = size.and_then(|size| u64::try_from(size).ok());
    let size = size.ok_or_else(|| file.error_at(&path, "must be a size such as 100Gi"))?;
    Ok(json!({ "diskSizeGiB": size.div_ceil(THOUSANDTHS_OF_A_GIB) }))
}
