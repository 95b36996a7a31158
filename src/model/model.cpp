#include "ferrule/model.h"

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "base/pages.h"
#include "client/plugin.h"
#include "emit/emit.h"
#include "engine/accelerator.h"
#include "engine/backend.h"
#include "engine/stacks.h"
#include "values/binder.h"
#include "values/signatures.h"

namespace ferrule {

class model::Loaded {
 public:
  Loaded(const formats::InputFile& file, const LoadOptions& options) {
    with_stack(kCompilerStackBytes, [&] {
      formats::ModelFile read = formats::read_model(file, options);
      format_ = read.format;
      backend_ = std::visit(
          [&](auto& contents) { return engine::make_backend(std::move(contents), options); }, read.contents);
    });
    // Reading and partitioning a large program leave tens of MiB free in the heap.
    constexpr uint64_t kLargeFile = 16 << 20;
    if (file.size() > kLargeFile) trim_heap();
    for (Signature& signature : backend().signatures()) binders_->emplace_back(std::move(signature));
    if (binders_->empty()) fail(Code::InvalidArgument, "the model has no method");
    state_.assign(backend().initial_state());
  }

  /// Shares all but the state.
  Loaded(const Loaded& other)
      : format_(other.format_),
        backend_(other.backend_),
        binders_(other.binders_),
        state_(other.state_.contents()) {}
  Loaded& operator=(const Loaded&) = delete;

  Model::Format format() const { return format_; }
  engine::Backend& backend() const { return *backend_; }
  /// One for each method.
  const std::deque<values::Binder>& binders() const { return *binders_; }
  engine::State& state() { return state_; }

  void require_known_state(const char* action) const {
    if (!backend().has_hidden_state()) return;
    fail(Code::Unimplemented, "cannot ", action, " a model whose state may be inside libtorch, as that of ",
         "TorchScript with fallbacks or of buffers that share memory is; load it again instead");
  }

  std::optional<size_t> find(std::string_view name) const {
    for (size_t i = 0; i < binders().size(); ++i) {
      if (binders()[i].signature().name == name) return i;
    }
    return std::nullopt;
  }

  engine::SpecialisedMethod specialise(size_t method, std::span<const Value> arguments,
                                       const Keywords& keywords, bool compiles) const {
    const values::BoundArguments bound = binders()[method].bind(arguments, keywords);
    return backend().specialise(method, bound.leaves, compiles);
  }

 private:
  Model::Format format_{};
  std::shared_ptr<engine::Backend> backend_;
  std::shared_ptr<std::deque<values::Binder>> binders_ = std::make_shared<std::deque<values::Binder>>();
  engine::State state_{std::span<const Tensor>()};
};

namespace {

/// Gives the action its stack, and lets only an Error out.
template <typename Action>
auto guarded(const Action& action) {
  try {
    return engine::on_stack(engine::kCallStackBytes, action);
  } catch (const Error&) {
    throw;
  } catch (...) {
    throw current_error();
  }
}

/// A wrong plugin or device shows when a model is loaded, although only its first call needs a client.
void check_plugin(const LoadOptions& options) {
  if (!options.plugin.empty()) client::Plugin::load(options.plugin);
  if (!options.device.empty()) engine::open_client(options);
}

Value nested(const Signature& signature, std::span<Value> leaves) {
  return values::nest(signature.result, leaves);
}

}  // namespace

Method::Method(std::shared_ptr<model::Loaded> loaded, size_t index)
    : loaded_(std::move(loaded)), index_(index) {}

const Signature& Method::signature() const { return loaded_->binders()[index_].signature(); }

Value Method::call(std::span<const Value> arguments, const Keywords& keywords) const {
  return guarded([&] {
    const values::Binder& binder = loaded_->binders()[index_];
    const values::BoundArguments bound = binder.bind(arguments, keywords);
    binder.require_data(bound);
    std::vector<Value> leaves = loaded_->backend().call(index_, bound.leaves, loaded_->state());
    return nested(binder.signature(), leaves);
  });
}

Spec Method::compile(const std::vector<Value>& arguments, const Keywords& keywords) const {
  return guarded([&] {
    std::vector<Value> leaves = loaded_->specialise(index_, arguments, keywords, /*compiles=*/true).results;
    return leaves.empty() ? signature().result : values::spec_of(nested(signature(), leaves));
  });
}

std::string Method::stablehlo(const std::vector<Value>& arguments, const Keywords& keywords) const {
  return guarded(
      [&] { return loaded_->specialise(index_, arguments, keywords, /*compiles=*/false).stablehlo; });
}

std::vector<Symbol> Method::emit_c(const std::string& folder, const EmitOptions& options) const {
  return guarded([&] {
    return emit::emit_c(loaded_->backend(), index_, signature(), loaded_->state().contents(), folder,
                        options);
  });
}

Model::Model(const std::shared_ptr<model::Loaded>& loaded)
    : Method(loaded, loaded->find("forward").value_or(loaded->find("main").value_or(0))) {}

Model Model::load(const std::string& path, const LoadOptions& options) {
  const formats::InputFile file = guarded([&] {
    check_plugin(options);
    return formats::InputFile(path, options.max_bytes);
  });
  try {
    return Model(std::make_shared<model::Loaded>(file, options));
  } catch (...) {
    const Error error = current_error();
    fail(error.code(), path, ": ", error.what());
  }
}

Model Model::from_bytes(std::span<const std::byte> bytes, const LoadOptions& options) {
  if (std::ssize(bytes) > options.max_bytes)
    fail(Code::ResourceExhausted, "the model is larger than the limit of ", options.max_bytes, " bytes");
  return guarded([&] {
    check_plugin(options);
    const std::string_view view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return Model(std::make_shared<model::Loaded>(formats::Bytes{view}, options));
  });
}

Model::Format Model::format() const { return loaded_->format(); }

bool Model::needs_libtorch() const { return loaded_->backend().needs_libtorch(); }

std::vector<Method> Model::methods() const {
  std::vector<Method> methods;
  for (size_t i = 0; i < loaded_->binders().size(); ++i) methods.push_back({loaded_, i});
  return methods;
}

Method Model::method(std::string_view name) const {
  if (const std::optional<size_t> index = loaded_->find(name)) return {loaded_, *index};
  std::vector<std::string> names;
  for (const values::Binder& binder : loaded_->binders()) names.push_back(binder.signature().name);
  fail(Code::NotFound, "the model has no method \"", name, "\"; it has ", names);
}

Report Model::report() const {
  return guarded([&]() -> Report {
    const partition::Report report = loaded_->backend().report();
    return {report.compiled_ops(),
            report.fallback_ops(),
            std::ranges::count(report.segments, true, &partition::Report::Segment::is_compiled),
            to_string(report),
            to_json(report).dump(),
            to_svg(report)};
  });
}

void Model::reset_state() const {
  guarded([&] {
    loaded_->require_known_state("reset");
    loaded_->state().assign(loaded_->backend().initial_state());
  });
}

Model Model::fork() const {
  return guarded([&] {
    loaded_->require_known_state("fork");
    return Model(std::make_shared<model::Loaded>(*loaded_));
  });
}

void Model::save(const std::string& path) const {
  guarded([&] {
    formats::Package package{.needs_libtorch = needs_libtorch(),
                             .saved = loaded_->backend().save(loaded_->state())};
    for (const values::Binder& binder : loaded_->binders()) package.signatures.push_back(binder.signature());
    formats::write_package(path, package);
  });
}

const char* to_string(Model::Format format) {
  switch (format) {
    case Model::Format::StableHlo: return "StableHLO";
    case Model::Format::JaxExport: return "jax.export";
    case Model::Format::TorchExport: return "torch.export";
    case Model::Format::TorchScript: return "TorchScript";
    case Model::Format::Package: return "Ferrule package";
  }
  return "unknown";
}

}  // namespace ferrule
