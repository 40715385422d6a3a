package waggle.support;

import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.junit.jupiter.api.Test;

/**
 * Marks a test and cites what it checks: a section of Jakarta Messaging 3.1, such as "6.2.7", or,
 * where the specification leaves the feature to the provider, the nearest section and the feature.
 */
@Test
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
public @interface Clause {
  String value();
}
