"""The names by which the commands find the status port's Service, and get a token for it."""

STATUS_SERVICE, STATUS_PORT_NAME = "berth-status", "http"
STATUS_LABELS = {"app.kubernetes.io/name": "berth", "app.kubernetes.io/component": "status"}

READER_SUFFIX = "-reader"
"""With the Service's name before it, the service account whose tokens the readers may request."""
TOKEN_AUDIENCE = "berth.dev/status"
TOKEN_SECONDS = 600
"""The least that the API server issues, and the most that the chart allows."""
TOKEN_HEADER = "berth-token"
"""The API server's proxy removes Authorization."""
