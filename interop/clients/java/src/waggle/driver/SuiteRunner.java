package waggle.driver;

import java.io.PrintWriter;
import java.io.StringWriter;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.PostDiscoveryFilter;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;
import waggle.support.Clause;

/** Runs the JUnit tests of one package inside the driver's JVM. */
final class SuiteRunner implements TestExecutionListener {
  /** The status is SUCCESSFUL, FAILED, or ABORTED for a test that lacks a parameter. */
  record Result(String name, String clause, String status, String detail) {}

  private final List<Result> results = Collections.synchronizedList(new ArrayList<>());

  static List<Result> run(String javaPackage, String only, Map<String, String> parameters) {
    Pattern wanted = Pattern.compile(only == null ? "" : only);
    PostDiscoveryFilter filter =
        test ->
            FilterResult.includedIf(
                !(test.getSource().orElse(null) instanceof MethodSource method)
                    || wanted.matcher(name(method)).find());
    SuiteRunner runner = new SuiteRunner();
    LauncherFactory.create()
        .execute(
            LauncherDiscoveryRequestBuilder.request()
                .selectors(DiscoverySelectors.selectPackage(javaPackage))
                .filters(filter)
                .configurationParameters(parameters)
                .configurationParameters(
                    Map.of(
                        "junit.jupiter.execution.parallel.enabled", "true",
                        "junit.jupiter.execution.parallel.mode.default", "concurrent",
                        "junit.jupiter.execution.parallel.config.strategy", "fixed",
                        "junit.jupiter.execution.parallel.config.fixed.parallelism", "6"))
                .build(),
            runner);
    runner.results.sort(Comparator.comparing(Result::name));
    return runner.results;
  }

  private static String name(MethodSource method) {
    return method.getJavaClass().getSimpleName() + "." + method.getMethodName();
  }

  @Override
  public void executionFinished(TestIdentifier test, TestExecutionResult result) {
    String name = test.getDisplayName();
    Clause clause = null;
    if (test.getSource().orElse(null) instanceof MethodSource method) {
      name = name(method);
      clause = method.getJavaMethod().getAnnotation(Clause.class);
    } else if (result.getStatus() == TestExecutionResult.Status.SUCCESSFUL) {
      return;
    }
    results.add(
        new Result(
            name,
            clause == null ? "" : clause.value(),
            result.getStatus().name(),
            result.getThrowable().map(SuiteRunner::describe).orElse("")));
  }

  /** The failure with its causes, and only the stack frames of the suite itself. */
  private static String describe(Throwable failure) {
    StringWriter trace = new StringWriter();
    failure.printStackTrace(new PrintWriter(trace));
    return trace.toString().replaceAll("(?m)^\\s+(at (?!waggle\\.)|\\.\\.\\. ).*\\R", "");
  }
}
