"""Runs one real OpenStack service on a socket that it inherits: SERVICE DESCRIPTOR.

Each is imported only in its own process, since they all configure the same globals.
"""

import configparser
import logging
import os
import socket
import sys
from importlib import import_module
from typing import Any

from openstack_settings import HOST_GROUPS


def load(module: str) -> Any:
    return import_module(module)


def serve(application: object, listener: int, *, threaded: bool) -> None:
    make_server = load("werkzeug.serving").make_server
    make_server(
        "127.0.0.1", 0, application, threaded=threaded, fd=listener
    ).serve_forever()


def make_writers_queue() -> None:
    """SQLite fails a reader that turns writer while another writes, but lets a writer wait."""

    def lock_at_once(*call: Any) -> tuple[str, object]:
        statement, parameters = call[2:4]
        return ("BEGIN IMMEDIATE" if statement == "BEGIN" else statement), parameters

    sql = load("sqlalchemy")
    sql.event.listen(sql.Engine, "before_cursor_execute", lock_at_once, retval=True)


def glance(listener: int) -> None:
    make_writers_queue()
    serve(load("glance.wsgi.api").application, listener, threaded=True)


def neutron(listener: int) -> None:
    backend = load("oslo_service.backend")
    backend.init_backend(backend.BackendType.THREADING)
    load("neutron.common.config").register_common_config_options()

    def bind_without_an_agent(_driver: object, port: Any) -> None:
        port.set_binding(port.segments_to_bind[0]["id"], "other", {}, status="ACTIVE")

    drivers = load("neutron.plugins.ml2.drivers.mech_agent")
    drivers.AgentMechanismDriverBase.bind_port = bind_without_an_agent
    serve(load("neutron.wsgi.api").application, listener, threaded=False)


def nova(listener: int) -> None:
    """All of Nova shares this process, so that its message bus can be in memory."""
    make_writers_queue()
    application = load("nova.wsgi.osapi_compute").application
    # There are none to show, and asking Neutron for them is most of the cost of a list.
    load("nova.network.security_group_api").get_instances_security_groups_bindings = (
        lambda *_: {}
    )

    create, topics = load("nova.service").Service.create, load("nova.compute.rpcapi")
    for role in ("conductor", "scheduler"):
        create(binary=f"nova-{role}", topic=role).start()
    for host in HOST_GROUPS.values():
        compute = create(
            host=host,
            binary="nova-compute",
            topic=topics.RPC_TOPIC,
            topic_alt=topics.RPC_TOPIC_ALT,
        )
        # The scheduler then places only images that say that they are for PowerVM.
        compute.manager.driver.host_status_base["supported_instances"] = [
            ("ppc64", "phyp", "hvm")
        ]
        compute.start()
    load("nova.objects.host_mapping").discover_hosts(
        load("nova.context").get_admin_context()
    )
    serve(application, listener, threaded=True)


def swift(listener: int) -> None:
    """The proxy, with the account, container and object servers behind it."""
    eventlet = load("eventlet")
    eventlet.monkey_patch()
    # Swift would otherwise write to the machine's own syslog.
    load("swift.common.utils.logs").ThreadSafeSysLogHandler = lambda **_: (
        logging.StreamHandler()
    )
    here = os.getcwd()
    load("swift.common.utils").set_swift_dir(here)
    os.makedirs("devices/disk")
    common = {
        "swift_dir": here,
        "devices": f"{here}/devices",
        "recon_cache_path": here,
        "mount_check": "false",
        "fallocate_reserve": "0",
        "node_timeout": "60",
        "conn_timeout": "60",
        "container_update_timeout": "60",
    }
    run = load("eventlet.wsgi").server
    options = {
        "protocol": load("swift.common.http_protocol").SwiftHttpProtocol,
        "capitalize_response_headers": False,
    }
    for ring, package in {
        "account": "account",
        "container": "container",
        "object": "obj",
    }.items():
        private = eventlet.listen(("127.0.0.1", 0))
        ip, port = private.getsockname()
        builder = load("swift.common.ring").RingBuilder(2, 1, 0)
        place = {"ip": ip, "port": port, "replication_ip": ip, "replication_port": port}
        builder.add_dev(
            {"region": 1, "zone": 1, "device": "disk", "weight": 1, **place}
        )
        builder.rebalance()
        builder.get_ring().save(f"{ring}.ring.gz")
        eventlet.spawn(
            run, private, load(f"swift.{package}.server").app_factory(common), **options
        )

    settings = configparser.ConfigParser()
    settings.read("swift.conf")
    proxy = common | {
        "account_autocreate": "true",
        "__name__": "proxy",
        "__file__": "swift.conf",
    }
    application = load("swift.proxy.server").app_factory(proxy)
    inside_out: dict[str, dict[str, str]] = {
        "swift.common.middleware.keystoneauth": {"operator_roles": "member"},
        "keystonemiddleware.auth_token": {
            **settings["keystone_authtoken"],
            "delay_auth_decision": "true",
        },
        "swift.common.middleware.tempurl": {},
        "swift.common.middleware.listing_formats": {},
        "swift.common.middleware.gatekeeper": {},
        "swift.common.middleware.catch_errors": {},
    }
    for middleware, own in inside_out.items():
        application = load(middleware).filter_factory({}, **own)(application)
    run(socket.socket(fileno=listener), application, **options)


def main() -> None:
    name, listener = sys.argv[1], int(sys.argv[2])
    # The services parse the command line themselves.
    del sys.argv[1:]
    if special := {
        "glance": glance,
        "neutron": neutron,
        "nova": nova,
        "swift": swift,
    }.get(name):
        special(listener)
    else:
        serve(load(f"{name}.wsgi.api").application, listener, threaded=False)


if __name__ == "__main__":
    main()
