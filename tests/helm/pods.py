"""Runs a rendered pod's command as a process: its volumes become folders, and its address one of loopback's."""

import json
import re
import shutil
import sys
from pathlib import Path

from cabine.sandbox.servers.children import Child


def _fill(volume, folder, objects, source_of):
    for source in volume.get("projected", {}).get("sources", ()):
        [(kind, reference)] = source.items()
        for item in reference.get("items", ()):
            (folder / item["path"]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source_of(reference["name"], item["key"]), folder / item["path"])
        if "items" not in reference:
            assert kind == "configMap"
            for key, text in objects["ConfigMap", reference["name"]]["data"].items():
                (folder / key).write_text(text)


def start(workload, objects, root, address, source_of, catalog):
    """`source_of(name, key)` is the file behind a key of a Secret or ConfigMap that the chart only refers to."""
    pod = workload["spec"]["template"]["spec"]
    [container], volumes = pod["containers"], {volume["name"]: volume for volume in pod["volumes"]}
    claims = [claim["metadata"]["name"] for claim in workload["spec"].get("volumeClaimTemplates", ())]
    mounts = {}
    for mount in container["volumeMounts"]:
        mounts[mount["mountPath"]] = folder = catalog if mount["name"] == "catalog" else root / mount["name"]
        folder.mkdir(parents=True, exist_ok=True)
        _fill({} if mount["name"] in claims else volumes[mount["name"]], folder, objects, source_of)

    def moved(text):
        return re.sub("|".join(mounts), lambda found: str(mounts[found[0]]), text).replace("0.0.0.0", address)

    environment = {"TMPDIR": str(mounts["/tmp"])}
    for each in container["env"]:
        value = (
            moved(each["value"])
            if "value" in each
            else {"status.podIP": address}[each["valueFrom"]["fieldRef"]["fieldPath"]]
        )
        environment[each["name"]] = re.sub(r"\$\((\w+)\)", lambda found: environment[found[1]], value)
    settings = Path(environment["CABINE_CONFIG"])
    settings.write_text(moved(settings.read_text()))
    assert "sandbox" not in json.loads(settings.read_text())

    [program] = container["command"]
    child = Child(
        workload["metadata"]["name"], [str(Path(sys.executable).with_name(program)), *container["args"]], root, ""
    )
    child.environment = environment
    child.start()
    return child
