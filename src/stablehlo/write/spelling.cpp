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
      case Opcode::Constant: add("value", make_.tensor(op_.attributes[attr::value])); break;
      case Opcode::Iota: rename(attr::dimension, "iota_dimension"); break;
      case Opcode::Compare:
        rename(attr::direction, "comparison_direction");
        if (op_.attributes[attr::total_order]) add("compare_type", make_.text("TOTALORDER"));
        break;
      case Opcode::Broadcast: rename(attr::dimensions, "broadcast_dimensions"); break;
      case Opcode::DynamicSlice: add("slice_sizes", make_.integers(result_dims())); break;
      case Opcode::Pad:
        rename(attr::low, "edge_padding_low");
        rename(attr::high, "edge_padding_high");
        rename(attr::interior, "interior_padding");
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
        rename(attr::lhs_batch, "lhs_batching_dimensions");
        rename(attr::rhs_batch, "rhs_batching_dimensions");
        rename(attr::lhs_contracting, "lhs_contracting_dimensions");
        rename(attr::rhs_contracting, "rhs_contracting_dimensions");
        full_precision();
        break;
      case Opcode::Fft:
        rename(attr::kind, "fft_type");
        rename(attr::lengths, "fft_length");
        break;
      case Opcode::Rng: rename(attr::distribution, "rng_distribution"); break;
      case Opcode::RngBitGenerator: rename(attr::algorithm, "rng_algorithm"); break;
      case Opcode::TopK: add("k", make_.integer(result_dims().back())); break;
      case Opcode::TriangularSolve:
        rename(attr::transpose_a, "transpose_a");
        for (const Key<bool> key : {attr::left_side, attr::lower, attr::unit_diagonal}) flag(key);
        break;
      case Opcode::CustomCall: custom_call(); break;
      case Opcode::Recv:
      case Opcode::Send: host_transfer(); break;
      default: keep_all(); break;
    }
    return std::move(entries_);
  }

 private:
  const Dims& dims(Key<Dims> key) const { return op_.attributes[key]; }
  const Dims& result_dims() const { return owner_.type(op_.result()).dims; }

  void add(std::string_view name, const Attribute* value) { entries_.push_back({name, value}); }
  void flag(Key<bool> key) { add(key.name, make_.flag(op_.attributes[key])); }
  void rename(AttributeName from, std::string_view to) {
    if (const Attributes::Value* value = op_.attributes.find(from)) add(to, to_attribute(*value, make_));
  }
  /// Names that StableHLO does not know are not printed.
  void keep_all() {
    for (const auto& [name, value] : op_.attributes.entries())
      add(make_.name(name), to_attribute(value, make_));
  }

  void padding() {
    Dims pairs;
    for (size_t i = 0; i < dims(attr::low).size(); ++i)
      pairs.insert(pairs.end(), {dims(attr::low)[i], dims(attr::high)[i]});
    add("padding", make_.integers(pairs));
  }

  /// The graph's products are exact in their types, which an accelerator's default is not.
  void full_precision() {
    const Attribute* highest = make_.text("HIGHEST");
    add("precision_config", make_.array({highest, highest}));
  }

  void slice() {
    Dims limits = dims(attr::starts);
    for (size_t i = 0; i < limits.size(); ++i) {
      if (result_dims()[i] > 0) limits[i] += (result_dims()[i] - 1) * dims(attr::strides)[i] + 1;
    }
    rename(attr::starts, "start_indices");
    rename(attr::strides, "strides");
    add("limit_indices", make_.integers(limits));
  }

  void convolution() {
    struct Spelled {
      Key<Dims> layout;
      std::string_view first, second, spatial;
    };
    constexpr Spelled kLayouts[] = {
        {attr::input_layout, "input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"},
        {attr::kernel_layout, "kernel_output_feature_dimension", "kernel_input_feature_dimension",
         "kernel_spatial_dimensions"},
        {attr::output_layout, "output_batch_dimension", "output_feature_dimension",
         "output_spatial_dimensions"}};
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
    rename(attr::target, "call_target_name");
    flag(attr::has_side_effect);
    if (op_.attributes.has(attr::config)) {
      rename(attr::config, "backend_config");
      add("api_version", make_.integer(kTypedFfi));
    } else {
      rename(attr::opaque, "backend_config");
    }
    for (const Key<Attributes> key : {attr::operand_layouts, attr::result_layouts}) {
      std::vector<const Attribute*> layouts;
      const size_t count = op_.attributes.has(key) ? op_.attributes[key].entries().size() : 0;
      for (size_t i = 0; i < count; ++i)
        layouts.push_back(make_.integers(op_.attributes[key][Key<Dims>(cat(i))]));
      add(key.name, make_.array(layouts));
    }
    if (!op_.attributes.has(attr::aliases)) return;
    std::vector<const Attribute*> aliases;
    for (int64_t result = 0; result < std::ssize(op_.results); ++result) {
      if (dims(attr::aliases)[result] < 0) continue;
      const Dims path = op_.results.size() == 1 ? Dims{} : Dims{result};
      aliases.push_back(make_.dictionary({{"operand_index", make_.integer(dims(attr::aliases)[result])},
                                          {"output_tuple_indices", make_.integers(path)}}));
    }
    add("output_operand_aliases", make_.array(aliases));
  }

  void host_transfer() {
    constexpr int64_t kToHost = 2;
    constexpr int64_t kFromHost = 3;
    rename(attr::channel, "channel_id");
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
    case Opcode::Cosh: return "chlo.cosh";
    case Opcode::Digamma: return "chlo.digamma";
    case Opcode::Dot: return "dot_general";
    case Opcode::Erf: return "chlo.erf";
    case Opcode::Exp: return "exponential";
    case Opcode::Expm1: return "exponential_minus_one";
    case Opcode::Lgamma: return "chlo.lgamma";
    case Opcode::Log1p: return "log_plus_one";
    case Opcode::RoundAway: return "round_nearest_afz";
    case Opcode::RoundEven: return "round_nearest_even";
    case Opcode::Sin: return "sine";
    case Opcode::Sinh: return "chlo.sinh";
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
