"""How the chart names the Service of the read-only port, by which the commands find Berth."""

STATUS_SERVICE, STATUS_PORT_NAME = "berth-status", "http"
STATUS_LABELS = {"app.kubernetes.io/name": "berth", "app.kubernetes.io/component": "status"}
