"""The names by which the commands find the status port's Service, and get a token for it."""

STATUS_SERVICE, STATUS_PORT_NAME = "berth-status", "http"
STATUS_LABELS = {"app.kubernetes.io/name": "berth", "app.kubernetes.io/component": "status"}

READER_SUFFIX = "-reader"
"""What follows the Service's name in that of the service account whose tokens readers request."""
TOKEN_AUDIENCE = "berth.dev/status"
TOKEN_SECONDS = 600
"""A token's life: the least that the API server issues, and the most that the chart allows."""
TOKEN_HEADER = "berth-token"
"""The token's header, as the API server's proxy removes Authorization."""
