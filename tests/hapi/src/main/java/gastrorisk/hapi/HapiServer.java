package gastrorisk.hapi;

import ca.uhn.fhir.batch2.api.IJobMaintenanceService;
import ca.uhn.fhir.batch2.jobs.export.BulkDataExportProvider;
import ca.uhn.fhir.context.FhirContext;
import ca.uhn.fhir.context.support.IValidationSupport;
import ca.uhn.fhir.jpa.api.config.JpaStorageSettings;
import ca.uhn.fhir.jpa.api.dao.IFhirSystemDao;
import ca.uhn.fhir.jpa.dao.expunge.IExpungeEverythingService;
import ca.uhn.fhir.jpa.provider.JpaCapabilityStatementProvider;
import ca.uhn.fhir.jpa.provider.JpaSystemProvider;
import ca.uhn.fhir.jpa.search.DatabaseBackedPagingProvider;
import ca.uhn.fhir.rest.server.RestfulServer;
import ca.uhn.fhir.rest.server.provider.ResourceProviderFactory;
import ca.uhn.fhir.rest.server.util.ISearchParamRegistry;
import java.net.InetSocketAddress;
import java.time.Duration;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.ee10.servlet.ServletHolder;
import org.eclipse.jetty.server.Server;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;

/** Serves HAPI FHIR's R4 JPA server at {@code http://127.0.0.1:PORT/fhir}. */
public final class HapiServer {
  private HapiServer() {}

  /** Takes PORT (0 selects a free port) and prints the base URL once requests are accepted. */
  static void main(String[] arguments) {
    if (arguments.length != 1 || !arguments[0].matches("\\d{1,5}")) {
      System.err.println("usage: HapiServer PORT");
      System.exit(2);
    }
    try {
      IO.println("http://127.0.0.1:%d/fhir".formatted(startServer(Integer.parseInt(arguments[0]))));
    } catch (Throwable error) {
      // HAPI's non-daemon threads would otherwise keep the process running.
      error.printStackTrace();
      System.exit(1);
    }
  }

  /** Starts the storage layer and Jetty, and returns the bound port. */
  private static int startServer(int port) throws Exception {
    var beans = new AnnotationConfigApplicationContext(StorageConfiguration.class);
    scheduleJobMaintenance(beans.getBean(IJobMaintenanceService.class));
    var holder = new ServletHolder(createServlet(beans));
    holder.setInitOrder(0);
    var handler = new ServletContextHandler();
    handler.addServlet(holder, "/fhir/*");
    var server = new Server(new InetSocketAddress("127.0.0.1", port));
    server.setHandler(handler);
    server.start();
    return server.getURI().getPort();
  }

  /** Advances batch jobs every second. At HAPI's 60-second interval, an $export takes minutes. */
  private static void scheduleJobMaintenance(IJobMaintenanceService maintenanceService) {
    var scheduler = new ThreadPoolTaskScheduler();
    scheduler.initialize();
    scheduler.scheduleWithFixedDelay(maintenanceService::runMaintenancePass, Duration.ofSeconds(1));
  }

  private static RestfulServer createServlet(ApplicationContext beans) {
    var servlet = new RestfulServer(beans.getBean(FhirContext.class));
    servlet.registerProviders(beans.getBean(ResourceProviderFactory.class).createProviders());
    servlet.registerProvider(beans.getBean(JpaSystemProvider.class));
    servlet.registerProvider(beans.getBean(BulkDataExportProvider.class));
    servlet.registerProvider(
        new ResetProvider(
            beans.getBean(IExpungeEverythingService.class),
            beans.getBean(IValidationSupport.class)));
    servlet.setPagingProvider(beans.getBean(DatabaseBackedPagingProvider.class));
    servlet.setServerConformanceProvider(
        new JpaCapabilityStatementProvider(
            servlet,
            beans.getBean(IFhirSystemDao.class),
            beans.getBean(JpaStorageSettings.class),
            beans.getBean(ISearchParamRegistry.class),
            beans.getBean(IValidationSupport.class)));
    return servlet;
  }
}
