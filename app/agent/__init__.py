"""`berth agent`: tell Berth which devices a node has, and which pod has which."""
