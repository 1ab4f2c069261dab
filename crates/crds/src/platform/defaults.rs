//! What a pool gets for the platform settings that it leaves out.

use super::{PlatformType, PoolPlatform, aws, nutanix};

/// The user's own servers, which have no settings.
impl Default for PoolPlatform {
    fn default() -> Self {
        let kind = PlatformType::None;
        Self { kind, kubevirt: None, aws: None, nutanix: None, powervc: None, agent: None }
    }
}

impl Default for aws::Volume {
    fn default() -> Self {
        // An image's own size leaves little room for containers.
        Self { size: 120, kind: "gp3".into(), iops: None, encrypted: None, encryption_key: None }
    }
}

impl aws::Volume {
    /// Whether the volume is encrypted, which it is unless the spec says otherwise.
    pub fn is_encrypted(&self) -> bool {
        self.encrypted.unwrap_or(true)
    }
}

impl nutanix::Pool {
    /// The cores in each socket, 1 by default.
    pub fn cores_per_socket(&self) -> i32 {
        self.cores_per_socket.unwrap_or(1)
    }

    /// The VMs' firmware, `Legacy` by default.
    pub fn boot_type(&self) -> nutanix::BootType {
        self.boot_type.unwrap_or(nutanix::BootType::Legacy)
    }
}
