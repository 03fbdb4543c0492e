"""The chart, with real Helm, a real API server and promtool, and its pods' commands against the sandbox."""

import json
import re
import secrets
import shutil
import ssl
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
import yaml

from cabine.config import settings
from cabine.sandbox.authority import Authority
from cabine.sandbox.drills.registry import flows_again
from cabine.sandbox.servers import programs
from cabine.sandbox.servers.children import HOST, Child, free_port, wait_for
from cabine.sandbox.system import ISPB, SECOND_ISPB, Options, Sandbox
from cabine.sandbox.traffic import Traffic
from cabine.tools import strimzi
from tests.conftest import needs
from tests.helm import pods

CHART = Path("helm/cabine")
VALUES = CHART / "ci" / "two-lanes-values.yaml"
ENDPOINT = {"url": "https://127.0.0.1/"}
SECRET = {"file": "secrets/a/b"}


def helm(*arguments):
    return subprocess.run([programs.kubernetes() / "helm", *arguments], capture_output=True, text=True, check=False)


def render(*arguments, values=VALUES):
    result = helm("template", "pix", CHART, "--values", values, *arguments)
    assert result.returncode == 0, result.stderr
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(result.stdout) if each}


def workloads(objects):
    """By name, and the Job by its name without the hash."""
    kinds = ("StatefulSet", "Deployment", "Job")
    return {name[:-9] if kind == "Job" else name: each for (kind, name), each in objects.items() if kind in kinds}


@pytest.mark.parametrize("values", [[], ["--values", VALUES]], ids=["defaults", "two lanes"])
def test_helm_lint_passes(values):
    result = helm("lint", "--strict", CHART, *values)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda values: values["lanes"][0]["settings"]["seal"]["keys"].update({"1": "a secret"}), "seal/keys/1"),
        (lambda values: values["lanes"][0].update(ispb=99999010), "ispb"),
        (lambda values: values["lanes"][1].update(ispb=ISPB), "listed twice"),
        (lambda values: values["lanes"][0]["kafkaUsers"].pop("link"), "needs a Kafka user"),
        (lambda values: values["lanes"][0].update(workers={}), "workers"),
        (lambda values: values["networkPolicy"]["egress"].pop("link"), "no payment can leave"),
        (lambda values: values["lanes"][0]["settings"]["icom"].update(post_timout="5s"), "post_timout"),
        (lambda values: values["lanes"][0]["settings"].update(timing={"stuck_after": 50}), "stuck_after"),
        (lambda values: values["lanes"][0]["settings"]["seal"].pop("roles"), "upgrading: true"),
        (lambda values: values["lanes"][0]["settings"].update(validators=dict.fromkeys("ab", ENDPOINT)), "an `order`"),
        (lambda values: values["lanes"][0]["settings"]["clients"]["core"]["keys"].update(b=SECRET), "needs `active`"),
        (lambda values: values.pop("catalog"), "BCB's XSDs"),
        (lambda values: values.pop("lanes"), "at least one lane"),
    ],
)
def test_wrong_values_are_refused_by_name(change, message, tmp_path):
    change(values := yaml.safe_load(VALUES.read_text()))
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    assert message in helm("template", CHART, "--values", tmp_path / "values.yaml").stderr


def test_each_pod_is_given_only_the_keys_of_its_role_and_its_lane():
    def keys(name):
        [_, settings, *_] = workloads(render())[name]["spec"]["template"]["spec"]["volumes"]
        paths = [
            item["path"]
            for each in settings["projected"]["sources"]
            for item in each.get("secret", {}).get("items", ())
        ]
        return {path.removeprefix("secrets/").replace(f"{ISPB}-", "") for path in paths if not path.endswith(".pem")}

    assert keys(f"pix-{ISPB}-worker") == {"worker/password", "first/seal.key", "first/core.key"}
    assert keys(f"pix-{ISPB}-link") == {"link/password", "first/link.keys", "first/signing.key", "first/tls.key"}
    assert keys(f"pix-{ISPB}-edges") == {"edges/password", "first/edges.keys", "bank/server.key"}
    assert not any("signing" in key or "tls" in key for name in ("pix-api", "pix-topics-1") for key in keys(name))


def test_a_change_to_one_lane_restarts_no_other(tmp_path):
    (tmp_path / "values.yaml").write_text(VALUES.read_text().replace("approvals: 2", "approvals: 1"))
    before, after = workloads(render()), workloads(render(values=tmp_path / "values.yaml"))
    assert {name.split("-")[1] for name in before if before[name] != after[name]} == {ISPB, "api", "topics"}


def test_a_changed_job_has_another_name_even_at_the_same_revision():
    def job(*arguments):
        [found] = [each["metadata"] for (kind, _), each in render(*arguments).items() if kind == "Job"]
        return found

    assert job()["name"] == job()["name"] != job("--set", "image.tag=next")["name"]
    assert job()["annotations"]["argocd.argoproj.io/hook-delete-policy"] == "BeforeHookCreation"


def test_the_usual_values_reach_every_pod_or_only_their_own():
    hsm = {
        "extraVolumes": [{"name": "hsm", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "hsm", "mountPath": "/hsm"}],
    }
    values = {
        "serviceAccount": {"create": True, "annotations": {"a": "b"}},
        "podAnnotations": {"c": "d"},
        "podLabels": {"e": "f"},
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "a"}]}},
        "extraVolumes": [{"name": "all", "emptyDir": {}}],
        "extraEnv": [{"name": "TZ", "value": "UTC"}],
        "laneDefaults": {"link": hsm},
    }
    objects = render("--set-json", json.dumps(values))
    assert objects["ServiceAccount", "pix"]["metadata"]["annotations"] == {"a": "b"}
    for name, workload in workloads(objects).items():
        metadata, pod = workload["spec"]["template"]["metadata"], workload["spec"]["template"]["spec"]
        [container] = pod["containers"]
        assert metadata["annotations"]["c"] == "d"
        assert metadata["labels"]["e"] == "f"
        assert pod["serviceAccountName"] == "pix"
        assert pod["affinity"] == values["affinity"]
        assert values["extraEnv"][0] in container["env"]
        assert values["extraVolumes"][0] in pod["volumes"]
        assert (hsm["extraVolumes"][0] in pod["volumes"]) == name.endswith("link")
        assert (hsm["extraVolumeMounts"][0] in container["volumeMounts"]) == name.endswith("link")


def test_a_managed_kafkas_values_give_settings_that_load(tmp_path):
    oauth = {"token_url": "https://127.0.0.1/token", "ca": "configmaps/trust/ca.pem"}
    kafka = {"mechanism": "OAUTHBEARER", "usernameInSecret": True, "oauth": oauth, "settings": {"manage_acls": False}}
    objects = render("--set-json", json.dumps({"kafka": kafka}))
    (tmp_path / "job.json").write_text(objects["ConfigMap", "pix-topics"]["data"]["cabine.json"])
    loaded = settings.load(tmp_path / "job.json")
    assert loaded.kafka.sasl.user.file.name == "username"
    assert loaded.kafka.sasl.oauth.token_url == oauth["token_url"]
    assert "cabine-api" in [each["metadata"]["name"] for each in strimzi.kafka_users(loaded, "main", generations=1)]


def test_no_network_policy_is_open_to_everyone():
    objects = render("--set-json", "networkPolicy.apiFrom=[]", "--set-json", "networkPolicy.metricsFrom=[]")
    policies = [each["spec"] for (kind, _), each in objects.items() if kind == "NetworkPolicy"]
    assert all(each["ingress"] == [] and all(rule["to"] for rule in each["egress"]) for each in policies)
    for workload in workloads(objects).values():
        labels = workload["spec"]["template"]["metadata"]["labels"].items()
        assert sum(each["podSelector"]["matchLabels"].items() <= labels for each in policies) == 1


def expressions():
    panels = json.loads((CHART / "files" / "dashboard.json").read_text())["panels"]
    return [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]


def test_promtool_accepts_the_rules_and_the_dashboards_queries_and_the_rules_fire(tmp_path):
    promtool = needs(Path(shutil.which("promtool") or programs.HOME / "promtool"), "promtool, from Prometheus")
    rules = render("--api-versions", "monitoring.coreos.com/v1")["PrometheusRule", "pix"]["spec"]
    assert rules == yaml.safe_load(render()["ConfigMap", "pix-rules"]["data"]["cabine.yaml"])
    queries = [{"record": f"panel{number}", "expr": each} for number, each in enumerate(expressions())]
    (tmp_path / "rules.yaml").write_text(
        yaml.safe_dump({"groups": [*rules["groups"], {"name": "a", "rules": queries}]})
    )
    subprocess.run([promtool, "check", "rules", tmp_path / "rules.yaml"], check=True)
    subprocess.run([promtool, "test", "rules", Path(__file__).with_name("rules-test.yaml")], check=True)


@pytest.fixture
def cluster(tmp_path):
    """A kube-apiserver and its etcd, with no nodes. Yields a client of it, and Helm's arguments for it."""
    tools, authority, token = programs.kubernetes(), Authority(), secrets.token_hex(16)
    authority.root.save(tmp_path, "ca")
    authority.issue("apiserver").save(tmp_path, "server")
    (tmp_path / "tokens").write_text(f"{token},test,1,system:masters\n")
    etcd_url, peer_url, port = f"http://{HOST}:{free_port()}", f"http://{HOST}:{free_port()}", free_port()
    key, url = tmp_path / "server.key", f"https://{HOST}:{port}"
    flags = {
        "etcd": {
            "data-dir": tmp_path / "etcd",
            "listen-client-urls": etcd_url,
            "advertise-client-urls": etcd_url,
            "listen-peer-urls": peer_url,
        },
        "kube-apiserver": {
            "etcd-servers": etcd_url,
            "bind-address": HOST,
            "advertise-address": HOST,
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "tls-cert-file": tmp_path / "server.pem",
            "tls-private-key-file": key,
            "token-auth-file": tmp_path / "tokens",
            "service-account-issuer": url,
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.0.0.0/24",
            "disable-admission-plugins": "ServiceAccount",
        },
    }
    trust = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    with ExitStack() as stack:
        for name, given in flags.items():
            child = Child(name, [tools / name, *(f"--{flag}={value}" for flag, value in given.items())], tmp_path, "")
            child.start()
            stack.callback(child.stop)
        headers = {"Authorization": f"Bearer {token}"}
        client = stack.enter_context(httpx.Client(base_url=url, verify=trust, trust_env=False, headers=headers))
        assert wait_for(lambda: answers(client, "/readyz"), 90), child.last_words()
        (tmp_path / "kubeconfig").touch(0o600)
        connection = {"apiserver": url, "token": token, "ca-file": tmp_path / "ca.pem"}
        yield client, [f"--kubeconfig={tmp_path}/kubeconfig", *(f"--kube-{k}={v}" for k, v in connection.items())]


def answers(client, url):
    with suppress(httpx.TransportError):
        return client.get(url).status_code == 200


def test_it_installs_and_upgrades_where_only_restricted_pods_are_allowed(cluster):
    client, connection = cluster
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    client.post("/api/v1/namespaces", json={"metadata": {"name": "pix", "labels": labels}}).raise_for_status()
    for arguments in (["install"], ["upgrade", "--set", "image.tag=next"]):
        result = helm(*arguments, "pix", CHART, "--values", VALUES, "--namespace", "pix", *connection)
        assert result.returncode == 0, result.stderr

    def installed(path):
        return client.get(f"/apis/{path.replace(' ', '/v1/namespaces/pix/')}").json()["items"]

    found = [*installed("apps statefulsets"), *installed("apps deployments"), *installed("batch jobs")]
    replicas = {each["metadata"]["name"]: each["spec"].get("replicas") for each in found}
    assert (len(found), replicas[f"pix-{SECOND_ISPB}-worker"], replicas[f"pix-{ISPB}-worker"]) == (8, 3, 2)
    assert len(installed("policy poddisruptionbudgets")) == 7
    # No controller runs here, so each pod is put to the API server as one would put it.
    for each in found:
        pod = each["spec"]["template"]
        pod["metadata"]["name"] = each["metadata"]["name"]
        pod["spec"]["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data"}})
        assert pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
        response = client.post("/api/v1/namespaces/pix/pods", json=pod)
        assert response.status_code == 201, response.text


def test_the_rendered_commands_settle_payments_on_a_secured_kafka(secure_kafka, catalog_folder, tmp_path):
    kafka, lanes, probes_port, api_port = secure_kafka, (ISPB, SECOND_ISPB), free_port(), free_port()
    options = Options(lanes=lanes, own_settings=({}, {"partitions": 2}), api=True, bare=True)
    with Sandbox(options, kafka) as sandbox, httpx.Client(trust_env=False) as client:
        kafka.add_users(["cabine-api", *(f"{SECOND_ISPB}-{role}" for role in ("worker", "link", "edges"))])
        lane, text = sandbox.settings.lanes[ISPB], VALUES.read_text()
        for example, actual in {
            "127.0.0.1:9093": kafka.bootstrap,
            "https://127.0.0.1:16422": lane.icom.url,
            "https://127.0.0.1:8443/credit-check": lane.credit_check.url,
            "cabine-admin": "admin",
        }.items():
            text = text.replace(example, actual)
        (tmp_path / "values.yaml").write_text(text)
        one_broker = "kafka.settings.replicas=1,kafka.settings.allow_unreplicated=true"
        ports = f"probesPort={probes_port},api.settings.port={api_port}"
        objects = render("--set", one_broker, "--set", ports, values=tmp_path / "values.yaml")
        (sandbox.folder / "oidc.key").write_text("unused")

        def source_of(name, key):
            return {"password": kafka.password_file(name), kafka.ca.name: kafka.ca}.get(key, sandbox.folder / key)

        found = workloads(objects)
        addresses = {name: f"127.0.1.{number}" for number, name in enumerate(found, 1)}

        def start(name):
            child = pods.start(found[name], objects, tmp_path / name, addresses[name], source_of, catalog_folder)
            sandbox.children.append(child)
            return child

        job = start("pix-topics-1")
        assert wait_for(lambda: not job.alive, 60)
        assert job.stop() == 0, job.last_words()
        running = {start(name): f"http://{addresses[name]}:{probes_port}" for name in found if name != "pix-topics-1"}
        for child, url in running.items():
            assert wait_for(lambda: answers(client, f"{url}/readyz") or not child.alive, 90)  # noqa: B023
            assert answers(client, f"{url}/healthz"), child.last_words()

        for ispb in lanes:
            with Traffic(sandbox, ispb) as traffic:
                traffic.pay(receiver_account="REJECTAC03")
                flows_again(traffic, "the start")
                result = traffic.finish()
            assert (result["problems"], result["settled"]) == ([], 9)
        order = f"http://{addresses['pix-api']}:{api_port}/v1/lanes/{ISPB}/orders/absent"
        assert client.get(order, headers={"Authorization": f"Bearer {sandbox.api_key(ISPB)}"}).status_code == 404
        assert all(child.starts == 1 for child in running)

        served = "".join(client.get(f"{url}/metrics").text for url in running.values())
        asked = set(re.findall(r"cabine_\w+", (CHART / "files" / "rules.yaml").read_text() + " ".join(expressions())))
        assert {name for name in asked if not re.search(rf"^(# TYPE )?{name}\b", served, re.MULTILINE)} == set()
