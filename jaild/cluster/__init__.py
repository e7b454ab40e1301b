"""The cluster agent: it keeps this host's lease, owns some users, and leads every request to its user's owner.

It runs without privilege. Each folder imports only those before it: base, state, wire, store, owning, routing.
Start with agent.py, and with state/records.py, which has all that the hosts agree on.
"""
