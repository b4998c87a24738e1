"""The objects that make kube-scheduler and the API server call Berth."""

from app.registration.scheduler import scheduler_config
from app.registration.status import (
    READER_SUFFIX,
    STATUS_LABELS,
    STATUS_PORT_NAME,
    STATUS_SERVICE,
    TOKEN_AUDIENCE,
    TOKEN_HEADER,
    TOKEN_SECONDS,
)
from app.registration.webhook import (
    ADMIT_PATH,
    WEBHOOKS_NAME,
    WEBHOOKS_PATH,
    CertificateConfig,
    secret_admit_path,
    webhook_config,
)

__all__ = [
    "ADMIT_PATH",
    "READER_SUFFIX",
    "STATUS_LABELS",
    "STATUS_PORT_NAME",
    "STATUS_SERVICE",
    "TOKEN_AUDIENCE",
    "TOKEN_HEADER",
    "TOKEN_SECONDS",
    "WEBHOOKS_NAME",
    "WEBHOOKS_PATH",
    "CertificateConfig",
    "scheduler_config",
    "secret_admit_path",
    "webhook_config",
]
