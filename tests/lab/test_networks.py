"""Hosts with several networks, false names, proxies and firewalls."""

from pathlib import Path

import pytest
from support.lab import Batch, firewall, run, sh, write


def add_second_network():
    sh("ip link add br1 up type bridge")
    for n in (1, 2):
        sh(f"ip link add ib{n} master br1 up type veth peer ib0 netns node{n}")
        sh(f"on node{n} ip addr add 10.88.0.{n}/24 dev ib0; on node{n} ip link set ib0 up")


@pytest.mark.lab(2)
def test_the_chosen_interface_is_rays_nccls_and_gloos():
    add_second_network()
    program = "python $P/environment.py NCCL_SOCKET_IFNAME GLOO_SOCKET_IFNAME"
    command = f"GLOO_SOCKET_IFNAME=eth0 rayrig run --interface ib0 -- {program}"
    seen = [
        (node["address"], node["NCCL_SOCKET_IFNAME"], node["GLOO_SOCKET_IFNAME"])
        for node in Batch(command, "-N2").result()
    ]
    assert seen == [("10.88.0.1", "ib0", "eth0"), ("10.88.0.2", "ib0", "eth0")]


@pytest.mark.lab(2)
def test_collectives_get_the_network_that_works_with_all_its_ports():
    add_second_network()
    for n in (1, 2):
        sh(f"on node{n} ip link add ib1 up type bridge; on node{n} ip addr add 10.89.0.{n}/24 dev ib1")
    program = "python $P/environment.py NCCL_SOCKET_IFNAME GLOO_SOCKET_IFNAME"
    job = Batch(f"rayrig run --interface ib0 -- {program}; rayrig run -- {program}", "-N2").succeeds()
    chosen, found = ({(it["NCCL_SOCKET_IFNAME"], it["GLOO_SOCKET_IFNAME"]) for it in nodes} for nodes in job.results(2))
    assert chosen == {("ib0,ib1", "ib0")}
    assert found == {(None, "eth0")}  # RCCL prefers InfiniBand by itself


@pytest.mark.lab(2)
def test_gloo_connects_where_each_name_is_loopback():
    for host in ("node1", "node2"):
        Path(f"/run/lab/hosts.{host}").write_text(f"127.0.1.1 {host}\n{sh(f'grep -v {host} /etc/hosts')}\n")
        sh(f"on {host} mount --bind /run/lab/hosts.{host} /etc/hosts")
    job = Batch("rayrig doctor --cluster", "-N2 -c2")
    job.says("A Gloo all-reduce over 2 CPU ranks gives the right sum.").wait()


@pytest.mark.lab(2)
def test_false_names_a_dead_default_route_and_a_proxy():
    sh("on node1 ip link add up0 up type veth peer up1; on node1 ip link set up1 up")
    sh("on node1 ip addr add 10.99.0.1/24 dev up0; on node1 ip route add default via 10.99.0.2")
    for host, text in (("node1", "127.0.1.1 node1\n"), ("node2", "")):
        Path(f"/run/lab/hosts.{host}").write_text(f"127.0.0.1 localhost\n{text}")
        sh(f"on {host} mount --bind /run/lab/hosts.{host} /etc/hosts")
    proxy = "--env http_proxy=http://127.0.0.1:9 --env https_proxy=http://127.0.0.1:9"
    script = run(
        f'rayrig run --hosts node1,node2 {proxy} -- sh -c "python $P/environment.py && ray list nodes"', "login"
    )
    assert [node["address"] for node in script.result()] == ["10.77.0.11", "10.77.0.12"]
    assert "Total: 2" in script.out


@pytest.mark.lab(2)
def test_a_firewall_that_opens_only_the_pinned_ports():
    for host in ("node1", "node2"):
        firewall(
            host, "input", "iifname eth0 tcp flags & (syn | ack) == syn tcp dport != { 22, 21000-21099 } counter drop"
        )
    script = run("rayrig run --hosts node1,node2 --ports 21000-21099 -- python $P/everywhere.py", "login")
    assert script.result() == ["node1", "node2"]
    assert sh("on node1 nft list ruleset; on node2 nft list ruleset").count("counter packets 0 ") == 2


@pytest.mark.lab(2)
@pytest.mark.parametrize("how", ["ssh", "sbatch"])
def test_a_missing_interface_is_named_at_once_though_it_is_the_way_to_the_head(how):
    add_second_network()
    sh("on node2 ip link delete ib0")
    command = "rayrig run --interface ib0 --start-timeout 3000 {} -- true"
    script = (
        Batch(command.format(""), "-N2") if how == "sbatch" else run(command.format("--hosts node1,node2"), "login")
    )
    assert script.wait() == 125 and "node2: no network interface 'ib0'" in script.err


@pytest.mark.lab(2)
def test_hosts_with_only_ipv6():
    sh("ip addr add fd77::1/64 dev br0 nodad")
    for n in (1, 2):
        sh(f"on node{n} ip addr add fd77::1{n}/64 dev eth0 nodad; on node{n} ip -4 addr flush dev eth0")
    command = "sh -c 'python $0/environment.py && ray list nodes && rayrig status' $P"
    script = run(f"rayrig run --hosts fd77::11,fd77::12 --ports 21000-21099 -- {command}", "login")
    assert [node["address"] for node in script.result()] == ["fd77::11", "fd77::12"]
    assert "Total: 2" in script.out


@pytest.mark.lab(4)
def test_a_jump_host_that_drops_connections_and_a_login_shell_that_is_tcsh():
    sh("/usr/sbin/sshd -f /run/lab/sshd_config -p 2222 -o MaxStartups=1 -o PidFile=none")
    sh("usermod --shell /usr/bin/tcsh alice")
    write(".ssh/config", "Host node*\n ProxyJump login:2222\n")
    setup = """--setup 'export GREETING="hello! it'"'"'s me"'"""
    script = run(f"rayrig run --hosts node[1-4] --cpus 1 {setup} -- printenv GREETING", "login").succeeds()
    assert script.out == "hello! it's me\n" and "4 nodes" in script.err
