// Tells before the program runs whether a call can be compiled, by converting it as far as it is known.
#include <algorithm>
#include <stdexcept>

#include "aten/convert/evaluator.h"
#include "aten/convert/table.h"

namespace ferrule::aten {
namespace converters {
namespace {

/// How many producers are searched for the origin of a number.
constexpr int kSearchBudget = 64;

bool is_static(const aten::Type& type) {
  return type.element && type.dims && !contains(*type.dims, kUnknownExtent);
}

bool makes_sequence(const Op* op) {
  return op && (op->opcode == aten::Opcode::MakeList || op->opcode == aten::Opcode::MakeTuple);
}

/// Whether a number, or one in a list, is computed from the elements of a tensor.
bool depends_on_data(const Region& region, Value value, int& budget) {
  const Op* op = region.producer(value);
  if (!op || region.type(value).kind == aten::Type::Kind::Tensor || --budget < 0) return false;
  const Row* row = op->opcode == aten::Opcode::Call ? find_row(op->attributes.name) : nullptr;
  if (row && !(row->traits & kFree) && !op->operands.empty()) {
    using enum aten::Type::Kind;
    const aten::Type::Kind kind = region.type(value).kind;
    const Op* source = region.producer(op->operands[0]);
    const bool is_boxed = source && source->attributes.name.starts_with("prim::NumToTensor");
    return !is_boxed && (kind == Bool || kind == Int || kind == Float || kind == Number);
  }
  return (row || makes_sequence(op)) && std::ranges::any_of(op->operands, [&](Value operand) {
           return depends_on_data(region, operand, budget);
         });
}

class Trial {
 public:
  Trial(const Region& region, const Row& row) : region_(region), row_(row) {}

  void run(const Op& call) {
    Items operands = items_of(call.operands);
    // A converter that cannot be given everything sees no tensor.
    if (!is_complete_) operands = items_of(call.operands);
    convert_call(scope_, call.attributes, operands);
  }

 private:
  Items items_of(const Values& values) {
    Items items;
    for (const Value value : values) items.push_back(item_for(value));
    return items;
  }

  Item item_for(Value value) {
    const Op* op = region_.producer(value);
    const aten::Type& type = region_.type(value);
    if (op && op->opcode == aten::Opcode::Constant) return item_of(op->attributes.literal);
    if (makes_sequence(op)) return items_of(op->operands);
    if (type.kind == aten::Type::Kind::None) return {};
    const bool is_tensor = type.kind == aten::Type::Kind::Tensor;
    if (is_tensor && type.element) require_element(row_, *type.element);
    is_complete_ = is_complete_ && is_tensor && is_static(type);
    if (!is_complete_) return Item(is_tensor ? Item::Kind::UnknownTensor : Item::Kind::Unknown);
    const Array x = scope_.parameter({*type.element, *type.dims});
    const Row* source = op ? find_row(op->attributes.name) : nullptr;
    return x.with_strides(type.order ? in_order(x, *type.order).strides() : x.strides(),
                          !source || !(source->traits & kView));
  }

  const Region& region_;
  const Row& row_;
  Ledger ledger_;
  ArrayScope scope_{ledger_};
  bool is_complete_ = true;
};

}  // namespace
}  // namespace converters

std::string why_unsupported(const Region& region, const Op& call) {
  using namespace converters;
  const Row* row = find_row(call.attributes.name);
  if (!row) return "there is no converter for it";
  int budget = kSearchBudget;
  const bool takes_any_number = (row->traits & (kPointwise | kRunTimeNumbers)) != 0;
  const std::vector<std::string>& names = call.attributes.argument_names;
  for (size_t i = 0; i < call.operands.size(); ++i) {
    const Value operand = call.operands[i];
    // Lists of numbers are shapes and axes.
    const bool gives_shape =
        makes_sequence(region.producer(operand)) ||
        (i < names.size() && (names[i] == "dim" || names[i] == "length" || names[i] == "step"));
    if ((!takes_any_number || gives_shape) && depends_on_data(region, operand, budget))
      return "it needs a number that depends on the elements of a tensor";
  }
  try {
    Trial(region, *row).run(call);
  } catch (const NotKnown&) {
    return {};
  } catch (const Error& error) {
    if (error.code() == Code::Internal) throw;
    return error.what();
  } catch (const std::logic_error&) {
    return kBadShapes;
  }
  return {};
}

}  // namespace ferrule::aten
