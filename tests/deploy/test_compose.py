"""docker-compose.yml as Compose reads it, and the Dockerfile as far as it runs without Docker."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.support.gateway import require, serving
from thinwire.store.config.sources import load_config

ROOT = Path(__file__).parents[2]
SECRETS = {"THINWIRE_TOKEN": "admin-token", "VALKEY_PASSWORD": "store-password"}
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def compose_config(folder, variables):
    (folder / ".env").write_text("".join(f"{k}='{v}'\n" for k, v in variables.items()))
    files = ("--file", ROOT / "docker-compose.yml", "--env-file", folder / ".env")
    command = [require("docker-compose"), *files, "--project-directory", folder, "config"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    users = {"THINWIRE_USERS": json.dumps({"ci": "ci-token"})}
    done = compose_config(tmp_path_factory.mktemp("project"), SECRETS | users)
    assert done.returncode == 0, done.stderr
    return yaml.safe_load(done.stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_it_is_refused_without_a_secret(tmp_path, missing):
    done = compose_config(tmp_path, SECRETS | {missing: ""})

    assert done.returncode != 0
    assert re.search(r"put .* in \.env", done.stderr)


@pytest.mark.parametrize("name", ["gateway-1", "gateway-2"])
def test_thinwire_accepts_a_gateways_variables(services, home, name):
    variables = services[name]["environment"] | {"THINWIRE_HOME": str(home.state)}

    config = load_config(environment=variables)

    assert set(config.sources) == {"token", "users", "store", "host", "port"}
    assert config.settings.users["ci"].get_secret_value() == "ci-token"
    assert f"{name}:{config.settings.port}" in services["balancer"]["environment"].values()


def test_the_balancer_gets_every_variable_that_its_file_reads(services):
    read = re.findall(r"\$\{(\w+)\}", (ROOT / "deploy/haproxy.cfg").read_text())

    assert set(read) == set(services["balancer"]["environment"])


def test_only_the_balancer_is_published(services):
    assert [name for name, service in services.items() if "ports" in service] == ["balancer"]


def test_every_service_has_a_health_check_and_is_not_root(services):
    in_image = {"user": re.search(r"^USER (\d+)", DOCKERFILE, re.M)[1], "healthcheck": _check()}
    for name, service in services.items():
        merged = (in_image if "build" in service else {}) | service
        assert merged["user"] not in ("0", "root"), name
        assert merged["healthcheck"] and merged["read_only"], name


def test_the_build_context_holds_every_package():
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
    included = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M)

    assert set(tools["setuptools"]["package-dir"].values()) <= set(included)
    assert all((ROOT / name).exists() for name in included)


async def test_the_images_health_check_follows_the_gateway(provider):
    def status(url):
        environment = os.environ | {"THINWIRE_PORT": url.rpartition(":")[2]}
        command = [sys.executable, *_check()[1:]]
        return subprocess.run(command, env=environment, capture_output=True).returncode

    async with serving(provider.url, "--token", "admin-token") as (url, _):
        assert status(url) == 0
    assert status(url) == 1


def _check():
    return json.loads(re.search(r"^HEALTHCHECK .*\\\n\s*CMD (.+)", DOCKERFILE, re.M)[1])
