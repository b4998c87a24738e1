"""`berth doctor` and `berth release`. They need only the API server, so Berth may be down."""
