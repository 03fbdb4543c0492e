import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.Callable;

/** java TimeXmldsig CERTIFICATE KEY UNSIGNED SIGNED prints the microseconds of one signing, and of one check. */
public class TimeXmldsig {
    /** The best of ten rounds, of this thread's CPU alone: neither the compiler's nor the collector's is counted. */
    private static double each(Callable<?> work, int times) throws Exception {
        double best = Double.MAX_VALUE;
        for (int round = 0; round < 10; round++) {
            long started = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
            for (int count = 0; count < times; count++) {
                work.call();
            }
            best = Math.min(best, ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() - started);
        }
        return best / times / 1000;
    }

    public static void main(String[] arguments) throws Exception {
        var xmldsig = new Xmldsig(arguments[0], arguments[1]);
        byte[] unsigned = Files.readAllBytes(Path.of(arguments[2])), signed = Files.readAllBytes(Path.of(arguments[3]));
        if (!xmldsig.verify(signed) || !xmldsig.verify(xmldsig.sign(unsigned, "ds"))) {
            throw new IllegalStateException("a signature does not verify");
        }
        System.out.println(each(() -> xmldsig.sign(unsigned, "ds"), 1000) + " " + each(() -> xmldsig.verify(signed), 5000));
    }
}
