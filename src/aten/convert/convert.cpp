#include "aten/convert.h"

#include <algorithm>
#include <stdexcept>

#include "aten/convert/evaluator.h"
#include "aten/convert/layout.h"
#include "aten/query.h"
#include "base/stack.h"
#include "ir/verify.h"

namespace ferrule::aten {
namespace {

using converters::Array;
using converters::Item;
using converters::Items;

void collect_leaves(std::span<const Datum> data, std::vector<const Datum*>& leaves) {
  for (const Datum& datum : data) {
    if (const auto* list = std::get_if<Datum::List>(&datum.value)) {
      collect_leaves(*list, leaves);
    } else if (!std::holds_alternative<std::monostate>(datum.value) &&
               !std::holds_alternative<std::string>(datum.value)) {
      leaves.push_back(&datum);
    }
  }
}

class SegmentConverter {
 public:
  explicit SegmentConverter(converters::Ledger& ledger) : ledger_(ledger), scope_(ledger) {}

  Conversion run(const Region& segment, std::span<const Datum> arguments, std::span<const Strided> weights) {
    const Items items = take(arguments);
    converters::Frame frame{scope_};
    for (const int64_t index : weights_of(segment)) {
      if (index < 0 || index >= std::ssize(weights)) converters::decline("there is no weight ", index);
      conversion_.module.stable_parameters.push_back(static_cast<int>(conversion_.parameters.size()));
      conversion_.parameters.push_back({true, index});
      frame.weights[index] = take(weights[index]);
    }
    const std::optional<Items> results = converters::Evaluator().evaluate(frame, segment, items);
    if (!results) converters::decline("it raises: ", ledger_.checks.back().reason);
    ledger_.current = {"segment"};
    for (const Item& result : *results) conversion_.results.push_back(give(result));
    if (scope_.status()) {
      outputs_.push_back(scope_.status());
      conversion_.checks = ledger_.checks;
    }
    conversion_.numbers_read.assign(ledger_.numbers_read.begin(), ledger_.numbers_read.end());
    conversion_.size_steps = std::move(ledger_.size_steps).steps_read();
    conversion_.module.name = "segment";
    conversion_.module.is_eager = true;
    conversion_.module.functions.push_back({"main", scope_.finish(outputs_)});
    for (auto& [name, function] : ledger_.functions)
      conversion_.module.functions.push_back(std::move(function));
    return std::move(conversion_);
  }

 private:
  Array take(const Strided& tensor) {
    const Array memory = scope_.parameter(tensor.memory.type());
    const Array x = converters::in_order(permute(memory, converters::inverse(tensor.order)), tensor.order);
    return x.with_strides(tensor.outline.empty() ? x.strides() : tensor.outline, tensor.is_whole);
  }

  Items take(std::span<const Datum> data) {
    Items items;
    for (const Datum& datum : data) items.push_back(take(datum));
    return items;
  }

  Item take(const Datum& datum) {
    if (std::holds_alternative<std::monostate>(datum.value)) return {};
    if (const auto* text = std::get_if<std::string>(&datum.value)) return *text;
    if (const auto* list = std::get_if<Datum::List>(&datum.value)) return take(std::span(*list));
    const int64_t leaf = std::ssize(conversion_.parameters);
    conversion_.parameters.push_back({false, leaf});
    if (const auto* tensor = std::get_if<Strided>(&datum.value)) return take(*tensor);
    Item number;
    if (const auto* flag = std::get_if<bool>(&datum.value)) number = *flag;
    if (const auto* integer = std::get_if<int64_t>(&datum.value)) number = *integer;
    if (const auto* real = std::get_if<double>(&datum.value)) number = *real;
    return number.as_argument(scope_.parameter({number.element(), {}}), leaf);
  }

  Conversion::Result give(const Item& item) {
    Conversion::Result result;
    if (item.is_tensor()) {
      result.kind = Conversion::Result::Kind::Tensor;
      result.order = converters::order_of(item.tensor());
      if (!converters::is_dense(item.tensor())) result.strides = item.tensor().strides();
      outputs_.push_back(permute(item.tensor(), result.order));
    } else if (item.is_number() && !item.is_constant()) {
      result.kind = Conversion::Result::Kind::Scalar;
      outputs_.push_back(item.array(scope_));
    } else {
      result.known = known(item);
    }
    return result;
  }

  static Datum known(const Item& item) {
    if (item.is_none()) return {};
    if (item.is_text()) return {item.text()};
    if (item.element() == ElementType::Bool) return {item.flag()};
    return item.element() == ElementType::I64 ? Datum{item.integer()} : Datum{item.real()};
  }

  converters::Ledger& ledger_;
  converters::ArrayScope scope_;
  Conversion conversion_;
  converters::Arrays outputs_;
};

/// Builds ops with the functions of operators in the place of their calls.
class Flattener : public ir::Builder {
 public:
  Flattener(ir::Region& region, const ir::Module& source, ir::Module& flat)
      : Builder(region), source_(source), flat_(flat) {}

  static ir::Region copy(const ir::Region& body, const ir::Module& source, ir::Module& flat,
                         const Location& location) {
    check_stack();
    ir::Region region;
    Values parameters;
    for (const Value parameter : body.parameters())
      parameters.push_back(region.add_parameter(body.type(parameter)));
    Flattener builder(region, source, flat);
    builder.set_location(location);
    region.set_results(builder.inline_region(body, parameters));
    return region;
  }

  Values append(ir::Op op, std::vector<ferrule::Type> types) override {
    if (op.location) set_location(op.location);
    if (op.opcode == ir::Opcode::Call) {
      const ir::Function& callee = source_.function(op.attributes[attr::callee]);
      if (!op.attributes.has(attr::composite)) return inline_region(callee.body, op.operands);
      if (std::ranges::count(flat_.functions, callee.name, &ir::Function::name) == 0)
        flat_.functions.push_back(callee);
    }
    for (ir::Region& inner : op.regions) inner = copy(inner, source_, flat_, location());
    return Builder::append(std::move(op), std::move(types));
  }

 private:
  const ir::Module& source_;
  ir::Module& flat_;
};

}  // namespace

Dims outline_of(const Strided& tensor, std::span<const int64_t> strides) {
  Dims outline(strides.size());
  int64_t run = 1;
  int64_t real_run = 1;
  for (size_t i = strides.size(); i-- > 0;) {
    const int64_t axis = tensor.order[i];
    const int64_t size = tensor.memory.type().dims[i];
    if (size > 1 && strides[axis] == 0) continue;
    if (size > 1 && strides[axis] != real_run) run *= 2;
    outline[axis] = run;
    if (size <= 1) continue;
    run *= size;
    real_run = strides[axis] * size;
  }
  return outline;
}

ir::Module flattened(const ir::Module& module) {
  ir::Module flat{.name = module.name,
                  .functions = {{"main"}},
                  .stable_parameters = module.stable_parameters,
                  .is_eager = module.is_eager};
  ir::Region main = Flattener::copy(module.main(), module, flat, nullptr);
  flat.functions[0].body = std::move(main);
  try {
    ir::verify(flat);
  } catch (const Error& error) {
    if (error.code() != Code::InvalidArgument) throw;
    fail(Code::Internal, "internal error: a converter made a wrong graph: ", error.what());
  }
  return flat;
}

std::vector<const Datum*> leaves_of(std::span<const Datum> arguments) {
  std::vector<const Datum*> leaves;
  collect_leaves(arguments, leaves);
  return leaves;
}

std::variant<Conversion, Declined> convert(const Region& segment, std::span<const Datum> arguments,
                                           std::span<const Strided> weights, bool keeps_arithmetic) {
  converters::Ledger ledger{.current = {"segment"}, .keeps_arithmetic = keeps_arithmetic};
  try {
    return SegmentConverter(ledger).run(segment, arguments, weights);
  } catch (const Error& error) {
    if (error.code() == Code::Internal) throw;
    ledger.current.reason = error.what();
  } catch (const std::logic_error&) {
    ledger.current.reason = converters::kBadShapes;
  }
  return ledger.current;
}

}  // namespace ferrule::aten
