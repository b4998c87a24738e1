"""From a pod, its owners and the objects that it names, to its place in a gang."""
