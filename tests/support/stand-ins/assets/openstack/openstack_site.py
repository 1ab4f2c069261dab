"""Runs Keystone, Nova, Neutron, Glance, Placement and Swift in the current directory.

They use SQLite and free loopback ports, and need no root. When they are ready, `site.json` says
where they are. With `--migrate`, this only fills the cache of empty databases.
"""

import fcntl
import hashlib
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, closing
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import openstack_settings as settings

HERE = Path(__file__).resolve().parent
# Whoever stands in front of the services puts its own address in place of this one.
PUBLIC = "https://front.invalid"
CATALOG = {
    "identity": "keystone/v3",
    "compute": "nova/v2.1/%(project_id)s",
    "image": "glance",
    "network": "neutron",
    "object-store": "swift/v1/AUTH_%(project_id)s",
}
# Neutron's migrations do not run on SQLite.
NEUTRON_TABLES = (
    "import sqlalchemy; from neutron.db.migration.models import head;"
    "head.get_metadata().create_all(sqlalchemy.create_engine('sqlite:///neutron.db'))"
)
KEYSTONE = ["keystone-manage", "--config-file=keystone.conf"]
NOVA = ["nova-manage", "--config-file=nova.conf"]
MIGRATIONS = [
    [
        [*KEYSTONE, "db_sync"],
        [*KEYSTONE, "bootstrap", f"--bootstrap-password={settings.ADMIN_PASSWORD}"],
        ["placement-manage", "--config-file=placement.conf", "db", "sync"],
        ["glance-manage", "--config-file=glance-api.conf", "db", "sync"],
        ["python", "-c", NEUTRON_TABLES],
    ],
    [
        [*NOVA, "api_db", "sync"],
        [
            *NOVA,
            "cell_v2",
            "map_cell0",
            "--database_connection=sqlite:///nova_cell0.db?timeout=60",
        ],
        [*NOVA, "cell_v2", "create_cell"],
        [*NOVA, "db", "sync"],
    ],
]


def run_in_order(commands: list[list[str]]) -> None:
    for program, *arguments in commands:
        # A script's first line may name the place where its environment was built.
        script = [] if program == "python" else [f"{sys.prefix}/bin/{program}"]
        subprocess.run([sys.executable, *script, *arguments], check=True)


def migrated_databases() -> Path:
    """Migrating takes a minute, so its result is kept with the packages that it came from."""
    recipe = repr((MIGRATIONS, settings.database("any"))).encode()
    cache = Path(sys.prefix, f"databases-{hashlib.sha256(recipe).hexdigest()[:12]}")
    lock = os.open(sys.prefix, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    if not cache.exists():
        with tempfile.TemporaryDirectory(dir=sys.prefix) as scratch, chdir(scratch):
            settings.write(dict.fromkeys(settings.SERVICES, PUBLIC))
            with ThreadPoolExecutor() as threads:
                list(threads.map(run_in_order, MIGRATIONS))
            os.mkdir("done")
            for name in settings.DATABASES:
                with closing(sqlite3.connect(f"{name}.db")) as database:
                    database.execute("PRAGMA journal_mode=WAL")
                shutil.move(f"{name}.db", "done")
            os.rename("done", cache)
    os.close(lock)
    return cache


def start_services() -> dict[str, str]:
    """The sockets listen from the start, so a call simply waits until its service is up."""
    listeners = {
        name: socket.create_server(("127.0.0.1", 0)) for name in settings.SERVICES
    }
    origins = {
        name: f"http://127.0.0.1:{s.getsockname()[1]}" for name, s in listeners.items()
    }
    settings.write(origins)
    for name, listener in listeners.items():
        with listener, open(f"{name}.log", "w") as log:
            descriptor = listener.fileno()
            command = [
                sys.executable,
                f"{HERE}/openstack_service.py",
                name,
                str(descriptor),
            ]
            subprocess.Popen(command, pass_fds=[descriptor], stdout=log, stderr=log)
    return origins


class Admin:
    def __init__(self, origins: Mapping[str, str]) -> None:
        self.origins = origins
        self.token = ""
        domain = {"domain": {"id": "default"}}
        user = {"name": "admin", "password": settings.ADMIN_PASSWORD, **domain}
        identity = {"methods": ["password"], "password": {"user": user}}
        auth = {"identity": identity, "scope": {"project": {"name": "admin", **domain}}}
        self.login = self.call("POST", "keystone/v3/auth/tokens", {"auth": auth})[
            "token"
        ]

    def call(self, method: str, path: str, body: object = None) -> Any:
        service, _, rest = path.partition("/")
        if isinstance(body, bytes):
            kind, data = "application/octet-stream", body
        else:
            kind, data = (
                "application/json",
                b"" if body is None else json.dumps(body).encode(),
            )
        headers = {"Content-Type": kind, "X-Auth-Token": self.token}
        request = Request(
            f"{self.origins[service]}/{rest}", data, headers, method=method
        )
        with build_opener(ProxyHandler({})).open(request) as answer:
            self.token = answer.headers.get("X-Subject-Token", self.token)
            return json.loads(answer.read() or "null")

    def create(self, collection: str, kind: str, **fields: object) -> str:
        return str(
            self.call("POST", f"{collection}/{kind}s", {kind: fields})[kind]["id"]
        )

    def role(self, name: str) -> str:
        return str(self.call("GET", f"keystone/v3/roles?name={name}")["roles"][0]["id"])


def publish_catalog(admin: Admin) -> None:
    admin.create("keystone/v3", "region", id=settings.REGION)
    for kind, path in CATALOG.items():
        service = admin.create("keystone/v3", "service", type=kind, name=kind)
        urls = {"public": f"{PUBLIC}/{path}"}
        if kind == "identity":
            urls["internal"] = f"{admin.origins['keystone']}/v3"
        for interface, url in urls.items():
            place = {"interface": interface, "url": url, "region_id": settings.REGION}
            admin.create("keystone/v3", "endpoint", service_id=service, **place)
    project, user = admin.login["project"]["id"], admin.login["user"]["id"]
    admin.call(
        "PUT",
        f"keystone/v3/projects/{project}/users/{user}/roles/{admin.role('service')}",
    )


def furnish(admin: Admin) -> str:
    """Makes the host groups, the compute templates and a subnet, whose id it gives."""
    for group, host in settings.HOST_GROUPS.items():
        aggregate = {"aggregate": {"name": group, "availability_zone": group}}
        made = admin.call("POST", "nova/v2.1/os-aggregates", aggregate)["aggregate"][
            "id"
        ]
        admin.call(
            "POST",
            f"nova/v2.1/os-aggregates/{made}/action",
            {"add_host": {"host": host}},
        )
    admin.create("nova/v2.1", "flavor", name="medium", vcpus=2, ram=4096, disk=20)
    admin.create(
        "nova/v2.1", "flavor", name="larger than any host", vcpus=2, ram=10**6, disk=20
    )
    network = admin.create("neutron/v2.0", "network", name="workers", shared=True)
    # The lab's machines take this network's lowest addresses, so Neutron's are never theirs.
    pool = {"start": "10.201.0.128", "end": "10.201.0.254"}
    subnet = {"cidr": "10.201.0.0/24", "ip_version": 4, "allocation_pools": [pool]}
    return admin.create(
        "neutron/v2.0", "subnet", network_id=network, enable_dhcp=False, **subnet
    )


def publish_image(admin: Admin, name: str) -> str:
    """Nothing boots from its data: the lab has a root file system for each of these names."""
    form = {"disk_format": "raw", "container_format": "bare", "visibility": "public"}
    power = {
        "architecture": "ppc64",
        "endianness": "little-endian",
        "hypervisor_type": "phyp",
    }
    image = str(
        admin.call("POST", "glance/v2/images", {"name": name, **form, **power})["id"]
    )
    admin.call("PUT", f"glance/v2/images/{image}/file", bytes(4096))
    return image


def main() -> None:
    databases = migrated_databases()
    if "--migrate" in sys.argv:
        return
    shutil.copytree(databases, ".", dirs_exist_ok=True)
    origins = start_services()
    admin = Admin(origins)
    publish_catalog(admin)
    site = {
        "origins": origins,
        "token": admin.token,
        "admin": admin.login["user"]["id"],
        "member": admin.role("member"),
        "subnet": furnish(admin),
        "images": {
            name: publish_image(admin, name) for name in ("cloud-init", "ignition")
        },
    }
    # The others have all answered by now.
    admin.call("OPTIONS", f"swift/v1/AUTH_{admin.login['project']['id']}")
    Path("site.partial").write_text(json.dumps(site))
    os.rename("site.partial", "site.json")
    os.wait()
    sys.exit("a service has stopped")


if __name__ == "__main__":
    main()
