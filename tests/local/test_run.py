import socket


def test_a_task_runs_on_each_of_three_nodes(run):
    assert run("rayrig run --nodes 3 -- python $P/everywhere.py").result() == [socket.gethostname()] * 3
