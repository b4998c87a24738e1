"""From the scheduler to the API server: Bindings, evictions, patches, Events and statuses."""
