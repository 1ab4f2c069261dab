"""Serves moto on a loopback port, which it prints, until standard input closes.

Every call's signature and IAM policy is checked, unless it carries the stand-in's own
header. A call to EC2 is also checked against Amazon's model of the API, as moto skips
the parameters that it does not know.
"""

import io
import json
import logging
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from botocore.session import get_session
from flask import request
from werkzeug.exceptions import BadRequest
from werkzeug.serving import make_server

TRUSTED = "x-stand-in-trusted"
BODY = "stand-in.body"
ENVELOPE = ("Action", "Version")


def image(name: str, day: int, architecture: str, **more: str) -> dict[str, Any]:
    """An image that every account owns. Registering one would lose its architecture."""
    return {
        "ami_id": f"ami-{day:017}",
        "name": name,
        "architecture": architecture,
        "creation_date": f"2026-01-{day:02}T00:00:00.000Z",
        "root_device_type": "ebs",
        "root_device_name": "/dev/xvda",
        "virtualization_type": "hvm",
        **more,
    }


IMAGES = [
    image("kubernetes-node-v1.34-old", 1, "x86_64"),
    image("kubernetes-node-v1.34-new", 2, "x86_64"),
    image("kubernetes-node-v1.34-arm", 3, "arm64"),
    image("kubernetes-node-v1.34-impostor", 4, "x86_64", owner_id="999999999999"),
    image("windows", 5, "x86_64", platform="windows"),
]


def wire_name(name: str, shape: Any) -> str:
    spelt: str = shape.serialization.get("name", name)
    return str(shape.serialization.get("queryName", spelt[0].upper() + spelt[1:]))


def is_in_model(shape: Any, path: list[str], value: str) -> bool:
    """Whether `shape` has a parameter such as `Filter.1.Name`, and takes the value."""
    if not path:
        legal = shape.metadata.get("enum")
        is_leaf = shape.type_name not in ("list", "structure")
        return is_leaf and (not legal or value in legal or shape.name == "InstanceType")
    if shape.type_name == "list":
        return path[0].isdigit() and is_in_model(shape.member, path[1:], value)
    return shape.type_name == "structure" and any(
        wire_name(name, member) == path[0] and is_in_model(member, path[1:], value)
        for name, member in shape.members.items()
    )


def with_checks(authenticate: Callable[[Any, str], None]) -> Callable[[Any, str], None]:
    ec2 = get_session().get_service_model("ec2")

    def check(call: Any, resource: str = "*") -> None:
        if TRUSTED in call.headers:
            return
        call.raw_body = request.environ[BODY]
        authenticate(call, resource)
        if call.service_name != "ec2":
            return
        shape = ec2.operation_model(call.querystring["Action"][0]).input_shape
        for name, values in call.querystring.items():
            if name not in ENVELOPE and not is_in_model(
                shape, name.split("."), values[0]
            ):
                error = f"<Code>UnknownParameter</Code><Message>{name}</Message>"
                raise BadRequest(
                    f"<Response><Errors><Error>{error}</Error></Errors></Response>"
                )

    return check


def keeping_bodies(app: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """A signature covers the bytes that were sent. moto would encode the form anew."""

    def serve(environ: Any, respond: Any) -> Any:
        environ[BODY] = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
        environ["wsgi.input"] = io.BytesIO(environ[BODY])
        return app(environ, respond)

    return serve


def main() -> None:
    os.environ.update(
        INITIAL_NO_AUTH_ACTION_COUNT="0",
        MOTO_AMIS_PATH=f"/proc/self/fd/{os.memfd_create('images')}",
        MOTO_ENABLE_AMI_VALIDATION="true",
    )
    with open(os.environ["MOTO_AMIS_PATH"], "w", encoding="utf-8") as file:
        json.dump(IMAGES, file)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)

    # moto reads the environment as it is imported.
    from moto.core.responses import BaseResponse
    from moto.server import DomainDispatcherApplication, create_backend_app

    BaseResponse._authenticate_and_authorize_normal_action = with_checks(
        BaseResponse._authenticate_and_authorize_normal_action
    )

    # One call at a time: moto's state has no locks.
    app = DomainDispatcherApplication(create_backend_app)
    server = make_server("127.0.0.1", 0, keeping_bodies(app))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
