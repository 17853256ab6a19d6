package gastrorisk.hapi;

import ca.uhn.fhir.batch2.jobs.config.Batch2JobsConfig;
import ca.uhn.fhir.context.FhirContext;
import ca.uhn.fhir.jpa.api.config.JpaStorageSettings;
import ca.uhn.fhir.jpa.api.config.ThreadPoolFactoryConfig;
import ca.uhn.fhir.jpa.batch2.JpaBatch2Config;
import ca.uhn.fhir.jpa.config.HapiJpaConfig;
import ca.uhn.fhir.jpa.config.r4.JpaR4Config;
import ca.uhn.fhir.jpa.config.util.HapiEntityManagerFactoryUtil;
import ca.uhn.fhir.jpa.model.config.PartitionSettings;
import ca.uhn.fhir.jpa.model.config.SubscriptionSettings;
import ca.uhn.fhir.jpa.model.dialect.HapiFhirH2Dialect;
import ca.uhn.fhir.jpa.subscription.channel.config.SubscriptionChannelConfig;
import jakarta.persistence.EntityManagerFactory;
import java.util.Map;
import javax.sql.DataSource;
import org.h2.jdbcx.JdbcConnectionPool;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Primary;
import org.springframework.orm.jpa.JpaTransactionManager;
import org.springframework.orm.jpa.LocalContainerEntityManagerFactoryBean;

/** HAPI's R4 JPA storage with default settings, on an in-memory H2 database. */
@Configuration
@Import({
  JpaR4Config.class,
  HapiJpaConfig.class,
  // The remaining classes run batch jobs, of which $export is one.
  JpaBatch2Config.class,
  Batch2JobsConfig.class,
  SubscriptionChannelConfig.class,
  ThreadPoolFactoryConfig.class
})
public class StorageConfiguration {
  private static final int MAX_CONNECTION_COUNT = 50;

  @Bean
  public JpaStorageSettings createStorageSettings() {
    return new JpaStorageSettings();
  }

  @Bean
  public PartitionSettings createPartitionSettings() {
    return new PartitionSettings();
  }

  @Bean
  public SubscriptionSettings createSubscriptionSettings() {
    return new SubscriptionSettings();
  }

  @Bean
  public DataSource createDataSource() {
    var pool = JdbcConnectionPool.create("jdbc:h2:mem:hapi;DB_CLOSE_DELAY=-1", "sa", "");
    pool.setMaxConnections(MAX_CONNECTION_COUNT);
    return pool;
  }

  @Bean("entityManagerFactory")
  public LocalContainerEntityManagerFactoryBean createEntityManagerFactory(
      ConfigurableListableBeanFactory beanFactory,
      FhirContext fhirContext,
      JpaStorageSettings settings,
      DataSource dataSource) {
    var factory =
        HapiEntityManagerFactoryUtil.newEntityManagerFactory(beanFactory, fhirContext, settings);
    factory.setPersistenceUnitName("HAPI_PU");
    factory.setDataSource(dataSource);
    factory.setJpaPropertyMap(
        Map.of(
            "hibernate.dialect", HapiFhirH2Dialect.class.getName(),
            "hibernate.hbm2ddl.auto", "create-only",
            "hibernate.search.enabled", "false"));
    return factory;
  }

  @Primary
  @Bean("transactionManager")
  public JpaTransactionManager createTransactionManager(EntityManagerFactory factory) {
    return new JpaTransactionManager(factory);
  }
}
