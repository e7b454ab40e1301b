"""The Unix accounts that jaild uses."""

GROUP = "jaild"  # its members may connect to the supervisor
FRONT_END = "jaild-mcp"  # what `jaild mcp` becomes when root starts it, and root's default tenant
HTTP = "jaild-http"  # the HTTP service; the supervisor does nothing for it without a token
CLUSTER = "jaild-cluster"  # the cluster agent; where [cluster] is set, it may act for any caller, root included
OAUTH = "jaild-oauth"  # a process that runs with this as its group may say who has signed in with OAuth
