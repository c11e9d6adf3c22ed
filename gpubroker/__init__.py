"""The Python client, the command line and the node agent."""

lazy from gpubroker.client import Client
lazy from gpubroker.errors import BrokerError, Unreachable

__all__ = ["BrokerError", "Client", "Unreachable"]
