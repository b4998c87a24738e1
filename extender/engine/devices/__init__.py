"""Pods' GPUs: holder pods, ResourceClaims, and the agent's report against the prediction."""
