"""What runs in the background of `berth serve`."""
