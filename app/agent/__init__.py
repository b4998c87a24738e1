"""`berth agent`: tell Berth what a node has, and which pod has what."""
