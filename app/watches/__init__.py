"""From the API server to the scheduler: one watch for each kind that Berth reads."""
