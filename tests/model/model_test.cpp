#include <thread>

#include "ferrule/ferrule.h"
#include "formats/bytes.h"
#include "values/support.h"

namespace ferrule {
namespace {

using enum ElementType;
using Floats = std::vector<float>;

std::string path_of(const char* name) { return cat("tests/model/packages/", name, "-v1.ferrule"); }
Model load(const char* name) { return Model::load(path_of(name), {.plugin = FERRULE_PLUGIN}); }

Tensor rows(const Floats& elements) { return {{F32, {std::ssize(elements) / 2, 2}}, elements.data()}; }

Floats floats_in(const Value& value) {
  const std::span<const float> elements = value.as_tensor().elements<float>();
  return {elements.begin(), elements.end()};
}

// Each package has the weight w = [[1, 2], [3, 4]].

/// lambda inputs, *, scale: {"y": inputs["x"] @ w * scale, "none": None, "table": arange(1024) * scale}
/// The table is large enough to be stored as a weight.
TEST(PackageVersion1, FromJax) {
  const Model model = load("jax");
  EXPECT_EQ(to_string(model.signature().result),
            R"({"none": None, "table": float32[1024], "y": float32[b,2]})");
  const Value result = model.call({Value::dict({{"x", rows({1, 1, 0, 1})}})}, {{"scale", 0.5}});
  EXPECT_EQ(floats_in(result["y"]), (Floats{2, 3, 1.5, 2}));
  EXPECT_EQ(floats_in(result["table"]).back(), 511.5);
  EXPECT_TRUE(result["none"].is_none());
}

/// forward(x, mask=None): self.total += x.sum(0); return x @ w, self.total, w
TEST(PackageVersion1, FromTorchExport) {
  const Model model = load("exported");
  EXPECT_EQ(model.format(), Model::Format::Package);
  EXPECT_FALSE(model.needs_libtorch());
  const Value first = model(rows({1, 1, 0, 1}));
  EXPECT_EQ(floats_in(first[0]), (Floats{4, 6, 3, 4}));
  // Results are the caller's to change.
  for (const Value& item : first.items()) Tensor(item.as_tensor()).elements<float>()[0] = 99;
  EXPECT_EQ(model(rows({1, 0}), Value()),
            Value::tuple({rows({1, 2}), Tensor({F32, {2}}, Floats{2, 2}.data()), rows({1, 2, 3, 4})}));
}

/// forward(x, scale: float = 2.0): return {"y": (x @ w * scale, [])}
/// add(xs: List[Tensor]): return torch.cat(xs) + w[0]
TEST(PackageVersion1, FromTorchScript) {
  const Model model = load("script");
  EXPECT_EQ(to_string(model.signature()),
            "forward(x: Tensor, scale: float = 2.0) -> Dict[str, Tuple[Tensor, List[str]]]");
  const Value result = model(rows({1, 1}));
  EXPECT_EQ(result.type(), model.signature().result.type);
  EXPECT_EQ(floats_in(result["y"][0]), (Floats{8, 12}));
  EXPECT_EQ(floats_in(model.method("add")(Value::list({rows({1, 1}), rows({2, 2})}))), (Floats{2, 3, 3, 4}));
  EXPECT_ERROR_WITH(model.method("other"), "NOT_FOUND: the model has no method \"other\"; it has [");
}

/// forward(x): self.total += x @ w.T; return self.total
/// Here w is [[1, 2], [-3, 4]] in packed int4, with the scales [[0.5], [2]], and the total starts as zeros.
TEST(PackageVersion2, FromTorchao) {
  const Model model = Model::load("tests/model/packages/quantised-v2.ferrule", {.plugin = FERRULE_PLUGIN});
  EXPECT_EQ(floats_in(model.call({rows({1, 10})})), (Floats{10.5, 74}));
  EXPECT_EQ(floats_in(model.call({rows({2, 0})})), (Floats{11.5, 62}));
}

TEST(Model, ServesManyThreadsAndShapes) {
  const Model stateful = load("exported");
  const Method pure = load("script").method("forward");
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&, thread] {
      for (int call = 0; call < 30; ++call) {
        const Tensor x = rows(Floats(2 * (1 + call % 3), 1));
        stateful(x);
        EXPECT_EQ(floats_in(pure(x, thread)["y"][0]).back(), 6 * thread);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(floats_in(stateful(rows({0, 0}))[1]), (Floats{480, 480}));
}

TEST(Model, PlaceholdersCompileButDoNotRun) {
  const Model model = load("exported");
  const Value x = Value::placeholder({F32, {5, 2}});
  EXPECT_EQ(to_string(model.compile({x})), "(float32[5,2], float32[2], float32[2,2])");
  EXPECT_NE(model.stablehlo({x}).find("tensor<5x2xf32>"), std::string::npos);
  EXPECT_ERROR_WITH(model(x), "FAILED_PRECONDITION: x: the placeholder float32[5,2]");
  EXPECT_ERROR_WITH(load("script").method("add")(Value::list({rows({1, 1}), x})),
                    "FAILED_PRECONDITION: xs[1]: ");
  EXPECT_EQ(floats_in(model(rows({0, 0}))[1]), (Floats{0, 0}));
}

TEST(Model, MayBeSavedOverItsOwnFile) {
  const ScratchFile file("model");
  load("exported").save(file.path);
  const Model model = Model::load(file.path, {.plugin = FERRULE_PLUGIN});
  model(rows({3, 4}));
  model.save(file.path);
  EXPECT_EQ(floats_in(model(rows({1, 1}))[0]), (Floats{4, 6}));
  EXPECT_EQ(floats_in(Model::load(file.path, {.plugin = FERRULE_PLUGIN})(rows({0, 0}))[1]), (Floats{3, 4}));
}

TEST(Model, RefusesWhatIsNoModel) {
  const auto from = [](std::string_view text) { Model::from_bytes(std::as_bytes(std::span(text))); };
  EXPECT_ERROR(from(""), "DATA_LOSS: the file is empty");
  EXPECT_ERROR_WITH(from("hello"), "INVALID_ARGUMENT: not a model");
  EXPECT_ERROR_WITH(from(formats::InputFile(path_of("jax"), INT64_MAX).start(100).view),
                    "DATA_LOSS: the package is truncated");
  EXPECT_ERROR(Model::load("absent"), "NOT_FOUND: cannot read absent: No such file or directory");
  EXPECT_ERROR_WITH(Model::load(path_of("jax"), {.max_bytes = 10}), "RESOURCE_EXHAUSTED");
  EXPECT_ERROR_WITH(Model::load(path_of("jax"), {.plugin = "./absent.so"}), "absent.so");
}

}  // namespace
}  // namespace ferrule
