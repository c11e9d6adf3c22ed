from gpubroker.cli.output import remark
lazy from gpubroker import config
lazy from gpubroker.client import Client


def connect() -> Client:
    client = Client()
    if config.is_a_guess():
        remark(f"Several brokers run here. This is {client.url}; GPUBROKER_URL picks another.")
    return client
