"""Runs jobs at a site: the node agent, the batch gateway, and what they share."""
