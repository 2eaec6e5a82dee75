from bailiff.connections import Connections, Limits


class Client:
    dropped = None

    def drop(self, why):
        self.dropped = why


def connected(count):
    clock = [0.0]
    connections = Connections(Limits(3, 10, 2**20, 2, 120), lambda: clock[0])
    clients = [Client() for _ in range(count)]
    for client in clients:
        connections.hold(client)
    return connections, clients, clock


def gone(clients):
    return [number for number, client in enumerate(clients) if client.dropped is not None]


def test_the_oldest_makes_way_but_not_one_that_is_between_requests():
    connections, clients, _ = connected(3)
    connections.rest(clients[0])
    for _ in range(2):
        connections.hold(Client())
    assert gone(clients) == [1]


def test_the_longest_idle_makes_way():
    connections, clients, _ = connected(3)
    for number in (1, 0, 2):
        connections.rest(clients[number])
    assert gone(clients) == [1]


def test_the_largest_makes_way_and_what_is_answered_or_gone_no_longer_counts():
    connections, clients, _ = connected(3)
    for client, size in zip(clients, (300_000, 700_000, 100_000), strict=True):
        connections.hold(client, size)
    assert (gone(clients), "exceed 1 MiB" in clients[1].dropped) == ([1], True)
    connections.rest(clients[0])
    connections.forget(clients[2])
    connections.hold(clients[0], 2**20)
    assert gone(clients) == [1]


def test_trickling_buys_no_time():
    connections, clients, clock = connected(2)
    connections.rest(clients[1])
    for clock[0], expected in ((9, []), (11, [0]), (119, [0]), (121, [0, 1])):
        if clock[0] == 9:
            connections.hold(clients[0], 1)
        connections.expire()
        assert gone(clients) == expected
