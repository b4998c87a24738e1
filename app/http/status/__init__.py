"""`/status`, `/status/nodes`, and the page that shows them."""
