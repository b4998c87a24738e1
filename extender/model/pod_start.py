"""How far kubelet has come with a bound pod none of whose containers runs yet."""

from typing import NamedTuple

CREATING = "ContainerCreating"
"""kubelet gives this reason both while it pulls an image and while a mount or the network fails."""
UNREPORTED = "kubelet has not reported on it"


class StartEvent(NamedTuple):
    """kubelet's latest Event on the start of a pod."""

    reason: str
    is_failure: bool
