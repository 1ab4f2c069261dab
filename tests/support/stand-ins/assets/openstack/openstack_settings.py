"""Each service's configuration. Paths are relative to the directory that all of them run in."""

import base64
import configparser
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

Sections = dict[str, dict[str, str]]

SERVICES = ("keystone", "placement", "glance", "neutron", "nova", "swift")
DATABASES = (
    "keystone",
    "placement",
    "glance",
    "neutron",
    "nova",
    "nova_api",
    "nova_cell0",
)
ADMIN_PASSWORD = "stand-in"
REGION = "RegionOne"
# Each host group has one host.
HOST_GROUPS = {"Default Group": "power-1", "e980": "power-2"}


def database(name: str) -> dict[str, str]:
    return {
        "connection": f"sqlite:///{name}.db?timeout=60",
        "sqlite_synchronous": "false",
    }


def files(origins: Mapping[str, str]) -> dict[str, Sections]:
    here, shipped = Path.cwd(), Path(sys.prefix, "etc")
    login = {
        "auth_type": "v3password",
        "auth_url": f"{origins['keystone']}/v3",
        "username": "admin",
        "password": ADMIN_PASSWORD,
        "project_name": "admin",
        "user_domain_id": "default",
        "project_domain_id": "default",
    }
    protected = {
        "keystone_authtoken": login | {"www_authenticate_uri": login["auth_url"]},
        "oslo_concurrency": {"lock_path": "locks"},
    }
    return {
        "keystone.conf": {
            "database": database("keystone"),
            "cache": {"enabled": "true", "backend": "oslo_cache.dict"},
            "identity": {"password_hash_rounds": "4"},
            "token": {"expiration": "86400"},
            "fernet_tokens": {"key_repository": "keys"},
            "fernet_receipts": {"key_repository": "keys"},
            "credential": {"key_repository": "keys"},
        },
        "placement.conf": protected | {"placement_database": database("placement")},
        "glance-api.conf": {
            **protected,
            "DEFAULT": {"enabled_backends": "disk:file", "transport_url": "fake:/"},
            "database": database("glance"),
            "glance_store": {"default_backend": "disk"},
            "disk": {"filesystem_store_datadir": f"{here}/images"},
            "os_glance_staging_store": {"filesystem_store_datadir": f"{here}/staging"},
            "os_glance_tasks_store": {"filesystem_store_datadir": f"{here}/tasks"},
            "paste_deploy": {
                "flavor": "keystone",
                "config_file": f"{shipped}/glance/glance-api-paste.ini",
            },
        },
        "neutron.conf": {
            **protected,
            "DEFAULT": {
                "core_plugin": "ml2",
                "transport_url": "fake:/",
                "state_path": str(here),
                "api_paste_config": f"{shipped}/neutron/api-paste.ini",
                "notify_nova_on_port_status_changes": "false",
                "notify_nova_on_port_data_changes": "false",
                "dhcp_agent_notification": "false",
            },
            "database": database("neutron"),
            "ml2": {
                "type_drivers": "local",
                "project_network_types": "local",
                "mechanism_drivers": "macvtap",
            },
            "securitygroup": {"enable_security_group": "false"},
        },
        "nova.conf": {
            **protected,
            "DEFAULT": {
                "host": "controller",
                "my_ip": "127.0.0.1",
                "transport_url": "fake:/",
                "state_path": str(here),
                "compute_driver": "fake.FakeDriver",
                "vif_plugging_timeout": "0",
                "vif_plugging_is_fatal": "false",
                # A busy machine must not make a host seem dead.
                "service_down_time": "3600",
                "report_interval": "120",
                "rpc_response_timeout": "300",
            },
            "database": database("nova"),
            "api_database": database("nova_api"),
            "vnc": {"enabled": "false"},
            "notifications": {"notification_format": "unversioned"},
            "glance": {"endpoint_override": origins["glance"]},
            "neutron": login | {"endpoint_override": origins["neutron"]},
            "placement": login | {"endpoint_override": origins["placement"]},
            "service_user": login | {"send_service_user_token": "true"},
        },
        "swift.conf": {
            **protected,
            "swift-hash": {"swift_hash_path_suffix": "stand-in"},
            "storage-policy:0": {"name": "single", "default": "yes"},
        },
    }


def write(origins: Mapping[str, str]) -> None:
    """Writes all that the services read into the current directory, and points them at it."""
    for name, sections in files(origins).items():
        parser = configparser.ConfigParser(interpolation=None)
        parser.read_dict(sections)
        with open(name, "w") as file:
            parser.write(file)
    shutil.copy(Path(sys.prefix, "etc/nova/api-paste.ini"), ".")
    shutil.copy(Path(sys.prefix, "etc/glance/glance-api-paste.ini"), ".")
    Path("keys").mkdir(mode=0o700)
    for key in ("keys/0", "keys/1"):
        Path(key).write_bytes(base64.urlsafe_b64encode(os.urandom(32)))

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ.update(
        {f"OS_{name.upper()}_CONFIG_DIR": os.getcwd() for name in SERVICES}
    )
    os.environ.update(
        HOME=os.getcwd(),
        OS_NEUTRON_CONFIG_FILES="neutron.conf",
        OS_NOVA_DISABLE_EVENTLET_PATCHING="true",
    )
