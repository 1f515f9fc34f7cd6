import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import io.prometheus.metrics.core.metrics.Histogram;
import io.prometheus.metrics.exporter.httpserver.MetricsHandler;
import io.prometheus.metrics.instrumentation.jvm.JvmMetrics;
import io.prometheus.metrics.model.snapshots.Unit;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;

/** A service that is instrumented with the official Java client. It has one histogram, and no counter. */
public final class Service {
  private static final Histogram DURATIONS =
      Histogram.builder()
          .name("http_request_duration_seconds")
          .help("Time to serve a request")
          .unit(Unit.SECONDS)
          .labelNames("method", "path", "status_code")
          .register();
  private static final AtomicLong SERVED = new AtomicLong();

  private Service() {}

  private static void answer(HttpExchange exchange) throws IOException {
    long start = System.nanoTime();
    String path = exchange.getRequestURI().getPath();
    boolean isFaulty = "errors".equals(System.getenv("FAULT")) && path.equals("/");
    int status = isFaulty && SERVED.incrementAndGet() % 10 == 0 ? 500 : 200;
    double seconds = Unit.nanosToSeconds(System.nanoTime() - start);
    DURATIONS.labelValues("GET", path, Integer.toString(status)).observe(seconds);
    exchange.sendResponseHeaders(status, -1);
    exchange.close();
  }

  public static void main(String[] arguments) throws IOException {
    JvmMetrics.builder().register();
    HttpServer server = HttpServer.create(new InetSocketAddress(8080), 128);
    server.createContext("/", Service::answer);
    server.createContext("/metrics", new MetricsHandler());
    server.setExecutor(Executors.newFixedThreadPool(4));
    server.start();
  }
}
