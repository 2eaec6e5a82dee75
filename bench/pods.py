from bailiff.kube.objects import Json
from bailiffctl.sandbox import manifests


def realistic_pod(namespace: str, name: str, gpus: int = 1) -> Json:
    """About 5 KB, with the environment, mounts and labels that real pods carry."""
    labels = {f"example.com/label-{n}": f"value-{n}" for n in range(6)}
    limits = {"cpu": "4", "memory": "32Gi"} | ({"nvidia.com/gpu": str(gpus)} if gpus else {})
    volumes = [{"name": f"volume-{n}", "persistentVolumeClaim": {"claimName": f"claim-{n}"}} for n in range(8)]
    pod = manifests.pod(
        namespace, name, limits, labels=labels, annotations={"example.com/note": "n" * 600}, volumes=volumes
    )
    pod["spec"]["containers"][0] |= {
        "command": ["python", "train.py", *(f"--option-{n}=value-{n}" for n in range(20))],
        "env": [{"name": f"SETTING_{n}", "value": f"some/longer/value/number/{n}"} for n in range(32)],
        "volumeMounts": [{"name": volume["name"], "mountPath": f"/mnt/{volume['name']}"} for volume in volumes],
    }
    pod["spec"]["containers"][0]["resources"]["requests"] = limits
    return pod
