"""In the lab, node2 plays a laptop: it has no Slurm, and its project is the folder /tmp/p on its own disk."""

import subprocess
import sys
from pathlib import Path

from support.lab import run, sh, write
from support.running import until

HOME = "RAYRIG_HOME=/tmp/state"
INDEX_LOG = Path("/run/lab/log/index")
TARGET = """
    [targets.site]
    via = "site"
    on = "slurm"
    hosts = ["node1"]
    cpus = 2
    memory = "4G"
    fetch = ["out"]
"""


def set_up_a_laptop(files, ssh_config=""):
    """Its ssh calls the login host `site`, whose shell prints a banner."""
    sh("on node2 sh -c 'for name in sbatch squeue scancel srun; do mount --bind /bin/false /usr/bin/$name; done'")
    write(".ssh/config", f"Host site\n  HostName login\n{ssh_config}")
    write(".bashrc", "echo Welcome")
    sh("on node2 as alice mkdir /tmp/p")
    for name, text in files.items():
        write("outgoing", text)
        sh(f"on node2 as alice cp /home/alice/outgoing /tmp/p/{name}")


def laptop(text):
    return run(f"cd /tmp/p; export {HOME}; {text}", "node2")


def serve_an_index():
    """With what tests/rig/wheels has downloaded. Every pip and uv in the lab asks there."""
    serve = [sys.executable, "-m", "http.server", "-b", "10.77.0.1", "-d", "/var/cache/gpu-lab/wheels", "8099"]
    subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=INDEX_LOG.open("w"))
    until(lambda: sh("ss -Hltn 'sport = 8099'"), "the index")
    Path("/etc/pip.conf").write_text("[global]\nno-index=true\nfind-links=http://login:8099/\ntrusted-host=login\n")
    Path("/etc/uv").mkdir(exist_ok=True)
    Path("/etc/uv/uv.toml").write_text('no-index = true\nfind-links = ["http://login:8099/"]\n')


def make_the_site_bare(*nodes):
    """Its hosts then have Python, but no rayrig, Ray or uv. The nodes cannot reach the index."""
    serve_an_index()
    for node in nodes:
        sh(f"on {node} mount -t tmpfs none {sys.prefix}; on {node} ip rule add dport 8099 prohibit")
    sh(f"mount -t tmpfs none {sys.prefix}")
