"""Plain immutable records: nodes, pods, what they ask for and why they are refused."""
