#include "bindings/model.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "bindings/c_api.h"
#include "ferrule/model.h"
#include "values/wire.h"

namespace ferrule::bindings {
namespace {

struct Handle {
  Model model;
  std::vector<Method> methods = model.methods();
};

const Handle& handle(const Value& address) { return *std::bit_cast<const Handle*>(address.as_int()); }

const std::string& path(const Value& value) {
  const std::string& text = value.as_string();
  if (text.find('\0') != std::string::npos) fail(Code::InvalidArgument, "the path ", value, " holds a NUL");
  return text;
}

std::vector<std::string> strings(const Value& list) {
  std::vector<std::string> all;
  for (const Value& item : list.items()) all.push_back(item.as_string());
  return all;
}

void set_option(LoadOptions& options, const std::string& name, const Value& value) {
  PartitionOptions& partition = options.partition;
  if (name == "plugin") {
    options.plugin = path(value);
  } else if (name == "device") {
    options.device = value.as_string();
  } else if (name == "trusted") {
    options.trusted = value.as_bool();
  } else if (name == "max_bytes") {
    options.max_bytes = value.as_int();
  } else if (name == "fallback_ops") {
    partition.fallback_ops = strings(value);
  } else if (name == "fallback_modules") {
    partition.fallback_modules = strings(value);
  } else if (name == "min_block_size") {
    partition.min_block_size = value.as_int();
  } else if (name == "require_full_compilation") {
    partition.require_full_compilation = value.as_bool();
  } else if (name == "dry_run") {
    partition.dry_run = value.as_bool();
  } else {
    fail(Code::InvalidArgument, "there is no such option");
  }
}

Value load(const Value& file, const Value& settings) {
  LoadOptions options;
  for (size_t i = 0; i < settings.size(); ++i) {
    const std::string& name = settings.keys()[i].as_string();
    try {
      if (!settings.items()[i].is_none()) set_option(options, name, settings.items()[i]);
    } catch (const Error& error) {
      fail(error.code(), name, ": ", error.what());
    }
  }
  return reinterpret_cast<intptr_t>(new Handle{Model::load(path(file), options)});
}

Value describe(const Dimension& dimension) {
  if (dimension.extent >= 0) return dimension.extent;
  return dimension.expression.empty() ? Value() : Value(dimension.expression);
}

Value describe(const Parameter& parameter);
Value describe(const Method& method);

template <typename Item>
Value describe_all(const std::vector<Item>& items) {
  std::vector<Value> all;
  for (const Item& item : items) all.push_back(describe(item));
  return Value::tuple(std::move(all));
}

Value describe(const Parameter& parameter) {
  const Spec& spec = parameter.spec;
  return Value::tuple({parameter.name, to_string(spec), spec.element ? dtype_name(*spec.element) : Value(),
                       spec.dims ? describe_all(*spec.dims) : Value(), parameter.default_value.has_value(),
                       parameter.is_keyword_only});
}

Value describe(const Method& method) {
  const Signature& signature = method.signature();
  return Value::tuple({signature.name, to_string(signature), describe_all(signature.parameters)});
}

Value describe(const Handle& loaded) {
  const auto main = std::ranges::find(loaded.methods, loaded.model.signature().name,
                                      [](const Method& method) { return method.signature().name; });
  return Value::tuple({to_string(loaded.model.format()), loaded.model.needs_libtorch(),
                       main - loaded.methods.begin(), describe_all(loaded.methods)});
}

Keywords keywords_of(const Value& pairs) {
  Keywords keywords;
  for (const Value& pair : pairs.items()) keywords.emplace_back(pair[0].as_string(), pair[1]);
  return keywords;
}

Value emit_c(const Method& method, const Value& folder, const Value& fields) {
  const auto sizes_of = [](const Value& pairs) {
    std::map<std::string, int64_t> sizes;
    for (const auto& [name, size] : keywords_of(pairs)) sizes[name] = size.as_int();
    return sizes;
  };
  const EmitOptions options{fields[0].as_string(),  sizes_of(fields[1]),   sizes_of(fields[2]),
                            keywords_of(fields[3]), fields[4].as_string(), fields[5].as_string()};
  Value::Entries bounds;
  for (const Symbol& size : method.emit_c(path(folder), options))
    bounds.emplace_back(size.name, Value::tuple({size.min, size.max}));
  return Value::dict(std::move(bounds));
}

const Method& method(const Value& items) { return handle(items[0]).methods.at(items[1].as_int()); }

Value describe(const Report& report) {
  return Value::tuple({report.compiled_ops, report.fallback_ops, report.compiled_segments, report.text,
                       report.json, report.svg});
}

Value answer(ModelRequest request, const Value& items) {
  switch (request) {
    case ModelRequest::Load: return load(items[0], items[1]);
    case ModelRequest::Describe: return describe(handle(items[0]));
    case ModelRequest::Call: return method(items).call(items[2].items(), keywords_of(items[3]));
    case ModelRequest::Report: return describe(handle(items[0]).model.report());
    case ModelRequest::Save: handle(items[0]).model.save(path(items[1])); return {};
    case ModelRequest::Allocate: return Tensor(Type{ElementType::U8, {items[0].as_int()}});
    case ModelRequest::TypeOf: return to_string(items[0].type());
    case ModelRequest::Reset: handle(items[0]).model.reset_state(); return {};
    case ModelRequest::Fork: return reinterpret_cast<intptr_t>(new Handle{handle(items[0]).model.fork()});
    case ModelRequest::EmitC: return emit_c(method(items), items[2], items[3]);
  }
  fail(Code::Internal, "internal error: an unknown request");
}

}  // namespace
}  // namespace ferrule::bindings

using namespace ferrule::bindings;

int32_t ferrule_model_request(int32_t request, const char* bytes, int64_t size, const char** reply,
                              int64_t* reply_size) noexcept {
  return guarded([&] {
    using namespace ferrule::values;
    WireReader reader({reinterpret_cast<const int64_t*>(bytes), size / sizeof(int64_t)});
    BorrowedMemory borrowed;
    const ferrule::Value items = read_value(reader, borrowed);
    WireWriter writer;
    writer.value(answer(static_cast<ModelRequest>(request), items), borrowed);
    const std::span<const int64_t> words = writer.finish();
    *reply = reinterpret_cast<const char*>(words.data());
    *reply_size = static_cast<int64_t>(words.size_bytes());
  });
}

void ferrule_model_free(int64_t model) noexcept { delete std::bit_cast<Handle*>(model); }

void ferrule_tensor_free(int64_t owner) noexcept { ferrule::values::WireWriter::free_tensor(owner); }
