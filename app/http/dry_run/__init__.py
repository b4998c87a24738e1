"""`/dry-run`: manifests become the pods that they would create, which the explainer then tries."""
