"""The only code that changes the state of a job, an attempt or an allocation.

`transitions` has the rules, `store` locks and saves, and `actions` and `leases` apply the rules for
people and for the clock. `dependencies` holds a job back until its inputs exist.
"""
