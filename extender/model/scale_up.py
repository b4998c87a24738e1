"""A scale-up: new nodes that would let a gang start, and the ProvisioningRequest for them."""

from typing import NamedTuple

from extender.model.pod import Pod


class NewNodes(NamedTuple):
    """Nodes to add, described so that an autoscaler needs none of Berth's rules to choose them."""

    number: int
    labels: tuple[tuple[str, str], ...]
    """Their instance type, and the domains that they must be in."""
    example: Pod
    """A member that each of them must be able to run."""
    existing: tuple[str, ...]
    """The host names of the nodes that an autoscaler would take for such a node, and must not."""


class RequestId(NamedTuple):
    """What a ProvisioningRequest says of itself, so that the next leader can take it over."""

    namespace: str
    name: str
    """Follows from the gang alone, so the API server refuses a second request for it."""
    members: str
    """A digest of the pods that it was made for."""
    attempt: int
    """How many earlier requests for these pods came to nothing."""


class ScaleUp(NamedTuple):
    """A ProvisioningRequest that is to be created."""

    id: RequestId
    nodes: NewNodes
    owner: Pod
    """The gang's first member."""


class ProvisioningRequest(NamedTuple):
    """One of Berth's requests, and what the autoscaler has made of it. Times are Unix times."""

    id: RequestId
    uid: str
    created: int
    accepted: bool = False
    provisioned: bool = False
    failure: str = ""
    """Why the autoscaler adds no nodes for it."""
    expired: int = 0
    """When the autoscaler stopped keeping the nodes that it had provided, or 0."""
