package ferrule.djl;

import ai.djl.BaseModel;
import ai.djl.Device;
import ai.djl.MalformedModelException;
import ai.djl.inference.Predictor;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.translate.Translator;
import ai.djl.translate.TranslatorContext;
import ferrule.FerruleException;
import ferrule.Model;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;

final class FerruleModel extends BaseModel {
  private static final List<String> SUFFIXES =
      List.of("", ".ferrule", ".pt2", ".pt", ".jax", ".mlirbc", ".mlir");

  // DJL's options are text. Those not named here are for translators and other engines.
  private static final Map<String, Function<String, Object>> OPTIONS = Map.ofEntries(
      Map.entry("plugin", text -> text), Map.entry("device", text -> text),
      Map.entry("trusted", Boolean::valueOf), Map.entry("max_bytes", Long::valueOf),
      Map.entry("fallback_ops", FerruleModel::names), Map.entry("fallback_modules", FerruleModel::names),
      Map.entry("min_block_size", Long::valueOf), Map.entry("require_full_compilation", Boolean::valueOf));

  FerruleModel(String name, NDManager manager) {
    super(name);
    this.manager = manager;
    manager.setName("ferruleModel");
    dataType = DataType.FLOAT32;
  }

  @Override
  public void load(Path path, String prefix, Map<String, ?> options)
      throws IOException, MalformedModelException {
    if (Files.isRegularFile(path)) {
      modelDir = path.toAbsolutePath().getParent();
      open(path, options);
    } else {
      setModelDir(path);
      open(find(Objects.requireNonNullElse(prefix, modelName)), options);
    }
  }

  @Override
  public void load(InputStream stream, Map<String, ?> options) throws IOException, MalformedModelException {
    Path folder = Files.createTempDirectory("ferrule");
    Path file = folder.resolve("model");
    try {
      Files.copy(stream, file);
      open(file, options);
    } finally {
      Files.deleteIfExists(file);
      Files.delete(folder);
    }
  }

  private Path find(String name) throws FileNotFoundException {
    for (String stem : List.of(name, String.valueOf(modelDir.getFileName()), "model")) {
      for (String suffix : SUFFIXES) {
        if (Files.isRegularFile(modelDir.resolve(stem + suffix))) {
          return modelDir.resolve(stem + suffix);
        }
      }
    }
    throw new FileNotFoundException(modelDir + " has no model called " + name + "; give the file's own path");
  }

  private void open(Path file, Map<String, ?> given) throws MalformedModelException {
    Map<String, ?> options = given == null ? Map.of() : given;
    Map<String, Object> settings = new HashMap<>();
    OPTIONS.forEach((name, parse) -> {
      Object value = options.get(name);
      if (value != null) {
        settings.put(name, value instanceof String text ? parse.apply(text) : value);
      }
    });
    try {
      Model model = Model.load(file, settings);
      manager.attachInternal(NDManager.nextUid(), model);
      Object method = options.get("method");
      block = new FerruleBlock(model.method(method == null ? model.signature().name() : method.toString()));
      wasLoaded = true;
    } catch (FerruleException error) {
      throw new MalformedModelException(error.getMessage(), error);
    }
  }

  private static List<String> names(String text) {
    return text.isBlank() ? List.of() : List.of(text.strip().split("\\s*,\\s*"));
  }

  /** DJL's own predictor would not run a model that takes no arguments. */
  @Override
  public <I, O> Predictor<I, O> newPredictor(Translator<I, O> translator, Device device) {
    return new Predictor<>(this, translator, device, false) {
      @Override
      protected NDList predictInternal(TranslatorContext context, NDList inputs) {
        NDList outputs = block.forward(parameterStore, inputs, false);
        if (inputs.isEmpty()) {
          outputs.attach(context.getNDManager());
        }
        return outputs;
      }
    };
  }
}
