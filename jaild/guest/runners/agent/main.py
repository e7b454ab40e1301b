import socket


def serve(order, home, processes, ready):
    s = socket.socket()
    s.bind(("127.0.0.1", 49983))
    s.listen()
    ready()
    while True:
        s.accept()[0].close()
