"""Format amounts, lists and requests for a sentence."""

from extender.model.gpus import MILLION
from extender.model.pod import PodShape
from extender.model.resources import BATCH_CPU, BATCH_MEMORY, CPU, GPU, MEMORY, MILLI

_SUFFIXES = ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki"))


def plural(noun: str, number: float) -> str:
    return noun if number == 1 else f"{noun}s"


def counted(number: float, noun: str) -> str:
    """Return, for example, "1 pod" or "3 pods"."""
    return f"{number:.10g} {plural(noun, number)}"


def is_in_bytes(resource: str) -> bool:
    return resource in (MEMORY, BATCH_MEMORY) or resource.startswith(("hugepages-", "ephemeral-"))


def figure(resource: str, amount: int) -> str:
    """Format an amount without its noun, such as "1.5" or "64Gi".

    Bytes are rounded down, so that what is free never looks like enough when it is not.
    """
    if resource in (CPU, BATCH_CPU):
        return f"{amount / MILLI:.10g}"
    if is_in_bytes(resource):
        for power, suffix in _SUFFIXES:
            if amount >> power:
                return f"{(amount * 100 >> power) / 100:g}{suffix}"
    return str(amount)


def amount_of(resource: str, amount: int) -> str:
    """Format an amount with its noun, such as "2 CPUs" or "64Gi of memory"."""
    if resource == CPU:
        return counted(amount / MILLI, "CPU")
    if resource == GPU:
        return counted(amount, "GPU")
    noun = {BATCH_CPU: "batch CPUs", BATCH_MEMORY: "batch memory"}.get(resource, resource)
    if is_in_bytes(resource):
        noun = f"of {noun}"
    return f"{figure(resource, amount)} {noun}"


def gpus_of(shape: PodShape, adjective: str = "") -> str:
    """Describe the GPUs that a pod asks for, such as "4 linked GPUs". Empty if it asks for none."""
    if share := shape.share:
        part = f"{share.millionths / MILLION:g}"
        part = figure(MEMORY, share.mebibytes << 20) if share.mebibytes else part
        return f"{part} of {'a GPU' if share.gpu_count == 1 else f'each of {share.gpu_count} GPUs'}"
    if shape.needs_links:
        adjective += " linked"
    whole = [counted(shape.gpus, f"{adjective} GPU".strip())] if shape.gpus else []
    if shape.claims and (others := shape.claims.other_devices):
        whole.append(f"{counted(others, 'GPU device')} by claim")
    return " and ".join(whole + [f"{each.number} {each.resource}" for each in shape.counted_gpus])


def level_noun(label: str) -> str:
    """Return the word for a topology level: "zone" for `topology.kubernetes.io/zone`."""
    noun = label.rpartition("/")[2]
    return "node" if noun == "hostname" else noun


def duration_words(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{int(seconds // size)} {unit}"
    return f"{max(round(seconds), 0)} s"
