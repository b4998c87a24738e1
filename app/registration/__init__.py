"""The objects that make kube-scheduler and the API server call Berth."""

from app.registration.scheduler import scheduler_config
from app.registration.webhook import ADMIT_PATH, webhook_config

__all__ = ["ADMIT_PATH", "scheduler_config", "webhook_config"]
