//! Every call that Hangar makes.

use reqwest::Method;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operation {
    pub(super) method: Method,
    /// Below `/api`. `{}` stands for an entity's id.
    pub(super) path: &'static str,
    /// What the smallest Prism Central allows.
    pub(super) per_second: u32,
    /// What a role must allow, in Prism Central's words.
    pub(super) permission: &'static str,
}

macro_rules! operations {
    ($($name:ident: $method:ident $path:literal, $per_second:literal, $permission:literal;)+) => {
        $(pub(crate) const $name: Operation = Operation {
            method: Method::$method,
            path: $path,
            per_second: $per_second,
            permission: $permission,
        };)+
    };
}

operations! {
    LIST_VMS: GET "vmm/v4.0/ahv/config/vms", 2, "View Existing Virtual Machine";
    GET_VM: GET "vmm/v4.0/ahv/config/vms/{}", 10, "View Existing Virtual Machine";
    CREATE_VM: POST "vmm/v4.0/ahv/config/vms", 5, "Create New Virtual Machine";
    POWER_ON: POST "vmm/v4.0/ahv/config/vms/{}/$actions/power-on", 5, "Power On Virtual Machine";
    DELETE_VM: DELETE "vmm/v4.0/ahv/config/vms/{}", 5, "Delete Existing Virtual Machine";
    LIST_IMAGES: GET "vmm/v4.0/content/images", 15, "View Image";
    GET_IMAGE: GET "vmm/v4.0/content/images/{}", 20, "View Image";
    CREATE_IMAGE: POST "vmm/v4.0/content/images", 5, "Create Image";
    LIST_TASKS: GET "prism/v4.0/config/tasks", 6, "View Task";
    GET_TASK: GET "prism/v4.0/config/tasks/{}", 27, "View Task";
    LIST_CATEGORIES: GET "prism/v4.0/config/categories", 20, "View Category";
    CREATE_CATEGORY: POST "prism/v4.0/config/categories", 10, "Create Category";
    DELETE_CATEGORY: DELETE "prism/v4.0/config/categories/{}", 5, "Delete Category";
    LIST_CLUSTERS: GET "clustermgmt/v4.0/config/clusters", 10, "View Cluster";
    LIST_CONTAINERS: GET "clustermgmt/v4.0/config/storage-containers", 10, "View Storage Container";
    LIST_PHYSICAL_GPUS: GET "clustermgmt/v4.0/config/clusters/{}/physical-gpu-profiles", 10,
        "View Cluster Pgpu Profiles";
    LIST_VIRTUAL_GPUS: GET "clustermgmt/v4.0/config/clusters/{}/virtual-gpu-profiles", 10,
        "View Cluster Vgpu Profiles";
    LIST_SUBNETS: GET "networking/v4.0/config/subnets", 5, "View Subnet";
    DETACH_VOLUMES: POST "volumes/v4.0/config/volume-groups/{}/$actions/detach-vm", 20,
        "Detach Volume Group From AHV VM";

    // v4.0 knows nothing of projects.
    LIST_VMS_V4_1: GET "vmm/v4.1/ahv/config/vms", 2, "View Existing Virtual Machine";
    CREATE_VM_V4_1: POST "vmm/v4.1/ahv/config/vms", 5, "Create New Virtual Machine";
    LIST_PROJECTS: POST "nutanix/v3/projects/list", 5, "View Project";
}
