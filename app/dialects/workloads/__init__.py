"""Work out a pod's gang from the pod, its owners and the objects that it names."""
