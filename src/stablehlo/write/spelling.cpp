#include "stablehlo/write/spelling.h"

#include <bit>

namespace ferrule::stablehlo {
namespace {

using ir::Opcode;
using syntax::Attribute;

const Attribute* to_attribute(const Attributes::Value& value, TreeBuilder& make) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return make.integer(*integer);
  if (const auto* text = std::get_if<std::string>(&value)) return make.text(*text);
  if (const auto* dims = std::get_if<Dims>(&value)) return make.integers(*dims);
  if (const auto* nested = std::get_if<Attributes>(&value)) return to_dictionary(*nested, make);
  if (const auto* real = std::get_if<double>(&value)) {
    return make.scalar(ElementType::F64, std::bit_cast<uint64_t>(*real));
  }
  const auto& tensor = std::get<Tensor>(value);
  const Type& type = tensor.type();
  if (type.rank() > 0 || is_complex(type.element)) return make.tensor(tensor);
  return make.scalar(type.element, tensor.bits(0));
}

class Speller {
 public:
  Speller(const ir::Op& op, const ir::Region& owner, TreeBuilder& make)
      : op_(op), owner_(owner), make_(make) {}

  Entries run() {
    switch (op_.opcode) {
      case Opcode::Constant: add("value", make_.tensor(op_.attributes.tensor("value"))); break;
      case Opcode::Iota: rename("dimension", "iota_dimension"); break;
      case Opcode::Compare:
        rename("direction", "comparison_direction");
        if (op_.attributes.flag("total_order")) add("compare_type", make_.text("TOTALORDER"));
        break;
      case Opcode::Broadcast: rename("dimensions", "broadcast_dimensions"); break;
      case Opcode::DynamicSlice: add("slice_sizes", make_.integers(result_dims())); break;
      case Opcode::Pad:
        rename("low", "edge_padding_low");
        rename("high", "edge_padding_high");
        rename("interior", "interior_padding");
        break;
      case Opcode::Slice: slice(); break;
      case Opcode::ReduceWindow:
      case Opcode::SelectAndScatter:
        keep_all();
        padding();
        break;
      case Opcode::Sort:
        keep_all();
        add("is_stable", make_.flag(true));
        break;
      case Opcode::Convolution: convolution(); break;
      case Opcode::Dot:
        rename("lhs_batch", "lhs_batching_dimensions");
        rename("rhs_batch", "rhs_batching_dimensions");
        rename("lhs_contracting", "lhs_contracting_dimensions");
        rename("rhs_contracting", "rhs_contracting_dimensions");
        full_precision();
        break;
      case Opcode::Fft:
        rename("kind", "fft_type");
        rename("lengths", "fft_length");
        break;
      case Opcode::Rng: rename("distribution", "rng_distribution"); break;
      case Opcode::RngBitGenerator: rename("algorithm", "rng_algorithm"); break;
      case Opcode::TopK: add("k", make_.integer(result_dims().back())); break;
      case Opcode::TriangularSolve:
        rename("transpose_a", "transpose_a");
        for (std::string_view name : {"left_side", "lower", "unit_diagonal"}) flag(name);
        break;
      case Opcode::CustomCall: custom_call(); break;
      case Opcode::Recv:
      case Opcode::Send: host_transfer(); break;
      default: keep_all(); break;
    }
    return std::move(entries_);
  }

 private:
  const Dims& dims(std::string_view name) const { return op_.attributes.dims(name); }
  const Dims& result_dims() const { return owner_.type(op_.result()).dims; }

  void add(std::string_view name, const Attribute* value) { entries_.push_back({name, value}); }
  void flag(std::string_view name) { add(name, make_.flag(op_.attributes.flag(name))); }
  void rename(std::string_view from, std::string_view to) {
    if (const Attributes::Value* value = op_.attributes.find(from)) add(to, to_attribute(*value, make_));
  }
  /// Names that StableHLO does not know are not printed.
  void keep_all() {
    for (const auto& [name, value] : op_.attributes.entries())
      add(make_.name(name), to_attribute(value, make_));
  }

  void padding() {
    Dims pairs;
    for (size_t i = 0; i < dims("low").size(); ++i)
      pairs.insert(pairs.end(), {dims("low")[i], dims("high")[i]});
    add("padding", make_.integers(pairs));
  }

  /// The graph's products are exact in their types, which an accelerator's default is not.
  void full_precision() {
    const Attribute* highest = make_.text("HIGHEST");
    add("precision_config", make_.array({highest, highest}));
  }

  void slice() {
    Dims limits = dims("starts");
    for (size_t i = 0; i < limits.size(); ++i) {
      if (result_dims()[i] > 0) limits[i] += (result_dims()[i] - 1) * dims("strides")[i] + 1;
    }
    rename("starts", "start_indices");
    rename("strides", "strides");
    add("limit_indices", make_.integers(limits));
  }

  void convolution() {
    constexpr std::string_view kLayouts[3][4] = {
        {"input_layout", "input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"},
        {"kernel_layout", "kernel_output_feature_dimension", "kernel_input_feature_dimension",
         "kernel_spatial_dimensions"},
        {"output_layout", "output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"}};
    for (const auto& [layout, first, second, spatial] : kLayouts) {
      const Dims& axes = dims(layout);
      add(first, make_.integer(axes[0]));
      add(second, make_.integer(axes[1]));
      add(spatial, make_.integers({axes.begin() + 2, axes.end()}));
    }
    keep_all();
    padding();
    full_precision();
  }

  void custom_call() {
    constexpr int64_t kTypedFfi = 4;
    rename("target", "call_target_name");
    flag("has_side_effect");
    if (op_.attributes.has("config")) {
      rename("config", "backend_config");
      add("api_version", make_.integer(kTypedFfi));
    } else {
      rename("opaque", "backend_config");
    }
    for (std::string_view name : {"operand_layouts", "result_layouts"}) {
      std::vector<const Attribute*> layouts;
      const size_t count = op_.attributes.has(name) ? op_.attributes.nested(name).entries().size() : 0;
      for (size_t i = 0; i < count; ++i)
        layouts.push_back(make_.integers(op_.attributes.nested(name).dims(cat(i))));
      add(name, make_.array(layouts));
    }
    if (!op_.attributes.has("aliases")) return;
    std::vector<const Attribute*> aliases;
    for (int64_t result = 0; result < std::ssize(op_.results); ++result) {
      if (dims("aliases")[result] < 0) continue;
      const Dims path = op_.results.size() == 1 ? Dims{} : Dims{result};
      aliases.push_back(make_.dictionary({{"operand_index", make_.integer(dims("aliases")[result])},
                                          {"output_tuple_indices", make_.integers(path)}}));
    }
    add("output_operand_aliases", make_.array(aliases));
  }

  void host_transfer() {
    constexpr int64_t kToHost = 2;
    constexpr int64_t kFromHost = 3;
    rename("channel", "channel_id");
    add("channel_type", make_.integer(op_.opcode == Opcode::Send ? kToHost : kFromHost));
    add("is_host_transfer", make_.flag(true));
  }

  const ir::Op& op_;
  const ir::Region& owner_;
  TreeBuilder& make_;
  Entries entries_;
};

}  // namespace

std::string_view name_of(Opcode opcode) {
  switch (opcode) {
    case Opcode::Barrier: return "optimization_barrier";
    case Opcode::Bitcast:
    case Opcode::Repack: return "bitcast_convert";
    case Opcode::Broadcast: return "broadcast_in_dim";
    case Opcode::Clz: return "count_leading_zeros";
    case Opcode::Cos: return "cosine";
    case Opcode::Dot: return "dot_general";
    case Opcode::Erf: return "chlo.erf";
    case Opcode::Exp: return "exponential";
    case Opcode::Expm1: return "exponential_minus_one";
    case Opcode::Log1p: return "log_plus_one";
    case Opcode::RoundAway: return "round_nearest_afz";
    case Opcode::RoundEven: return "round_nearest_even";
    case Opcode::Sin: return "sine";
    case Opcode::TopK: return "chlo.top_k";
    default: return to_string(opcode);
  }
}

Spelling spell(const ir::Op& op, const ir::Region& owner, TreeBuilder& make) {
  return {name_of(op.opcode), Speller(op, owner, make).run()};
}

const Attribute* to_dictionary(const Attributes& attributes, TreeBuilder& make) {
  Entries entries;
  for (const auto& [name, value] : attributes.entries())
    entries.push_back({make.name(name), to_attribute(value, make)});
  return make.dictionary(std::move(entries));
}

}  // namespace ferrule::stablehlo
