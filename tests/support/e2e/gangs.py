"""Gangs of bare pods, and ways to stop one between `/filter` and its Bindings."""

from app.lab.control_plane.api_client import collection_of
from app.simulate.builders import node_manifest, pod_manifest
from tests.support.e2e.waiting import wait_for

TWO_NODES = [node_manifest("a", 4), node_manifest("b", 4)]


def gang(name, size, gpus, **details):
    return [pod_manifest(f"{name}-{n}", gpus, gang=(name, size), **details) for n in range(size)]


def leave_waiting_in_bind(install, **details):
    """Leave job-0 waiting in /bind, on `TWO_NODES`.

    kube-scheduler never brings job-1, as each node has a pod with the disk that it names. Berth
    does not evaluate such disks.
    """
    target = {"targetPortal": "192.0.2.1", "iqn": "iqn.2001-04.com.example:disk", "lun": 0}
    volumes = [{"name": "data", "iscsi": target}]
    for node in "ab":
        user = pod_manifest(f"disk-user-{node}", 0, nodeName=node, volumes=volumes)
        user["metadata"]["namespace"] = "kube-system"
        install.create(user)
    first, second = gang("job", 2, 4, **details)
    second["spec"]["volumes"] = volumes
    install.create(first, second)
    install.until_explained("job-0", "1 of 2 members have reached /bind")


def refuse_bindings_of(install, name, *, dry_runs_too=True):
    """Have the API server refuse one pod's Binding. Returns a function that lifts the ban."""
    group = "admissionregistration.k8s.io/v1"
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods/binding"],
    }
    allowed = f"request.name != '{name}'" + ("" if dry_runs_too else " || request.dryRun")
    validation = {"expression": allowed, "message": "not this one"}
    metadata = {"name": f"refuse-{name}"}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
    policy = {
        "apiVersion": group,
        "kind": "ValidatingAdmissionPolicy",
        "metadata": metadata,
        "spec": spec,
    }
    spec = {"policyName": metadata["name"], "validationActions": ["Deny"]}
    install.create_temporary(
        policy, policy | {"kind": "ValidatingAdmissionPolicyBinding", "spec": spec}
    )
    probe = {"metadata": {"name": name}, "target": {"name": "a"}}
    path = f"/api/v1/namespaces/default/pods/{name}/binding"
    wait_for(
        lambda: "not this one" in install.cluster.http.post(path, json=probe).text, "the policy"
    )
    lifted = {"spec": {"validations": [{"expression": "true"}]}}
    return lambda: install.cluster.call(
        "PATCH", f"{collection_of(policy)}/{metadata['name']}", lifted
    )
