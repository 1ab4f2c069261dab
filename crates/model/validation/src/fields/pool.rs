//! The fields of a NodePool.

use super::{
    Field, KUBERNETES_INSTEAD,
    Outcome::{self, Ignored, Refused},
    Table,
    Values::{Except, Only, OpenShiftReleases},
    annotations, honoured, ignored, needs, refused,
};
use crate::Feature::{AdditionalNtpSources, AutoRepair, Autoscaling, InPlaceUpgrades, Machines};

const NO_MACHINES: Outcome = Refused("set this to 0, or use a platform that has it");
const AS_ON_DELETE: Outcome = Ignored("an outdated machine is replaced when you delete it");

pub(crate) const POOL: Table =
    Table { kind: "NodePool", fields: FIELDS, annotations: annotations::POOL };

#[rustfmt::skip]
const FIELDS: &[Field] = &[
    honoured("spec.{clusterName,release.image,arch,replicas,pausedUntil}"),
    ignored("spec.release.image", KUBERNETES_INSTEAD).when(OpenShiftReleases),
    needs(Machines, "spec.replicas", NO_MACHINES).when(Except(&["0"])),
    needs(Machines, "spec.autoScaling.min", NO_MACHINES).when(Except(&["0"])),
    needs(Autoscaling, "spec.autoScaling", Ignored("the pool stays at min")),
    honoured("spec.{nodeLabels,nodeDrainTimeout,nodeVolumeDetachTimeout}"),
    honoured("spec.taints[].{key,value,effect}"),
    honoured("spec.{config[].name,additionalNTPSources,autoScaling.min,autoScaling.max}"),
    needs(AdditionalNtpSources, "spec.additionalNTPSources", Ignored("machines keep their own time servers")),
    ignored("spec.tuningConfig", "there is no node tuning operator"),

    honoured("spec.management.{upgradeType,inPlace.maxUnavailable,autoRepair}"),
    honoured("spec.management.replace.{strategy,rollingUpdate.maxSurge,rollingUpdate.maxUnavailable}"),
    needs(InPlaceUpgrades, "spec.management.upgradeType", AS_ON_DELETE).when(Only(&["InPlace"])),
    needs(InPlaceUpgrades, "spec.management.inPlace", AS_ON_DELETE),
    needs(AutoRepair, "spec.management.autoRepair", Ignored("an unhealthy machine stays until you delete it")),

    honoured("spec.platform.type"),
    honoured("spec.platform.kubevirt.compute.{cores,memory,qosClass}"),
    honoured("spec.platform.kubevirt.rootVolume.{type,diskImage.containerDiskImage,cacheStrategy.type}"),
    honoured("spec.platform.kubevirt.rootVolume.persistent.{size,storageClass,accessModes,volumeMode}"),
    ignored("spec.platform.kubevirt.rootVolume.cacheStrategy.type", "each VM imports the image itself")
        .when(Only(&["PVC"])),
    honoured("spec.platform.kubevirt.{attachDefaultNetwork,additionalNetworks[].name,networkInterfaceMultiqueue}"),
    honoured("spec.platform.kubevirt.{nodeSelector,hostDevices[].deviceName,hostDevices[].count}"),
    honoured("spec.platform.nutanix.image.{name,uuid,url,sha256}"),
    honoured("spec.platform.nutanix.{sockets,coresPerSocket,memoryMiB,bootType,gpus,failureDomains}"),
    honoured("spec.platform.nutanix.{osDisk.diskSizeGiB,dataDisks[].diskSizeGiB}"),
    honoured("spec.platform.nutanix.{project.name,project.uuid,categories[].key,categories[].value}"),
    honoured("spec.platform.powervc.{computeTemplate,zones,image.name,image.url,image.sha256}"),
    honoured("spec.platform.aws.{instanceType,ami,imageType,instanceProfile,resourceTags[].key,resourceTags[].value}"),
    refused("spec.platform.aws.imageType", "workers run Linux: remove this")
        .when(Only(&["Windows"])),
    ignored("spec.platform.aws.resourceTags[].overridePolicy", "only a cluster's tags can be overridden"),
    honoured("spec.platform.aws.subnet.{id,filters[].name,filters[].values}"),
    honoured("spec.platform.aws.securityGroups[].{id,filters[].name,filters[].values}"),
    honoured("spec.platform.aws.rootVolume.{size,type,iops,encrypted,encryptionKey}"),
    honoured("spec.platform.aws.placement.{tenancy,marketType,spot.maxPrice}"),
    honoured("spec.platform.aws.placement.capacityReservation.{id,marketType,preference}"),
    honoured("spec.platform.agent.image.{url,checksum,format}"),
    honoured("spec.platform.agent.agentLabelSelector.matchLabels"),
    honoured("spec.platform.agent.agentLabelSelector.matchExpressions[].{key,operator,values}"),
];
