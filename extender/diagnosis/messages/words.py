"""Amounts, lists and requests as a sentence has them."""

from collections.abc import Sequence

from extender.model.gpus import MILLION
from extender.model.pod import PodShape
from extender.model.resources import BATCH_CPU, BATCH_MEMORY, CPU, GPU, MEMORY, MILLI

_NAMES_SHOWN = 3
_SUFFIXES = ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki"))


def counted(number: float, noun: str) -> str:
    return f"{number:.10g} {noun}{'s' * (number != 1)}"


def listed(names: Sequence[str]) -> str:
    if len(names) > _NAMES_SHOWN + 1:
        return f"{', '.join(names[:_NAMES_SHOWN])} and {len(names) - _NAMES_SHOWN} more"
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def is_in_bytes(resource: str) -> bool:
    return resource in (MEMORY, BATCH_MEMORY) or resource.startswith(("hugepages-", "ephemeral-"))


def figure(resource: str, amount: int) -> str:
    """Rounded down, so that what is free never looks like enough when it is not."""
    if resource in (CPU, BATCH_CPU):
        return f"{amount / MILLI:.10g}"
    if is_in_bytes(resource):
        for power, suffix in _SUFFIXES:
            if amount >> power:
                return f"{(amount * 100 >> power) / 100:g}{suffix}"
    return str(amount)


def amount_of(resource: str, amount: int) -> str:
    if resource in (GPU, CPU):
        return counted(amount / MILLI, "CPU") if resource == CPU else counted(amount, "GPU")
    noun = {BATCH_CPU: "batch CPUs", BATCH_MEMORY: "batch memory"}.get(resource, resource)
    return f"{figure(resource, amount)} {'of ' * is_in_bytes(resource)}{noun}"


def gpus_of(shape: PodShape, adjective: str = "") -> str:
    """Return "" for a pod without any."""
    if share := shape.share:
        part = f"{share.millionths / MILLION:g}"
        part = figure(MEMORY, share.mebibytes << 20) if share.mebibytes else part
        return f"{part} of {'a GPU' if share.gpu_count == 1 else f'each of {share.gpu_count} GPUs'}"
    adjective += " linked" * shape.needs_links
    whole = [counted(shape.gpus, f"{adjective} GPU".strip())] * bool(shape.gpus)
    return " and ".join(whole + [f"{each.number} {each.resource}" for each in shape.counted_gpus])


def level_noun(label: str) -> str:
    return label.rpartition("/")[2]


def duration_words(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{int(seconds // size)} {unit}"
    return f"{max(round(seconds), 0)} s"
