"""Another user tries every port and file of a real Spark session, with the ordinary client for each."""

import json
import os
import re
import subprocess
import sys

import psutil
import pytest

STORAGE_KEY, PASSWORD = "key-of-the-lake", "password-of-the-catalog"

OWNER = f"""
import json, logging, os, pathlib, time
import pyarrow, pyspark, ray, rayrig

logging.basicConfig(level=logging.DEBUG)
configs = {{"spark.hadoop.fs.azure.account.key.lake": "{STORAGE_KEY}", "spark.sql.catalog.db.password": "{PASSWORD}"}}
with rayrig.init() as cluster:
    spark = cluster.spark(num_executors=2, executor_memory="600M", configs=configs)
    context = spark.sparkContext
    context.addFile("notes.txt")
    works = [
        sorted(context.range(100, numSlices=2).map(lambda it: (it % 2, it)).reduceByKey(max).collect()),
        context.range(1, numSlices=1).map(lambda _: open(pyspark.SparkFiles.get("notes.txt")).read()).first(),
        # So large a result waits in the executor's block manager for the driver to fetch it.
        len(context.range(1, numSlices=1).map(lambda _: os.urandom(2**21)).first()),
        ray.data.from_spark(spark.range(10, numPartitions=2)).count(),
        [row.id for row in ray.data.from_arrow(pyarrow.table({{"id": [2**53 + 1, None]}})).to_spark(spark).collect()],
    ]
    scratch = context.range(2, numSlices=2).map(lambda _: os.environ["SPARK_LOCAL_DIRS"]).collect()
    scratch += [it.getPath() for it in spark._jsc.sc().env().blockManager().diskBlockManager().localDirs()]
    settings = [spark.conf.get(name.removeprefix("spark.hadoop.")) for name in configs]
    secret = context.getConf().get("spark.authenticate.secret")
    told = dict(works=works, scratch=scratch, settings=settings, secret=secret)
    pathlib.Path("told").write_text(json.dumps(told))
    print("READY", flush=True)
    while not os.path.exists("tried"):
        time.sleep(0.1)
"""

# Prints the first client that each port understands, whether that was let in, and the paths that it can read.
STRANGER = r"""
import encodings.idna  # now, since Python's own files may be closed to the second user
import glob, json, logging, os, pwd, sys, urllib.error, urllib.request
import grpc, pyspark
from py4j import java_gateway as py4j
from py4j.protocol import Py4JError, Py4JJavaError

logging.disable()  # py4j logs a traceback for each server that is not its own
nobody = pwd.getpwnam("nobody")
os.setgroups([]), os.setgid(nobody.pw_gid), os.setuid(nobody.pw_uid)
jars = f"{pyspark.__path__[0]}/jars"
gateway = py4j.JavaGateway.launch_gateway(
    jarpath=glob.glob(f"{jars}/py4j*")[0], classpath=f"{jars}/*", enable_auth=True, die_on_exit=True
)
jvm, spark, nothing = gateway.jvm, gateway.jvm.org.apache.spark, gateway.jvm.scala.Option.empty()
conf = spark.SparkConf()
transport = spark.network.netty.SparkTransportConf.fromSparkConf(conf, "shuffle", 1, nothing)
clients = spark.network.TransportContext(transport, spark.network.server.NoOpRpcHandler()).createClientFactory()
security = spark.SecurityManager(conf, nothing, getattr(spark.SecurityManager, "$lessinit$greater$default$3")())
rpc = spark.rpc.RpcEnv.create("stranger", "localhost", 0, conf, security, True)

def spark_rpc(host, port):
    request = spark.network.shuffle.protocol.OpenBlocks("app", "0", gateway.new_array(jvm.String, 0))
    try:
        clients.createUnmanagedClient(host, port).sendRpcSync(request.toByteBuffer(), 10_000)
        return "open"
    except Py4JJavaError as error:
        if "Expected SaslMessage" not in str(error):
            return "open" if "at org.apache.spark.rpc" in str(error) else None
    try:
        file = jvm.java.nio.channels.Channels.newInputStream(rpc.openChannel(f"spark://{host}:{port}/files/notes.txt"))
        return f"has served {jvm.org.apache.commons.io.IOUtils.toString(file)}"
    except Py4JJavaError:
        return "closed"

def py4j_gateway(host, port):
    client = py4j.GatewayClient(gateway_parameters=py4j.GatewayParameters(host, port, read_timeout=3))
    try:
        answer = client.send_command("r\nu\nSystem\nrj\ne\n", retry=False)  # what `gateway.jvm.System` sends
    except (Py4JError, UnicodeError):
        return None
    return "open" if "java.lang.System" in answer else "closed" if "Authentication error" in answer else None

def ray_grpc(host, port):
    with grpc.insecure_channel(f"{host}:{port}") as channel:
        try:
            channel.unary_unary("/ray.rpc.CoreWorkerService/NumPendingTasks")(b"", timeout=3)
        except grpc.RpcError as error:
            return "closed" if error.code() == grpc.StatusCode.UNAUTHENTICATED else None
    return "open"

def http(host, port):
    try:
        urllib.request.urlopen(f"http://{host}:{port}/api/v1/applications", timeout=10)
    except urllib.error.HTTPError as error:
        return "closed" if error.code in (401, 403) else "open"
    except OSError:
        return None
    return "open"

def answer(host, port):
    for client in (ray_grpc, py4j_gateway, spark_rpc, http):
        if verdict := client(host, port):
            return f"{client.__name__} {verdict}"
    return f"unknown at {port}"

ports, paths = json.loads(sys.argv[1])
print(json.dumps([[answer(*address) for address in ports], [it for it in paths if os.access(it, os.R_OK)]]))
"""


def listening(process):
    found = [it.laddr for it in process.net_connections("tcp") if it.status == psutil.CONN_LISTEN]
    return [("127.0.0.1" if it.ip in ("::", "0.0.0.0") else it.ip.removeprefix("::ffff:"), it.port) for it in found]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be a second user")
def test_another_user_runs_and_reads_nothing(run, tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")  # for a short life on two cores
    monkeypatch.setenv("RAY_worker_niceness", "0")
    (tmp_path / "owner.py").write_text(OWNER)
    (tmp_path / "notes.txt").write_text("the owner's notes")
    script = run("umask 022; exec rayrig run --nodes 2 --cpus 2 --logs logs -- python owner.py")
    try:
        script.says("READY")
        told = json.loads((tmp_path / "told").read_text())
        family = psutil.Process().children(recursive=True)
        ours = [it for it in psutil.process_iter(["name", "cmdline"]) if it in family]
        command_lines = " ".join(word for it in ours for word in it.info["cmdline"] or [])
        javas = [it for it in ours if it.info["name"] == "java"]
        ports = [address for it in javas for address in listening(it)]
        libraries = {mapped.path for it in javas for mapped in it.memory_maps() if "libcore_worker" in mapped.path}
        private = [*told["scratch"], *set(re.findall(r"hadoop\.token\.files=(\S+)", command_lines))]
        assert all(map(os.path.exists, private))
        stranger = [sys.executable, "-c", STRANGER, json.dumps([ports, private])]
        answers, readable = json.loads(subprocess.check_output(stranger, cwd="/", timeout=150))
    finally:
        (tmp_path / "tried").touch()
    script.succeeds()

    assert (set(answers), readable) == ({"ray_grpc closed", "py4j_gateway closed", "spark_rpc closed"}, [])
    assert not any(map(os.path.exists, private))
    assert libraries
    assert not any(path.startswith("/tmp/ray/") for path in libraries)  # whoever owns that folder could swap them
    logs = [path.read_text(errors="replace") for path in (tmp_path / "logs").rglob("*") if path.is_file()]
    assert any("Registered app" in log for log in logs)
    for secret in (told["secret"], STORAGE_KEY, PASSWORD):
        assert not any(secret in text for text in (command_lines, script.out, script.err, *logs))
    assert told["works"] == [[[0, 98], [1, 99]], "the owner's notes", 2**21, 10, [2**53 + 1, None]]
    assert told["settings"] == [STORAGE_KEY, PASSWORD]
