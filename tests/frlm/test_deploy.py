"""The commands in deploy/ are ones that the real command line takes."""

import json
import re
from pathlib import Path

import click
import pytest
import yaml

from frlm.cli import frlm
from frlm.cluster.scaling import Bounds
from frlm.home import split_address
from frlm_worker.models.specs import parse_spec

DEPLOY = Path(__file__).parents[2] / "deploy"


def parse(arguments):
    command = frlm
    while isinstance(command, click.Group):
        name, *arguments = arguments
        command = command.commands[name]
    return command.make_context(name, list(arguments)).params


@pytest.fixture(scope="module")
def objects():
    files = sorted(DEPLOY.glob("kubernetes/*.yaml"))
    found = [each for path in files for each in yaml.safe_load_all(path.read_text())]
    return {each["kind"]: each for each in found}


def containers(workload):
    return workload["spec"]["template"]["spec"]["containers"]


def test_the_image_starts_a_conductor_on_the_ports_that_it_exposes():
    lines = dict(re.findall(r"^(CMD|EXPOSE) (.*)", (DEPLOY / "Containerfile").read_text(), re.M))
    given = parse(json.loads(lines["CMD"]))
    ports = [split_address(given[flag], flag)[1] for flag in ("listen", "http")]
    assert ports == [int(port) for port in lines["EXPOSE"].split()]


def test_the_conductor_listens_where_its_probes_and_actors_look(objects):
    conductor, cluster = containers(objects["StatefulSet"])
    served, asked = parse(conductor["args"]), parse(cluster["args"])
    ports = {port["name"]: port["containerPort"] for port in conductor["ports"]}
    assert served["listen"] == f"0.0.0.0:{ports['nodes']}"
    assert served["http"] == f"0.0.0.0:{ports[conductor['livenessProbe']['httpGet']['port']]}"
    assert asked["addresses"] == (f"{objects['Service']['metadata']['name']}:{ports['nodes']}",)
    (group,) = objects["RayCluster"]["spec"]["workerGroupSpecs"]
    assert Bounds.parse(asked["workers"], "") == Bounds(group["minReplicas"], group["maxReplicas"])


def test_a_validator_gets_its_invite_and_a_real_model_spec(objects, monkeypatch):
    (validator,) = containers(objects["Deployment"])
    (settings,) = objects["Kustomization"]["configMapGenerator"]
    variables = dict(literal.split("=", 1) for literal in settings["literals"])
    for each in validator["env"]:
        monkeypatch.setenv(each["name"], "secret")
    given = parse([re.sub(r"\$\((\w+)\)", lambda m: variables[m[1]], a) for a in validator["args"]])
    assert given["code"] == "secret"
    assert [parse_spec(spec).scheme for spec in given["model"]] == ["openai"]


def test_compose_serves_http_only_through_tls_and_its_commands_parse(monkeypatch):
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    conductor = parse(services["conductor"]["command"])
    nodes, http = (split_address(conductor[flag], flag)[1] for flag in ("listen", "http"))
    assert services["conductor"]["ports"] == [f"{nodes}:{nodes}"]
    assert services["tls"]["command"][-1] == f"conductor:{http}"
    for role in ("worker", "validator"):
        for name in services[role]["environment"]:
            monkeypatch.setenv(name, role)
        assert parse(services[role]["command"])["code"] == role
