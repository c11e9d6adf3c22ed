"""Executors run jobs at a site: an agent on each node, or a gateway to a batch system."""
