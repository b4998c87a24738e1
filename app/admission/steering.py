"""The changes to a new pod that decide its class and its scheduler."""

from app.admission import mutations
from app.dialects import names
from app.dialects.core.requests import pod_requests
from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import PodObject
from app.dialects.decoding.values import Json, mapping, text
from app.dialects.schedulers import koordinator
from app.dialects.schedulers.koordinator_profiles import UNTOUCHED_NAMESPACE
from app.runtime.runtime import Runtime


def apply_class_and_scheduler(
    runtime: Runtime, manifest: Json, namespace: str, seed: str
) -> list[str]:
    """Return warnings. `seed` decides for the profiles that have a probability."""
    settings, warnings = runtime.settings, list[str]()
    is_mirror = names.MIRROR in mapping(manifest, "metadata.annotations")
    if settings.colocation.enabled and not is_mirror:
        warnings += _colocate(runtime, manifest, namespace, seed)
    # A manifest for TAS names no scheduler, and the default one cannot place it without TAS.
    if settings.telemetry.adopt_pods and mutations.asks_for_tas(manifest):
        mutations.set_scheduler_name(manifest, settings.scheduler_names)
    return warnings


def _colocate(runtime: Runtime, manifest: Json, namespace: str, seed: str) -> list[str]:
    """A batch pod must be Berth's, since Berth evicts no other scheduler's."""
    settings, warnings = runtime.settings, list[str]()
    if namespace not in (UNTOUCHED_NAMESPACE, settings.holder_namespace):
        warnings += runtime.profiles.apply(manifest, namespace, seed)
    source = salvage(manifest, PodObject)[0]
    requested = pod_requests(source, []).totals
    if koordinator.is_batch(source, requested):
        mutations.set_scheduler_name(manifest, settings.scheduler_names)
        labels = {koordinator.QOS: koordinator.BEST_EFFORT} | source.metadata.labels
        manifest["metadata"]["labels"] = labels
    if unlent := koordinator.UNLENT_RESOURCES & requested.keys():
        warnings.append(
            f"Berth lends no {min(unlent)}; ask for kubernetes.io/batch-cpu and batch-memory"
        )
    scheduler = text(manifest, "spec.schedulerName")
    if scheduler == koordinator.SCHEDULER and scheduler not in settings.scheduler_names:
        warnings.append(f"Berth will not schedule it: {scheduler} is not in schedulerNames")
    return warnings
