"""The Kubernetes manifests against their schemas, each other and the real `drover`. No cluster is involved."""

import copy
import json
import re
import tomllib
from pathlib import Path

import httpx2 as httpx
import jsonschema
import kubernetes_validate
import pytest
import yaml

from harness import BIN, PATIENCE, ROOT, quoted, until

SCHEMAS = Path(__file__).parent / "schemas"
CUSTOM = {
    "Gateway": "gateway.networking.k8s.io/v1",
    "HTTPRoute": "gateway.networking.k8s.io/v1",
    "InferencePool": "inference.networking.k8s.io/v1",
}
# The oldest in which a preStop hook can sleep, and the newest that has schemas.
KUBERNETES = ["1.30", "1.37"]
RESOURCES = {
    f"{resource['kind']}/{resource['metadata']['name']}": resource
    for path in sorted((ROOT / "deploy/kubernetes").glob("*.yaml"))
    for resource in yaml.safe_load_all(path.read_text())
}
CONFIG = RESOURCES["ConfigMap/drover"]["data"]["config.toml"]
PICKER_CONFIG = yaml.safe_load(RESOURCES["ConfigMap/drover-picker"]["data"]["picker.yaml"])


def closed(schema):
    """Makes unknown fields errors, as kubectl's strict validation does."""
    if schema.get("type") == "object" and "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema


def validate(resource, version):
    if (kind := resource["kind"]) in CUSTOM:
        assert resource["apiVersion"] == CUSTOM[kind]
        schema = json.loads((SCHEMAS / f"{kind}.json").read_text(), object_hook=closed)
        jsonschema.Draft202012Validator(schema).validate(resource["spec"])
        # What surrounds `spec` is the same as in a core resource.
        resource = resource | {"apiVersion": "v1", "kind": "Service", "spec": {}}
    return kubernetes_validate.validate(resource, version, strict=True)


def spec(name):
    return RESOURCES[name]["spec"]


def pod(name):
    return spec(f"Deployment/{name}")["template"]["spec"]


def container(name):
    [only] = pod(name)["containers"]
    return only


def selected(labels):
    return [
        resource["metadata"]["name"]
        for resource in RESOURCES.values()
        if resource["kind"] == "Deployment"
        and labels.items() <= resource["spec"]["template"]["metadata"]["labels"].items()
    ]


def mounted_files(name):
    """The paths at which a container sees its ConfigMaps."""
    folders = {mount["name"]: mount["mountPath"] for mount in container(name)["volumeMounts"]}
    return [
        f"{folders[volume['name']]}/{file}"
        for volume in pod(name)["volumes"]
        if "configMap" in volume
        for file in RESOURCES[f"ConfigMap/{volume['configMap']['name']}"]["data"]
    ]


@pytest.mark.parametrize("version", KUBERNETES)
@pytest.mark.parametrize("name", RESOURCES)
def test_a_resource_fits_its_schema(name, version):
    assert validate(RESOURCES[name], version) == version


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("Deployment/drover", ["spec", "template", "spec", "containers", 0, "readinessProbe"]),
        ("Role/drover-picker", ["rules", 0, "apiGroups"]),
        ("InferencePool/drover", ["spec", "endpointPickerRef", "failureMode"]),
        ("Gateway/drover", ["spec", "listeners", 0, "tls", "certificateRefs"]),
        ("HTTPRoute/drover", ["spec", "rules", 0, "timeouts", "request"]),
        ("HTTPRoute/drover", ["metadata", "name"]),
    ],
)
def test_a_misspelt_field_is_rejected(name, path):
    parent = resource = copy.deepcopy(RESOURCES[name])
    *steps, field = path
    for step in steps:
        parent = parent[step]
    parent[field[:-1]] = parent.pop(field)
    with pytest.raises(jsonschema.ValidationError, match=f"'{field[:-1]}' was unexpected"):
        validate(resource, KUBERNETES[-1])


def test_the_route_leads_to_drovers_port():
    assert [parent["name"] for parent in spec("HTTPRoute/drover")["parentRefs"]] == [
        RESOURCES["Gateway/drover"]["metadata"]["name"]
    ]
    [[to_pool], [to_service]] = [rule["backendRefs"] for rule in spec("HTTPRoute/drover")["rules"]]
    pool, service = spec(f"{to_pool['kind']}/{to_pool['name']}"), spec(f"Service/{to_service['name']}")
    [port], [service_port] = container("drover")["ports"], service["ports"]
    assert selected(pool["selector"]["matchLabels"]) == selected(service["selector"]) == ["drover"]
    assert pool["targetPorts"] == [{"number": port["containerPort"]}]
    assert (service_port["port"], service_port["targetPort"]) == (to_service["port"], port["name"])
    assert container("drover")["args"] == ["serve", "--http", f"0.0.0.0:{port['containerPort']}"]
    assert [variable["value"] for variable in container("drover")["env"]] == mounted_files("drover")


def test_the_pool_and_its_picker_name_each_other():
    reference = spec("InferencePool/drover")["endpointPickerRef"]
    service = spec(f"Service/{reference['name']}")
    assert [port["port"] for port in service["ports"]] == [reference["port"]["number"]]
    [picker] = selected(service["selector"])
    [config] = mounted_files(picker)
    assert {"--pool-name=drover", f"--config-file={config}"} <= set(container(picker)["args"])
    binding = RESOURCES["RoleBinding/drover-picker"]
    assert [subject["name"] for subject in binding["subjects"]] == [pod(picker)["serviceAccountName"]]
    assert f"Role/{binding['roleRef']['name']}" in RESOURCES


def test_a_pod_has_time_to_drain():
    drain = int(tomllib.loads(CONFIG)["server"]["drain_timeout"].removesuffix("s"))
    pause = container("drover")["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pause + drain < pod("drover")["terminationGracePeriodSeconds"]


def test_drover_accepts_the_config_and_answers_the_probes_and_the_picker(home):
    # Only the folders and the weights are swapped.
    script, worker = home.write("script.json", "{}"), BIN / "drover-worker-scripted"
    model = f"source = {quoted(script)}\nworker = {quoted(worker)}"
    config = re.sub("(?m)^source = .*", lambda _: model, CONFIG.replace('= "/', '= "'))
    home.write(tomllib.loads(config)["server"]["api_keys_file"], "key\n")
    service = home.config(config).serve()

    with httpx.Client(base_url=service.http, timeout=PATIENCE, trust_env=False) as http:
        until(lambda: http.get(container("drover")["readinessProbe"]["httpGet"]["path"]).is_success, "ready")
        assert http.get(container("drover")["livenessProbe"]["httpGet"]["path"]).is_success

        plugins = {plugin["type"]: plugin.get("parameters") for plugin in PICKER_CONFIG["plugins"]}
        metrics = http.get(plugins["metrics-data-source"]["path"]).raise_for_status().text
        [engine] = plugins["core-metrics-extractor"]["engineConfigs"]
        for key in ["queuedRequestsSpec", "runningRequestsSpec", "kvUsageSpec"]:
            assert re.search(rf"(?m)^{engine[key]} [\d.]+$", metrics), metrics
        # The picker reads Prometheus's older text format, and one of OpenMetrics' new types fails a scrape.
        assert set(re.findall(r"(?m)^# TYPE \S+ (\S+)", metrics)) <= {
            "counter",
            "gauge",
            "histogram",
            "summary",
        }

        # Every routed path exists, and wants a key.
        for rule in spec("HTTPRoute/drover")["rules"]:
            for path in [match["path"]["value"] for match in rule["matches"]]:
                assert http.post(path).status_code == 401, path
                assert http.post(path, headers={"x-api-key": "key"}).status_code in (400, 405), path
