"""Everything that touches the world: commands, HTTP, the API server and the lab."""
