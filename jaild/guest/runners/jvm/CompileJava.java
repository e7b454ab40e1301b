import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.charset.StandardCharsets;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.tools.JavaCompiler;
import javax.tools.JavaFileObject;
import javax.tools.SimpleJavaFileObject;
import javax.tools.StandardJavaFileManager;
import javax.tools.StandardLocation;
import javax.tools.ToolProvider;

/** SOURCE BUILD WORKSPACE: javac, except that the file's name need not match its public class or its package. */
public final class CompileJava {
    private static final Pattern PACKAGE = Pattern.compile("^\\s*package\\s+([\\w.]+)\\s*;", Pattern.MULTILINE);

    public static void main(String[] arguments) throws IOException {
        Path source = Path.of(arguments[0]);
        Path build = Path.of(arguments[1]);
        Path workspace = Path.of(arguments[2]);
        Path here = Path.of("").toAbsolutePath();
        String text = new String(Files.readAllBytes(source), StandardCharsets.UTF_8);
        JavaFileObject unit = new SimpleJavaFileObject(source.toUri(), JavaFileObject.Kind.SOURCE) {
            @Override
            public CharSequence getCharContent(boolean ignoreEncodingErrors) {
                return text;
            }

            @Override
            public boolean isNameCompatible(String simpleName, Kind kind) {
                return !simpleName.equals("module-info") && !simpleName.equals("package-info");
            }
        };

        List<Path> libraries = libraries(here);
        libraries.addAll(libraries(workspace));
        JavaCompiler compiler = ToolProvider.getSystemJavaCompiler();
        StandardJavaFileManager files = compiler.getStandardFileManager(null, null, StandardCharsets.UTF_8);
        files.setLocationFromPaths(StandardLocation.CLASS_OUTPUT, List.of(Files.createDirectories(build.resolve("classes"))));
        files.setLocationFromPaths(StandardLocation.CLASS_PATH, libraries);
        files.setLocationFromPaths(StandardLocation.SOURCE_PATH, List.of(packageRoot(source, text), here, workspace));
        if (!compiler.getTask(null, files, null, List.of("-proc:none", "-Xprefer:source"), null, List.of(unit)).call()) {
            System.exit(1);
        }

        URL[] urls = new URL[libraries.size()];
        for (int i = 0; i < urls.length; i++) {
            urls[i] = libraries.get(i).toUri().toURL();
        }
        MainClass.record(source, build, new URLClassLoader(urls, ClassLoader.getPlatformClassLoader()));
    }

    /** The same entries as the class path that the program runs with. */
    private static List<Path> libraries(Path top) throws IOException {
        List<Path> entries = new ArrayList<>(List.of(top));
        for (Path folder : List.of(top, top.resolve("lib"))) {
            if (Files.isDirectory(folder)) {
                try (DirectoryStream<Path> jars = Files.newDirectoryStream(folder, "*.jar")) {
                    jars.forEach(entries::add);
                }
            }
        }
        return entries;
    }

    /** `src` for src/com/example/App.java in package com.example. */
    private static Path packageRoot(Path source, String text) {
        String folder = source.getParent().toString();
        Matcher declared = PACKAGE.matcher(text);
        String tail = declared.find() ? "/" + declared.group(1).replace('.', '/') : "";
        return Path.of(folder.endsWith(tail) ? folder.substring(0, folder.length() - tail.length()) + "/" : folder);
    }
}
