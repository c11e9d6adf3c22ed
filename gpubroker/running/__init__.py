"""An agent of release 0.1.0 starts these two programs by name, for each job.

They must be found between installing a later release on its node and reloading the agent.
"""
