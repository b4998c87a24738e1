"""Everything that does I/O: commands, HTTP, the API server and the lab."""
