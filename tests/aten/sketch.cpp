#include "aten/sketch.h"

#include <fstream>
#include <iterator>
#include <map>

namespace ferrule::aten {
namespace {

struct Schema {
  std::vector<std::string> arguments;
  std::vector<Type> results;
  std::optional<Aliasing> aliasing = Aliasing{};
};

const Schema& schema_of(const std::string& name) {
  const Aliasing view{.sources = {{0}}};
  const Aliasing in_place{.written = {0}, .sources = {{0}}};
  static const std::map<std::string, Schema> schemas = {
      {"aten::neg", {{"self"}, {kTensor}}},
      {"aten::relu", {{"self"}, {kTensor}}},
      {"aten::sum", {{"self"}, {kTensor}}},
      {"aten::clone", {{"self"}, {kTensor}}},
      {"aten::add.Tensor", {{"self", "other"}, {kTensor}}},
      {"aten::mul.Tensor", {{"self", "other"}, {kTensor}}},
      {"aten::mul.Scalar", {{"self", "other"}, {kTensor}}},
      {"aten::index_select", {{"self", "dim", "index"}, {kTensor}}},
      {"aten::gt.Tensor", {{"self", "other"}, {kTensor}}},
      {"aten::index.Tensor", {{"self", "indices"}, {kTensor}}},
      {"aten::stack", {{"tensors"}, {kTensor}}},
      {"aten::batch_norm",
       {{"input", "weight", "bias", "running_mean", "running_var", "training", "momentum", "eps",
         "cudnn_enabled"},
        {kTensor}}},
      {"aten::t", {{"self"}, {kTensor}, view}},
      {"aten::contiguous", {{"self"}, {kTensor}, view}},
      {"aten::unsqueeze", {{"self", "dim"}, {kTensor}, view}},
      {"aten::expand_as", {{"self", "other"}, {kTensor}, view}},
      {"aten::select.int", {{"self", "dim", "index"}, {kTensor}, view}},
      {"aten::slice.Tensor", {{"self", "dim", "start", "end"}, {kTensor}, view}},
      {"aten::unbind.int", {{"self"}, {kTensors}, view}},
      // Like PyTorch's, this schema hides that it returns its input.
      {"aten::dropout", {{"input", "p", "train"}, {kTensor}}},
      {"aten::t_", {{"self"}, {kTensor}, in_place}},
      {"aten::dropout_", {{"self", "p", "train"}, {kTensor}, in_place}},
      {"aten::relu_", {{"self"}, {kTensor}, in_place}},
      {"aten::neg_", {{"self"}, {kTensor}, in_place}},
      {"aten::add_.Tensor", {{"self", "other"}, {kTensor}, in_place}},
      {"aten::copy_", {{"self", "src"}, {kTensor}, in_place}},
      {"aten::append.t", {{"self", "el"}, {kTensors}, in_place}},
      {"aten::__getitem__.t", {{"list", "idx"}, {kTensor}}},
      {"aten::len.t", {{"a"}, {kInt}}},
      {"aten::dim", {{"self"}, {kInt}}},
      {"aten::stride.int", {{"self", "dim"}, {kInt}}},
      {"aten::Int.Tensor", {{"a"}, {kInt}}},
      {"aten::add.int", {{"a", "b"}, {kInt}}},
      {"aten::lt.int", {{"a", "b"}, {kBool}}},
      // These have no converter.
      {"test::double", {{"self"}, {kTensor}}},
      {"test::print", {{"self"}, {}, Aliasing{.has_side_effects = true}}},
      {"test::unknown", {{"self"}, {kTensor}, std::nullopt}},
  };
  return schemas.at(name);
}

}  // namespace

Region Sketch::region(const std::vector<Type>& parameters, const Body& body) {
  Sketch sketch;
  for (const Type& type : parameters) sketch.region_.add_parameter(type);
  sketch.region_.set_results(body(sketch, Values(sketch.region_.parameters())));
  return std::move(sketch.region_);
}

Program Sketch::program(const std::vector<Type>& parameters, const Body& body, int weights) {
  Program program;
  program.methods.push_back({"forward", region(parameters, body)});
  for (int i = 0; i < weights; ++i) program.weights.push_back({cat('w', i), kTensor});
  return program;
}

Value Sketch::constant(Literal literal, Type type) {
  return add({.opcode = Opcode::Constant, .attributes = {.literal = std::move(literal)}},
             {std::move(type)})[0];
}

Value Sketch::call(const std::string& name, Values operands) {
  const Schema& schema = schema_of(name);
  const Values results = add({Opcode::Call,
                              std::move(operands),
                              {},
                              {name, schema.arguments, schema.aliasing, ModuleStack(modules)}},
                             schema.results);
  return results.empty() ? -1 : results[0];
}

void Sketch::raise(const std::string& message) {
  add({Opcode::Raise, {constant({message}, {Type::Kind::String}), constant({}, {Type::Kind::None})}}, {});
}

void Sketch::guard(Value condition, const std::string& message) {
  const Body raising = [&](Sketch& inner, const Values&) {
    inner.raise(message);
    return Values{};
  };
  branch(condition, {}, raising, [](Sketch&, const Values&) { return Values{}; });
}

Values Sketch::branch(Value condition, const Values& captures, const Body& then, const Body& otherwise) {
  Op op{Opcode::If, {condition}};
  op.operands.insert(op.operands.end(), captures.begin(), captures.end());
  for (const Body* body : {&then, &otherwise}) op.regions.push_back(region(region_.types(captures), *body));
  std::vector<Type> types = op.regions[0].types(op.regions[0].results());
  return add(std::move(op), std::move(types));
}

Values Sketch::loop(Value trips, const Values& carried, const Values& invariants, const Body& body) {
  Op op{Opcode::Loop, {trips, constant({true}, kBool)}};
  for (const Values* values : {&carried, &invariants})
    op.operands.insert(op.operands.end(), values->begin(), values->end());
  std::vector<Type> parameters = region_.types(Values(op.operands.begin() + 1, op.operands.end()));
  parameters[0] = kInt;
  op.regions.push_back(region(parameters, [&](Sketch& inner, const Values& values) {
    Values results = body(inner, values);
    results.insert(results.begin(), inner.constant({true}, kBool));
    return results;
  }));
  return add(std::move(op), region_.types(carried));
}

Values Sketch::add(Op op, std::vector<Type> types) {
  op.location = std::make_shared<const std::string>(cat("test.py:", region_.ops().size() + 1));
  return region_.append(std::move(op), std::move(types)).results;
}

std::string outline_of(const partition::Report& report) {
  std::string text;
  for (const partition::Report::Segment& segment : report.segments) {
    std::string names;
    for (const partition::Report::Op& op : segment.ops) {
      const std::string name = op.name.substr(op.name.rfind(':') + 1);
      if (op.is_counted) names += cat(names.empty() ? "" : " ", name.substr(0, name.find('.')));
    }
    if (!names.empty())
      text += cat(text.empty() ? "" : " ", std::string(segment.depth, '>'),
                  segment.is_compiled ? cat('[', names, ']') : names);
  }
  return text;
}

std::string read_file(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string error_of(Code code, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return "";
}

}  // namespace ferrule::aten
