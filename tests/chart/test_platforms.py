"""What the chart renders for GKE, EKS, OpenShift and the GPU Operator, and what it passes on."""

import json
import subprocess

import pytest

from tests.support.commands import of_kind, render_chart
from tests.support.e2e.chart import file_of, pod_of

OWN_NAMESPACE = "--namespace=berth"


def agent_of(items, name="berth-agent"):
    [found] = [i for i in items if (i["kind"], i["metadata"]["name"]) == ("DaemonSet", name)]
    return found["spec"]["template"]


def variables_of(pod):
    [container] = pod["containers"]
    return {each["name"]: each.get("value") for each in container["env"]}


def on_the_host(pod, variable):
    """Return the host's volume behind the path that a variable names, and the rest of that path."""
    [container] = pod["containers"]
    path = variables_of(pod)[variable]
    mounts = [m for m in container["volumeMounts"] if f"{path}/".startswith(f"{m['mountPath']}/")]
    [mount] = [each for each in mounts if each["readOnly"]]
    [volume] = [each for each in pod["volumes"] if each["name"] == mount["name"]]
    return volume["hostPath"], path.removeprefix(mount["mountPath"])


@pytest.mark.parametrize(
    ("values", "namespaces"),
    [
        ("replicas=2", ["berth"]),
        ("config.holderNamespace=gpus", ["berth", "gpus"]),
        ("config.holderNamespace=gpus,config.sharing=false", ["berth"]),
        ("config.holderNamespace=kube-system,agent.enabled=false", []),
    ],
)
def test_critical_pods_get_a_quota_though_argo_cd_hides_that_it_is_gke(values, namespaces):
    items = render_chart(OWN_NAMESPACE, f"--set={values}", version="1.35.3")

    assert [i["metadata"]["namespace"] for i in items if i["kind"] == "ResourceQuota"] == namespaces


def test_the_usual_eks_security_groups_let_the_control_plane_reach_both_ports():
    ports = pod_of(render_chart())["spec"]["containers"][0]["ports"]

    # From node_groups.tf of terraform-aws-modules/terraform-aws-eks.
    opened = {443, 4443, 6443, 8443, 9443, 10250, 10251}
    assert [each["name"] for each in ports if each["containerPort"] in opened] == [
        "status",
        "webhook",
    ]


def sccs_in(items):
    roles = {i["metadata"]["name"]: i for i in items if i["kind"] == "Role"}
    return {
        (binding["subjects"][0]["name"], binding["metadata"]["namespace"], *rule["resourceNames"])
        for binding in items
        if binding["kind"] == "RoleBinding"
        for rule in roles.get(binding["roleRef"]["name"], {}).get("rules", ())
        if rule["verbs"] == ["use"]
    }


@pytest.mark.parametrize("how", ["--api-versions=security.openshift.io/v1", "--set=openshift=true"])
def test_openshift_assigns_berths_user_and_admits_agents_and_holders(how):
    values = "--set=cgroupAgent.enabled=true,config.holderNamespace=gpus"

    items = render_chart(OWN_NAMESPACE, values, how)

    assert pod_of(items)["spec"]["securityContext"].keys() == {"runAsNonRoot", "seccompProfile"}
    assert pod_of(items)["metadata"]["annotations"]["openshift.io/required-scc"] == "restricted-v2"
    assert sccs_in(items) == {
        ("berth-agent", "berth", "privileged"),
        ("berth-cgroups", "berth", "privileged"),
        ("berth", "gpus", "nonroot-v2"),
    }
    for name in ("berth-agent", "berth-cgroups"):
        pod = agent_of(items, name)["spec"]
        assert pod["securityContext"]["seLinuxOptions"] == {"type": "spc_t"}
        assert pod["containers"][0]["securityContext"]["capabilities"] == {"drop": ["ALL"]}


def test_elsewhere_the_user_is_fixed_as_kube_schedulers_image_is_roots():
    items = render_chart()

    assert pod_of(items)["spec"]["securityContext"]["runAsUser"] == 65532
    assert "openshift" not in json.dumps(items)
    assert "spc_t" not in json.dumps(items)


def test_kube_scheduler_gets_flags_and_gates_and_berth_its_environment():
    env = [{"name": "NO_PROXY", "value": "10.96.0.0/12,.svc"}]
    scheduler = {"featureGates": {"A": True, "B": False}, "extraArgs": ["--vmodule=a=1,b=2"]}

    items = render_chart(
        f"--set-json=env={json.dumps(env)}", f"--set-json=scheduler={json.dumps(scheduler)}"
    )

    own, beside = pod_of(items)["spec"]["containers"]
    assert own["env"][2:] == env
    assert beside["command"][3:] == [
        "--feature-gates=A=true",
        "--feature-gates=B=false",
        "--vmodule=a=1,b=2",
    ]


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ("scheduler.extraArg={--v=2}", "extraArg"),
        ("scheduler.extraArgs={v=2}", "extraArgs"),
        ("scheduler.extraArgs={--leader-elect=false}", "extraArgs"),
        ("scheduler.featureGates.A=on", "featureGates"),
        ("env[0].name=POD_IP", "env"),
        ("agent.kubeletConfigDir=conf.d", "kubeletConfigDir"),
        ("agent.nri=true,config.shareRuntimeClass=mine", "agent.nri uses no RuntimeClass"),
    ],
)
def test_a_value_that_cannot_work_is_named(values, named):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        render_chart(f"--set={values}")

    assert named in failure.value.stderr


@pytest.mark.parametrize("nri", [True, False])
def test_in_nri_mode_an_annotation_replaces_the_runtime_class(nri):
    items = render_chart(f"--set-json=agent.nri={json.dumps(nri)}")

    agent = agent_of(items)
    [container] = agent["spec"]["containers"]
    key = f"nvidia.cdi.k8s.io/container.{container['name']}"
    assert agent["metadata"].get("annotations") == (
        {key: "management.nvidia.com/gpu=all"} if nri else None
    )
    assert variables_of(agent["spec"]).get("BERTH_NRI") == ("true" if nri else None)
    assert agent["spec"].get("runtimeClassName") == (None if nri else "nvidia")
    assert file_of(items, "berth.yaml")["shareRuntimeClass"] == ("" if nri else "nvidia")


def test_kubelets_drop_ins_are_mounted_and_never_created():
    pod = agent_of(render_chart("--set=agent.kubeletConfigDir=/etc/conf.d"))["spec"]

    volume = {"path": "/etc/conf.d", "type": "Directory"}
    assert on_the_host(pod, "BERTH_KUBELET_CONFIG_DIR") == (volume, "")


def test_the_agent_is_told_the_hosts_paths_in_a_way_that_kubectl_exec_inherits():
    values = "--set=agent.kubeletConfig=/etc/k.json,agent.kubeletConfigDir=/etc/k.d,agent.nri=true"
    pod = agent_of(render_chart(values))["spec"]

    assert pod["containers"][0]["args"] == ["agent"]
    for name in ("BERTH_KUBELET_CONFIG", "BERTH_KUBELET_CONFIG_DIR"):
        assert variables_of(pod)[name] == on_the_host(pod, name)[0]["path"]


@pytest.mark.parametrize(
    ("values", "mounted", "rest"),
    [
        ("replicas=2", "/usr", "/local/vgpu"),
        ("openshift=true", "/usr/local", "/vgpu"),
        ("agent.hamiCoreBase=/opt/hami", "/opt/hami", "/vgpu"),
    ],
)
def test_hami_core_is_looked_for_through_a_folder_that_every_node_has(values, mounted, rest):
    pod = agent_of(render_chart(f"--set={values}"))["spec"]

    assert on_the_host(pod, "BERTH_HAMI_CORE_DIR") == ({"path": mounted}, rest)


def test_an_upgrade_that_reuses_values_from_before_these_keys_renders():
    keys = ["env", "openshift", "scheduler.featureGates", "scheduler.extraArgs"]
    keys += ["agent.nri", "agent.kubeletConfigDir", "agent.hamiCoreBase"]

    items = render_chart(*(f"--set={key}=null" for key in keys))

    told = {name for name in variables_of(agent_of(items)["spec"]) if name.startswith("BERTH_")}
    assert told == {"BERTH_POD_RESOURCES", "BERTH_KUBELET_CONFIG"}
    assert of_kind(items, "Deployment") == of_kind(render_chart(), "Deployment")
