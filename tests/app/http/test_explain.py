import json

from prometheus_client.parser import text_string_to_metric_families

from app.simulate.builders import pod_manifest


def test_explain_gives_each_nodes_verdict_and_score_parts(berth):
    explained = berth.post("/explain", json={"Pod": pod_manifest("pair", 2)}).json()

    best, second, refused = explained["nodes"]
    assert explained["summary"] == "2 of 3 nodes fit; the best is linked"
    assert (best["score"], best["gpus"], best["links"]) == (10, [0, 1], "all_to_all")
    assert (best["parts"]["links"], second["parts"]["links"]) == (4, 1)
    assert (refused["fits"], refused["reason"]) == (False, "gpus_busy")


def test_explain_takes_a_bare_manifest_and_judges_its_whole_gang(berth):
    manifest = pod_manifest("worker", 4, gang=("job", 3))

    explained = berth.post("/explain?limit=1", json=manifest).json()

    assert "room for 2 of the 3 members" in explained["summary"]
    assert len(explained["nodes"]) == 1


def test_explain_refuses_a_manifest_that_is_no_pod(berth):
    reply = berth.post("/explain", json={"kind": "Job", "spec": {"template": pod_manifest("x")}})

    assert reply.status_code == 400
    assert "is a Job" in reply.json()["Error"]


def test_explain_names_who_holds_a_node(own_berth):
    holder = pod_manifest("holder", 4)
    holder["metadata"]["uid"] = "holder"
    own_berth.post("/filter", json={"Pod": holder, "NodeNames": ["linked"]})

    nodes = own_berth.post("/explain", json=pod_manifest("next")).json()["nodes"]

    assert [each["heldFor"] for each in nodes if each["reason"] == "held"] == [["default/holder"]]


def test_faults_show_on_their_own_objects(berth):
    faulty, pending = (
        berth.get(f"/explain/default/{name}").json() for name in ("faulty", "pending")
    )

    assert "berth.dev/nvlink is 'yes'" in faulty["fault"]
    assert pending["fault"] is None
    assert [node["node"] for node in pending["nodes"] if node["fault"]] == ["damaged"]


def test_explain_names_a_pod_that_it_does_not_know(berth):
    reply = berth.get("/explain/default/ghost")

    assert reply.status_code == 404
    assert "default/ghost" in reply.json()["Error"]


def test_every_example_on_the_openapi_page_works(own_berth):
    paths = own_berth.get("/openapi.json").json()["paths"]
    replies = {}
    for path in ("/filter", "/prioritize", "/explain", "/dry-run", "/preempt", "/bind"):
        content = paths[path]["post"]["requestBody"]["content"]["application/json"]
        for example in content["examples"].values():
            reply = own_berth.post(path, json=example["value"]).raise_for_status()
            replies.setdefault(path, []).append(reply.json())
    by_name = "/explain/{namespace}/{pod}"
    given = {each["name"]: each.get("example") for each in paths[by_name]["get"]["parameters"]}

    assert replies["/filter"][0]["NodeNames"] == ["linked"]
    assert replies["/filter"][1]["Nodes"]["items"]
    assert [scores[0]["Score"] for scores in replies["/prioritize"]] == [10, 10]
    assert list(replies["/preempt"][0]["NodeNameToMetaVictims"]) == ["damaged"]
    assert replies["/dry-run"][0]["starts"] == "now"
    assert replies["/bind"] == [{"Error": ""}]
    assert own_berth.get(by_name.format(**given)).is_success
    assert "openapi.json" in own_berth.get("/docs").text


def test_metrics_count_latency_and_refusals(berth):
    def read():
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(berth.get("/metrics").text)
            for sample in family.samples
        }

    before = read()
    berth.post("/filter", json={"Pod": pod_manifest("big", 8), "NodeNames": ["pcie", "linked"]})
    after = read()

    assert after[key := ("berth_refusals_total", "too_few_gpus")] == before[key] + 2
    assert after[key := ("berth_verb_duration_seconds_count", "filter")] == before[key] + 1
    assert after["berth_faulty_objects", "node"] == after["berth_faulty_objects", "pod"] == 1
    assert after["berth_ready",] == 1


def test_every_log_line_is_json(berth):
    berth.post("/filter", content=b"{")

    lines = [json.loads(line) for line in berth.process.log.read_text().splitlines()]

    assert {"InvalidNode", "InvalidPod"} <= {line.get("reason") for line in lines}
    assert lines[-1].items() >= {"level": "warning", "path": "/filter"}.items()
