"""The socket, the table of operations and their handlers. Only this layer sees the whole service."""
