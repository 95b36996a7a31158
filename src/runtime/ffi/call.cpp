#include "runtime/ffi/call.h"

#include <atomic>
#include <deque>
#include <list>

#include "base/error.h"
#include "runtime/ffi/services.h"

namespace ferrule::runtime::ffi {
namespace {

using Handlers = std::array<Handler, kStageCount>;

std::atomic<Resolver> host_resolver = nullptr;

DataType data_type(ElementType element) {
  using enum ElementType;
  // clang-format off
  constexpr std::pair<ElementType, DataType> kNumbers[] = {
      {Bool, 1}, {I8, 2}, {I16, 3}, {I32, 4}, {I64, 5}, {U8, 6}, {U16, 7}, {U32, 8}, {U64, 9}, {F16, 10},
      {F32, 11}, {F64, 12}, {C64, 15}, {BF16, 16}, {Token, 17}, {C128, 18}, {F8E5M2, 19}, {F8E4M3FN, 20},
      {F8E4M3B11FNUZ, 23}, {F8E5M2FNUZ, 24}, {F8E4M3FNUZ, 25}, {F8E4M3, 28}, {F8E3M4, 29}, {F8E8M0FNU, 33}};
  // clang-format on
  for (const auto& [type, number] : kNumbers) {
    if (type == element) return number;
  }
  fail(Code::Unimplemented, "FFI handlers cannot take ", element, ", which XLA packs and Ferrule does not");
}

/// Attributes as a handler reads them. It points into them, so they must outlive it.
class EncodedAttributes {
 public:
  explicit EncodedAttributes(const Attributes& attributes) {
    for (const NamedAttribute& entry : attributes.entries()) {
      names_.push_back(&texts_.emplace_back(entry.name.data(), entry.name.size()));
      std::visit([&](const auto& value) { add(value); }, entry.value);
    }
    dictionary_ = {{sizeof dictionary_}, std::ssize(names_), kinds_.data(), names_.data(), values_.data()};
  }
  EncodedAttributes(const EncodedAttributes&) = delete;
  EncodedAttributes& operator=(const EncodedAttributes&) = delete;

  const Dictionary& dictionary() const { return dictionary_; }

 private:
  void add(AttributeKind kind, const void* value) {
    kinds_.push_back(kind);
    values_.push_back(value);
  }
  void add_scalar(ElementType type, const void* value) {
    add(AttributeKind::Scalar, &scalars_.emplace_back(data_type(type), value));
  }
  void add_array(ElementType type, size_t size, const void* data) {
    add(AttributeKind::Array, &arrays_.emplace_back(data_type(type), size, data));
  }

  void add(const int64_t& value) { add_scalar(ElementType::I64, &value); }
  void add(const double& value) { add_scalar(ElementType::F64, &value); }
  void add(const Dims& values) { add_array(ElementType::I64, values.size(), values.data()); }
  void add(const std::string& text) {
    add(AttributeKind::String, &texts_.emplace_back(text.data(), text.size()));
  }
  void add(const Attributes& nested) {
    add(AttributeKind::Dictionary, &nested_.emplace_back(nested).dictionary());
  }
  void add(const Tensor& tensor) {
    if (tensor.type().rank() == 0) return add_scalar(tensor.type().element, tensor.data());
    add_array(tensor.type().element, tensor.type().size(), tensor.data());
  }

  std::deque<Text> texts_;
  std::deque<Scalar> scalars_;
  std::deque<Array> arrays_;
  std::list<EncodedAttributes> nested_;
  std::vector<AttributeKind> kinds_;
  std::vector<const Text*> names_;
  std::vector<const void*> values_;
  Dictionary dictionary_{};
};

class Call : public LibraryCall {
 public:
  Call(const CallSpec& spec, const Handlers& handlers)
      : spec_(spec), handlers_(handlers), attributes_(spec_.config) {
    for (const std::vector<Type>* types : {&spec_.operands, &spec_.results}) {
      for (const Type& type : *types) {
        buffers_.push_back(
            {{sizeof(Buffer)}, data_type(type.element), nullptr, type.rank(), type.dims.data()});
      }
    }
    kinds_.assign(buffers_.size(), kBufferKind);
    const std::vector<void*> no_data(buffers_.size());
    run_stages(instance_, {Stage::Instantiate}, no_data.data());
  }

  void run(void* const* buffers) const override {
    Invocation invocation = instance_;
    run_stages(invocation, {Stage::Prepare, Stage::Initialise, Stage::Execute}, buffers);
  }

 private:
  void run_stages(Invocation& invocation, std::initializer_list<Stage> stages, void* const* data) const {
    std::vector<Buffer> buffers = buffers_;
    std::vector<Buffer*> pointers(buffers.size());
    for (size_t i = 0; i < buffers.size(); ++i) {
      buffers[i].data = data[i];
      pointers[i] = &buffers[i];
    }
    CallFrame frame{{sizeof(CallFrame) - sizeof(Future*)}};
    frame.invocation = &invocation;
    frame.operands = {{sizeof(Buffers)}, std::ssize(spec_.operands), kinds_.data(), pointers.data()};
    frame.results = {
        {sizeof(Buffers)}, std::ssize(spec_.results), kinds_.data(), pointers.data() + spec_.operands.size()};
    frame.attributes = attributes_.dictionary();
    try {
      for (Stage stage : stages) {
        frame.stage = stage;
        if (const Handler handler = handlers_[static_cast<int>(stage)]) invoke(handler, frame);
      }
    } catch (const Error& error) {
      fail(error.code(), spec_.description, ": ", error.what());
    }
  }

  const CallSpec spec_;
  Handlers handlers_;
  EncodedAttributes attributes_;
  std::vector<Buffer> buffers_;
  std::vector<int> kinds_;
  Invocation instance_;
};

}  // namespace

void set_resolver(Resolver resolver) { host_resolver = resolver; }

std::unique_ptr<LibraryCall> make_call(const CallSpec& spec) {
  Handlers handlers{};
  if (const Resolver resolver = host_resolver) resolver(spec.target.c_str(), handlers.data());
  if (!handlers[static_cast<int>(Stage::Execute)]) return nullptr;
  return std::make_unique<Call>(spec, handlers);
}

}  // namespace ferrule::runtime::ffi
