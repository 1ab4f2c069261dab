//! A server's hardware, as far as its BMC knows it.

use hangar_crds::bare_metal_host::{
    Bios, Cpu, Disk, DiskType, Firmware, Hardware, Nic, SystemVendor,
};

use crate::{Error, resource::Resource, service::Service};

const MAX_DISKS: usize = 256;

pub(crate) async fn list(service: &Service, system: &Resource) -> Result<Hardware, Error> {
    let bios = Bios { vendor: None, version: string(system, "/BiosVersion"), date: None };
    let memory = system.amount("/MemorySummary/TotalSystemMemoryGiB");
    let interfaces = members(service, system, "/EthernetInterfaces").await?;
    Ok(Hardware {
        hostname: string(system, "/HostName"),
        system_vendor: Some(SystemVendor {
            manufacturer: string(system, "/Manufacturer"),
            product_name: string(system, "/Model"),
            serial_number: string(system, "/SerialNumber"),
        }),
        firmware: Some(Firmware { bios: Some(bios) }),
        cpu: Some(processors(service, system).await?),
        ram_mebibytes: memory.map(|gibibytes| (gibibytes * 1024.0) as i64),
        nics: read_each(service, &interfaces, nic).await?,
        storage: disks(service, system).await?,
    })
}

async fn processors(service: &Service, system: &Resource) -> Result<Cpu, Error> {
    let links = members(service, system, "/Processors").await?;
    let sockets = read_each(service, &links, socket).await?;
    let threads = sockets.iter().filter_map(|socket| socket.count).reduce(i64::saturating_add);
    let first = sockets.into_iter().next().unwrap_or_default();
    Ok(Cpu {
        count: threads.or(integer(system, "/ProcessorSummary/LogicalProcessorCount")),
        model: first.model.or(string(system, "/ProcessorSummary/Model")),
        ..first
    })
}

/// Those behind storage controllers, or else those of the older, simple listing.
async fn disks(service: &Service, system: &Resource) -> Result<Vec<Disk>, Error> {
    let mut drives = Vec::new();
    for controller in members(service, system, "/Storage").await? {
        let controller = if_served(service.get(&controller).await)?;
        drives.extend(controller.iter().flat_map(|controller| controller.links("/Drives")));
        drives.truncate(MAX_DISKS);
    }
    let mut disks = read_each(service, &drives, disk).await?;
    if !disks.is_empty() {
        return Ok(disks);
    }
    for controller in members(service, system, "/SimpleStorage").await? {
        let Some(controller) = if_served(service.get(&controller).await)? else { continue };
        let devices = controller.items("/Devices").take(MAX_DISKS - disks.len()).cloned();
        let devices = devices.map(|body| Resource { body, ..Resource::default() });
        disks.extend(devices.filter(is_present).filter_map(|device| disk(&device)));
    }
    Ok(disks)
}

async fn members(service: &Service, system: &Resource, link: &str) -> Result<Vec<String>, Error> {
    Ok(if_served(service.members(system.link(link)).await)?.unwrap_or_default())
}

/// One at a time, keeping only what `read` makes of each part that is there.
async fn read_each<T>(
    service: &Service,
    links: &[String],
    read: fn(&Resource) -> Option<T>,
) -> Result<Vec<T>, Error> {
    let mut parts = Vec::new();
    for link in links {
        let part = if_served(service.get(link).await)?.filter(is_present);
        parts.extend(part.as_ref().and_then(read));
    }
    Ok(parts)
}

/// Turns an error for a link that the BMC does not serve into None. A busy BMC's error is kept, so
/// that its server does not seem to have no disks.
fn if_served<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::Refused(refusal))
            if matches!(refusal.status.as_u16(), 400..=405 | 500 | 501) =>
        {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

fn is_present(part: &Resource) -> bool {
    part.text("/Status/State") != Some("Absent")
}

fn socket(processor: &Resource) -> Option<Cpu> {
    let arch = match processor.text("/InstructionSet") {
        Some("x86-64") => Some("x86_64"),
        Some("ARM-A64") => Some("aarch64"),
        Some("PowerISA") => Some("ppc64le"),
        _ => None,
    };
    matches!(processor.text("/ProcessorType"), None | Some("CPU")).then(|| Cpu {
        arch: arch.map(Into::into),
        model: string(processor, "/Model"),
        count: integer(processor, "/TotalThreads").or(integer(processor, "/TotalCores")),
        clock_megahertz: processor.amount("/MaxSpeedMHz"),
        flags: Vec::new(),
    })
}

fn nic(interface: &Resource) -> Option<Nic> {
    let mac = interface.text("/MACAddress").or(interface.text("/PermanentMACAddress"))?;
    // That one is the USB link between the server and its BMC.
    (interface.text("/Id") != Some("ToManager")).then(|| Nic {
        name: string(interface, "/Id"),
        mac: Some(mac.to_ascii_lowercase().replace('-', ":")),
        ip: string(interface, "/IPv4Addresses/0/Address").filter(|ip| ip != "0.0.0.0"),
        speed_gbps: integer(interface, "/SpeedMbps").map(|megabits| megabits / 1000),
        ..Nic::default()
    })
}

fn disk(drive: &Resource) -> Option<Disk> {
    let kind = match (drive.text("/Protocol"), drive.text("/MediaType")) {
        (Some("NVMe" | "PCIe"), _) => Some(DiskType::Nvme),
        (_, Some("SSD")) => Some(DiskType::Ssd),
        (_, Some("HDD" | "SMR")) => Some(DiskType::Hdd),
        _ => None,
    };
    Some(Disk {
        size_bytes: Some(integer(drive, "/CapacityBytes")?),
        name: string(drive, "/Id").or(string(drive, "/Name")),
        kind,
        rotational: kind.map(|kind| kind == DiskType::Hdd),
        model: string(drive, "/Model"),
        vendor: string(drive, "/Manufacturer"),
        serial_number: string(drive, "/SerialNumber"),
        ..Disk::default()
    })
}

fn string(resource: &Resource, pointer: &str) -> Option<String> {
    resource.text(pointer).map(Into::into)
}

fn integer(resource: &Resource, pointer: &str) -> Option<i64> {
    resource.amount(pointer).map(|amount| amount as i64)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_corrupt_part_does_no_harm() {
        let sample = json!({
            "@odata.id": "/redfish/v1/Systems/1", "Id": "1", "Model": "m", "InstructionSet": "x86-64",
            "TotalThreads": 8, "MaxSpeedMHz": 2400, "MACAddress": "AA-BB", "SpeedMbps": 1000,
            "IPv4Addresses": [{ "Address": "10.0.0.1" }], "CapacityBytes": 9, "MediaType": "SSD",
            "Drives": [{ "@odata.id": "/drive" }],
        });
        hangar_generators::json(&sample, 1 << 20, |body| {
            let part = Resource { body, ..Resource::default() };
            let found = [socket(&part).is_some(), nic(&part).is_some(), disk(&part).is_some()];
            (part.links("/Drives").len(), part.own_path().is_empty(), found)
                == (1, false, [true; 3])
        });
    }
}
