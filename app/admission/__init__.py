"""Changes to new pods and checks of workloads, for the webhook, the dry run and Events."""
