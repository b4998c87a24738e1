"""Stand-ins for what runs on nodes: kubelet, the device plugin, Berth's agent and exporters."""
