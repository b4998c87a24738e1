"""The cgroup agent comes with co-location."""

import json

import pytest
import yaml

from app.dialects.names import THROTTLES
from tests.support.commands import render_chart


def rendered(selectors, *values, **config):
    colocation = {"enabled": True, "pools": [{"nodeSelector": each} for each in selectors]}
    given = json.dumps({"colocation": colocation} | config)
    items = render_chart(f"--set-json=config={given}", *(f"--set={each}" for each in values))
    agents = [each for each in items if each["kind"] == "DaemonSet"]
    pods = [each["spec"]["template"] for each in agents if "cgroups" in each["metadata"]["name"]]
    return next(iter(pods), None), items


def test_it_runs_on_the_nodes_of_the_pools():
    pod, _ = rendered([{"pool": "web"}, {"a": "1", "b": "true"}])

    required = pod["spec"]["affinity"]["nodeAffinity"]
    [terms] = required["requiredDuringSchedulingIgnoredDuringExecution"].values()
    labels = [{each["key"]: each["values"] for each in term["matchExpressions"]} for term in terms]
    assert labels == [{"pool": ["web"]}, {"a": ["1"], "b": ["true"]}]
    assert pod["metadata"]["labels"][THROTTLES] == "true"


@pytest.mark.parametrize(
    ("selectors", "values"),
    [([{"pool": "web"}, {}], ()), ([{"pool": "web"}], ["cgroupAgent.enabled=true"])],
)
def test_it_runs_everywhere_if_a_pool_or_the_values_say_so(selectors, values):
    assert "affinity" not in rendered(selectors, *values)[0]["spec"]


def test_it_is_left_out_if_nothing_lends_or_the_values_say_so():
    assert rendered([])[0] is rendered([{}], "cgroupAgent.enabled=false")[0] is None
    assert rendered([{}], shadow=True)[0] is None


def test_berth_is_told_where_it_runs_if_holder_pods_are_elsewhere():
    _, items = rendered([{}], holderNamespace="gpus")

    [text] = (each["data"]["berth.yaml"] for each in items if "berth.yaml" in each.get("data", ()))
    [namespace] = {each["metadata"]["namespace"] for each in items if each["kind"] == "DaemonSet"}
    assert yaml.safe_load(text)["colocation"]["agentNamespace"] == namespace != "gpus"
