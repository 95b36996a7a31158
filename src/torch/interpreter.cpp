#include "torch/interpreter.h"

#include <ATen/core/Tensor.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/jit/runtime/jit_exception.h>

#include <algorithm>

#include "aten/names.h"
#include "aten/policy/gradients.h"
#include "base/error.h"
#include "torch/gradients.h"

namespace ferrule::bridge {

using aten::Opcode;

namespace {

/// The last use of a value moves it, which frees it as early as can be.
struct Use {
  aten::Value value;
  bool is_last;
};

/// Given the values that are used later, adds these.
std::vector<Use> uses_of(const aten::Values& values, std::vector<bool>& is_live) {
  std::vector<Use> uses(values.size());
  for (size_t i = values.size(); i-- > 0;) {
    uses[i] = {values[i], !is_live[values[i]]};
    is_live[values[i]] = true;
  }
  return uses;
}

bool holds(const IValue& condition) {
  return condition.isTensor() ? condition.toTensor().is_nonzero() : condition.toScalar().toBool();
}

void copy_containers(IValue& value) {
  if (!value.isList() && !value.isTuple() && !value.isGenericDict()) return;
  Stack items = items_of(value);
  std::ranges::for_each(items, copy_containers);
  value = make_container(value.type(), std::move(items));
}

/// Whether operators now do what the converters assume: no autocast, tracer, transform or dispatch mode is
/// on.
bool is_plain_mode() {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  return keys.excluded_.has(c10::DispatchKey::AutocastCPU) &&
         (keys.included_ | c10::default_included_set) == c10::default_included_set &&
         c10::get_default_dtype_as_scalartype() == c10::kFloat;
}

/// Nothing where an operand cannot enter a segment.
std::optional<std::vector<aten::Datum>> to_data(const Stack& operands) {
  std::vector<aten::Datum> data;
  data.reserve(operands.size());
  for (const IValue& operand : operands) {
    std::optional<aten::Datum> datum = to_datum(operand);
    if (!datum) return std::nullopt;
    data.push_back(std::move(*datum));
  }
  return data;
}

std::string message_of(const std::exception& error) {
  const auto* own = dynamic_cast<const c10::Error*>(&error);
  return own ? own->what_without_backtrace() : error.what();
}

[[noreturn]] void raise(const aten::Op& op, const Stack& stack) {
  const std::string& message = stack[0].toStringRef();
  const std::optional<std::string> type = stack[1].toOptional<std::string>();
  const std::string place = op.location ? cat("\n  raised at ", *op.location) : "";
  throw torch::jit::JITException(cat(type.value_or("Exception"), ": ", message, place), type, message);
}

}  // namespace

struct Interpreter::Step {
  const aten::Op* op = nullptr;
  std::vector<Use> operands;
  /// -1 for one that is never used.
  aten::Values results;
  /// Of an op without regions.
  Operation operation;
  std::vector<Block> blocks;
  /// Of a segment.
  std::vector<Dims> gradient_sources;
};

struct Interpreter::Block {
  int value_count = 0;
  /// -1 for one that is never used.
  aten::Values parameters;
  std::vector<Step> steps;
  std::vector<Use> results;
};

/// Of one call.
struct Interpreter::Progress {
  bool may_compile = false;
  /// The op that an error is laid to.
  const aten::Op* op = nullptr;
};

Interpreter::Interpreter(std::shared_ptr<engine::Segments> segments, std::vector<at::Tensor> weights,
                         const std::vector<Operation>& bound)
    : segments_(std::move(segments)), weights_(std::move(weights)) {
  const aten::Program& program = segments_->program();
  ensure(weights_.size() == program.weights.size(), "an interpreter is given every weight");
  for (const aten::Method& method : program.methods) methods_.push_back(prepare(method.body, bound));
}

Interpreter::~Interpreter() = default;

Interpreter::Block Interpreter::prepare(const aten::Region& region, const std::vector<Operation>& bound) {
  std::vector<bool> is_live(region.value_count());
  const auto those_used = [&](aten::Values values) {
    std::ranges::replace_if(values, [&](aten::Value value) { return !is_live[value]; }, -1);
    return values;
  };
  Block block{.value_count = region.value_count(), .results = uses_of(region.results(), is_live)};
  block.steps.resize(region.ops().size());
  for (size_t i = block.steps.size(); i-- > 0;) {
    Step& step = block.steps[i];
    step.op = &region.ops()[i];
    step.results = those_used(step.op->results);
    step.operands = uses_of(step.op->operands, is_live);
    prepare(step, region, bound);
  }
  block.parameters = those_used(region.parameters());
  return block;
}

void Interpreter::prepare(Step& step, const aten::Region& region, const std::vector<Operation>& bound) {
  const aten::Op& op = *step.op;
  const std::string& name = op.attributes.name;
  const int64_t index = op.attributes.index;
  const bool is_bound = index >= 0 && index < std::ssize(bound);
  for (const aten::Region& nested : op.regions) step.blocks.push_back(prepare(nested, bound));
  switch (op.opcode) {
    case Opcode::Constant: {
      const aten::Type& type = region.type(op.result());
      if (std::holds_alternative<aten::Literal::List>(op.attributes.literal.value))
        step.operation = [&](Stack& stack) { stack.push_back(from_literal(op.attributes.literal, type)); };
      else
        step.operation = [value = from_literal(op.attributes.literal, type)](Stack& stack) {
          stack.push_back(value);
        };
      return;
    }
    case Opcode::Undef:
      step.operation = [](Stack& stack) { stack.push_back(IValue::uninitialized()); };
      return;
    case Opcode::Weight:
      step.operation = [&weight = weights_.at(index)](Stack& stack) { stack.emplace_back(weight); };
      return;
    case Opcode::MakeList:
    case Opcode::MakeTuple:
    case Opcode::MakeDict:
      step.operation = is_bound ? bound[index] : container_maker(torch_type(region.type(op.result())));
      return;
    case Opcode::Unpack:
      step.operation = [count = op.results.size()](Stack& stack) {
        stack = items_of(stack[0]);
        TORCH_CHECK(stack.size() == count, "Expected ", count, " elements in a list but found ",
                    stack.size());
      };
      return;
    case Opcode::Raise: step.operation = [&op](Stack& stack) { raise(op, stack); }; return;
    case Opcode::Call:
      differentiates_ |= name == "aten::grad" || name.starts_with("aten::backward");
      has_state_ |= name == kAttribute || name == kSetAttribute;
      step.operation = is_bound ? bound[index] : resolve(region, op, attributes_);
      return;
    case Opcode::Segment: step.gradient_sources = aten::gradient_sources(op.regions[0]); return;
    case Opcode::If:
    case Opcode::Loop:
    case Opcode::While: return;
  }
}

void Interpreter::run(size_t method, Stack& stack) {
  Progress progress{.may_compile = is_plain_mode()};
  // The model may change the mode, and then raise.
  const c10::AutoGradMode restored(c10::GradMode::is_enabled());
  std::unique_lock turn(state_mutex_, std::defer_lock);
  if (has_state_) turn.lock();
  try {
    run(methods_.at(method), stack, progress);
    // The module's own lists may be among the results, and the next call may change them.
    if (has_state_) std::ranges::for_each(stack, copy_containers);
  } catch (const torch::jit::JITException&) {
    throw;
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw std::runtime_error(cat(message_of(error), progress.op ? "\n  in " + describe(*progress.op) : ""));
  }
}

void Interpreter::run(const Block& block, Stack& stack, Progress& progress) {
  c10::SmallVector<IValue, 16> values(block.value_count);
  const auto load = [&](const std::vector<Use>& uses) {
    for (const auto [value, is_last] : uses) {
      if (is_last)
        stack.push_back(std::move(values[value]));
      else
        stack.push_back(values[value]);
    }
  };
  // An exported call of an operator that returns nothing may have None as a result.
  const auto store = [&](const aten::Values& targets) {
    for (size_t i = 0; i < std::min(targets.size(), stack.size()); ++i) {
      if (targets[i] >= 0) values[targets[i]] = std::move(stack[i]);
    }
    stack.clear();
  };
  store(block.parameters);
  for (const Step& step : block.steps) {
    load(step.operands);
    progress.op = step.op;
    run(step, stack, progress);
    store(step.results);
  }
  load(block.results);
}

void Interpreter::run(const Step& step, Stack& stack, Progress& progress) {
  switch (step.op->opcode) {
    case Opcode::If: {
      const Block& branch = step.blocks[holds(stack[0]) ? 0 : 1];
      stack.erase(stack.begin());
      return run(branch, stack, progress);
    }
    case Opcode::Loop: return run_loop(step, stack, progress);
    case Opcode::While: return run_while(step, stack, progress);
    case Opcode::Segment: return run_segment(step, stack, progress);
    default: return step.operation(stack);
  }
}

void Interpreter::run_loop(const Step& step, Stack& stack, Progress& progress) {
  const int64_t most_trips = stack[0].toInt();
  stack.erase(stack.begin());
  // From here the stack is (condition, carried...) between trips.
  const size_t kept = 1 + step.results.size();
  const Stack invariants(stack.begin() + kept, stack.end());
  stack.resize(kept);
  for (int64_t trip = 0; trip < most_trips && holds(stack[0]); ++trip) {
    stack[0] = trip;
    stack.insert(stack.end(), invariants.begin(), invariants.end());
    run(step.blocks[0], stack, progress);
  }
  stack.erase(stack.begin());
}

void Interpreter::run_while(const Step& step, Stack& stack, Progress& progress) {
  const Stack invariants(stack.begin() + step.results.size(), stack.end());
  for (Stack test;; stack.insert(stack.end(), invariants.begin(), invariants.end())) {
    test = stack;
    run(step.blocks[0], test, progress);
    if (!holds(test[0])) return;
    run(step.blocks[1], stack, progress);
  }
}

void Interpreter::run_segment(const Step& step, Stack& stack, Progress& progress) {
  const aten::Attributes& segment = step.op->attributes;
  std::optional<std::vector<aten::Datum>> data = progress.may_compile ? to_data(stack) : std::nullopt;
  std::string refusal;
  try {
    if (data) data = segments_->run(segment.index, *data);
  } catch (const engine::Refusal& error) {
    refusal = error.what();
    data.reset();
  }
  if (!data) {
    run(step.blocks[0], stack, progress);
    return segments_->note_host_run(segment.index, refusal);
  }
  const bool records = c10::GradMode::is_enabled() && std::ranges::any_of(stack, requires_grad);
  Stack operands = records ? std::move(stack) : Stack();
  stack.clear();
  for (aten::Datum& result : *data) stack.push_back(from_datum(std::move(result)));
  if (!records) return;
  const auto region = [self = shared_from_this(), &step](Stack& values) {
    Progress again;
    self->run(step.blocks[0], values, again);
  };
  attach_gradients(std::move(operands), std::get<int64_t>(segment.literal.value), step.gradient_sources,
                   region, stack);
}

std::vector<Value> Interpreter::call(size_t method, std::span<const Value* const> arguments) try {
  const aten::Region& body = segments_->program().methods.at(method).body;
  ensure(arguments.size() == body.parameters().size(), "a method is given every argument");
  Stack stack;
  for (size_t i = 0; i < arguments.size(); ++i)
    stack.push_back(from_value(*arguments[i], body.type(body.parameters()[i])));
  const c10::AutoGradMode mode(differentiates_);
  run(method, stack);

  // A Value never changes, so it shares no memory with the module.
  const auto must_copy = [&](const at::Tensor& tensor) {
    return has_state_ || std::ranges::any_of(weights_, [&](const at::Tensor& weight) {
             return weight.has_storage() && tensor.has_storage() &&
                    weight.storage().is_alias_of(tensor.storage());
           });
  };
  std::vector<Value> results;
  for (const IValue& result : stack) results.push_back(to_value(result, must_copy));
  return results;
} catch (...) {
  rethrow_as_error();
}

void rethrow_as_error() {
  try {
    throw;
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw current_error();
  } catch (const std::exception& error) {
    fail(Code::InvalidArgument, message_of(error));
  }
}

}  // namespace ferrule::bridge
