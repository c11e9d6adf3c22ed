from gpubroker.errors import Refusal


class StackError(Refusal):
    """The stack cannot start, for a reason that its operator can act on."""
