"""Reservation objects and their status."""

from tests.support.e2e.operators import install_crd, manifests
from tests.support.e2e.waiting import wait_for

RESERVATIONS = "/apis/berth.dev/v1alpha1/reservations"


def install_reservations(cluster):
    install_crd(cluster, *manifests("crds/reservation"))


def until_status(install, name, **wanted):
    def shown():
        found = install.cluster.call("GET", f"{RESERVATIONS}/{name}").get("status", {})
        found["reason"] = found.get("conditions", [{}])[0].get("reason")
        return wanted.items() <= found.items() and found

    return wait_for(shown, f"Reservation {name} to show {wanted}")
