"""The GPUs of bound pods: holder pods, and the agent's report against the prediction."""
