"""The admission webhook, and the certificate that Berth can make for it."""
