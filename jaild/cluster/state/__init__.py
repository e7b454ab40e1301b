"""What the hosts agree on, in etcd."""
