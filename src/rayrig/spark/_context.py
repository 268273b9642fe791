"""The driver's SparkContext, mended in two places so that spark.authenticate works on RayDP and covers every request.

Spark asks for its secret before an RPC, but not before it serves a file from addFile, addPyFile or spark.jars. No
setting changes that, so a subclass puts a check before the file server. Spark's Janino compiles it in the driver.
"""

from typing import Any

_SOURCE = """
import io.netty.channel.Channel;
import java.nio.ByteBuffer;
import java.util.*;
import org.apache.commons.lang3.reflect.FieldUtils;
import org.apache.spark.*;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.client.*;
import org.apache.spark.network.server.*;
import org.apache.spark.rpc.netty.*;
import org.apache.spark.scheduler.LiveListenerBus;

public class Contexts {
    public SparkContext create(SparkConf conf) { return new GuardedContext(conf); }
}

public class GuardedContext extends SparkContext {
    public GuardedContext(SparkConf conf) { super(conf); }

    // The constructor calls this before it adds any file. Connections made until now keep the old, empty file server.
    public SparkEnv createSparkEnv(SparkConf conf, boolean isLocal, LiveListenerBus bus) {
        SparkEnv env = super.createSparkEnv(conf, isLocal, bus);
        NettyRpcEnv rpc = (NettyRpcEnv) env.rpcEnv();
        StreamManager files = new NettyStreamManager(rpc);
        try {
            FieldUtils.writeField((Object) rpc, "streamManager", files, true);
            Object server = FieldUtils.readField((Object) rpc, "server", true);
            List bootstraps = new ArrayList((List) FieldUtils.readField(server, "bootstraps", true));
            bootstraps.add(new GuardBootstrap(files));
            FieldUtils.writeField(server, "bootstraps", bootstraps, true);
        } catch (IllegalAccessException error) {
            throw new IllegalStateException(error);
        }
        return env;
    }
}

public class GuardBootstrap implements TransportServerBootstrap {
    private final StreamManager files;
    public GuardBootstrap(StreamManager files) { this.files = files; }
    public RpcHandler doBootstrap(Channel channel, RpcHandler login) {
        return new GuardedHandler((AbstractAuthRpcHandler) login, files);
    }
}

public class GuardedFiles extends StreamManager {
    private final AbstractAuthRpcHandler login;
    private final StreamManager files;
    public GuardedFiles(AbstractAuthRpcHandler login, StreamManager files) { this.login = login; this.files = files; }
    public ManagedBuffer getChunk(long stream, int chunk) { throw new UnsupportedOperationException(); }
    public ManagedBuffer openStream(String name) {
        if (!login.isAuthenticated()) throw new SecurityException("Unauthenticated request for a file.");
        return files.openStream(name);
    }
}

public class GuardedHandler extends RpcHandler {
    private final AbstractAuthRpcHandler login;
    private final StreamManager files;
    public GuardedHandler(AbstractAuthRpcHandler login, StreamManager files) { this.login = login; this.files = files; }
    public StreamManager getStreamManager() { return new GuardedFiles(login, files); }
    public void receive(TransportClient client, ByteBuffer message) { login.receive(client, message); }
    public void receive(TransportClient client, ByteBuffer message, RpcResponseCallback reply) {
        login.receive(client, message, reply);
    }
    public void channelActive(TransportClient client) { login.channelActive(client); }
    public void channelInactive(TransportClient client) { login.channelInactive(client); }
    public void exceptionCaught(Throwable cause, TransportClient client) { login.exceptionCaught(cause, client); }
}
"""
_RAYDPS_ID = "org$apache$spark$scheduler$cluster$raydp$RayCoarseGrainedSchedulerBackend$$appId"


def create(jvm: Any, conf: Any) -> Any:
    """Return a JavaSparkContext whose ports answer only those who have the secret in `conf`, a Java SparkConf."""
    compiler = jvm.org.codehaus.janino.SimpleCompiler()
    compiler.cook(_SOURCE)
    context = compiler.getClassLoader().loadClass("Contexts").newInstance().create(conf)
    _share_the_executors_id(jvm, context)
    return jvm.JavaSparkContext(context)


def _share_the_executors_id(jvm: Any, context: Any) -> None:
    """Give the driver the executors' application id, as RayDP does not. With a login, blocks pass only within one."""
    fields = jvm.org.apache.commons.lang3.reflect.FieldUtils

    def reach(start: Any, *names: str) -> Any:
        for name in names:
            start = fields.readField(start, name, True)
        return start

    shared = reach(context.schedulerBackend(), _RAYDPS_ID).get()
    service = context.env().blockManager().blockTransferService()
    server = reach(service, "transportContext", "rpcHandler")
    for holder in (server, *reach(service, "clientFactory", "clientBootstraps")):
        fields.writeField(holder, "appId", shared, True)
