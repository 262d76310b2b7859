// Tomcat's reading of each request, with encoded slashes and backslashes switched on.
import jakarta.servlet.http.*;
import java.io.*;
import java.util.stream.*;
import org.apache.catalina.startup.Tomcat;

public class Reader {
  static String json(String text) {
    var escaped = text.chars().mapToObj(each -> String.format("\\u%04x", each));
    return escaped.collect(Collectors.joining("", "\"", "\""));
  }

  public static void main(String[] arguments) throws Exception {
    var log = new PrintStream(new FileOutputStream(arguments[1], true), true);
    var tomcat = new Tomcat();
    tomcat.setPort(Integer.parseInt(arguments[0]));
    tomcat.getConnector().setProperty("address", "127.0.0.1");
    tomcat.getConnector().setEncodedSolidusHandling("decode");
    tomcat.getConnector().setAllowBackslash(true);
    var context = tomcat.addContext("", null);
    Tomcat.addServlet(context, "all", new HttpServlet() {
      protected void service(HttpServletRequest request, HttpServletResponse response) {
        var parts = Stream.of(request.getMethod(), request.getServletPath(), request.getRequestURI());
        log.println(parts.map(Reader::json).toList());
      }
    });
    context.addServletMappingDecoded("/", "all");
    tomcat.start();
    tomcat.getServer().await();
  }
}
