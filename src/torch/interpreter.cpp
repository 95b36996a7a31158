#include "torch/interpreter.h"

#include <ATen/core/Tensor.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/jit/runtime/jit_exception.h>

#include <algorithm>

#include "aten/names.h"
#include "aten/query.h"
#include "base/error.h"
#include "base/hash.h"
#include "model/weight_sample.h"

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

bool requires_grad(const IValue& value) {
  return value.isTensor() ? value.toTensor().requires_grad()
                          : std::ranges::any_of(items_of(value), requires_grad);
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

/// Differs, in all likelihood, once the tensor at one address has been written or laid out anew.
uint64_t fingerprint_of(const at::Tensor& tensor) {
  uint64_t hash = hash_combine(static_cast<uint64_t>(tensor.scalar_type()),
                               tensor.is_inference() ? 0 : tensor._version());
  int64_t last = 0;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    hash = hash_combine(hash_combine(hash, tensor.size(axis)), tensor.stride(axis));
    last += (tensor.size(axis) - 1) * tensor.stride(axis);
  }
  const size_t bytes = tensor.numel() == 0 ? 0 : (last + 1) * tensor.itemsize();
  return hash_combine(hash, model::sample_weight(tensor.const_data_ptr(), bytes));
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
  enum class Kind : uint8_t { Ordinary, GetGradMode, SetGradMode };

  const aten::Op* op = nullptr;
  Kind kind = Kind::Ordinary;
  std::vector<Use> operands;
  /// -1 for one that is never used.
  aten::Values results;
  /// Of an op without regions.
  Operation operation;
  std::vector<Block> blocks;
  /// Those that a segment reads.
  Dims weights;
};

struct Interpreter::Block {
  int value_count = 0;
  /// -1 for one that is never used.
  aten::Values parameters;
  std::vector<Step> steps;
  std::vector<Use> results;
};

struct Interpreter::Weight {
  at::Tensor tensor;
  /// What the segments were last given. They keep that memory alive, so no other can have its address.
  std::atomic<const void*> address = nullptr;
  std::atomic<uint64_t> fingerprint = 0;
};

struct Interpreter::Call {
  /// As the model sees it.
  bool is_grad_enabled = false;
  bool records_gradients = false;
  bool may_compile = false;
  /// The op that an error is laid to.
  const aten::Op* op = nullptr;
};

Interpreter::Interpreter(aten::Program program, std::vector<at::Tensor> weights,
                         std::shared_ptr<model::Segments> segments, const std::vector<Operation>& bound)
    : program_(std::move(program)), segments_(std::move(segments)), weights_(weights.size()) {
  ensure(weights.size() == program_.weights.size(), "an interpreter is given every weight");
  for (size_t i = 0; i < weights.size(); ++i) {
    weights_[i].tensor = std::move(weights[i]);
    share(i);
  }
  for (const aten::Method& method : program_.methods) methods_.push_back(prepare(method.body, bound));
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
      step.operation = [&weight = weights_.at(index)](Stack& stack) { stack.emplace_back(weight.tensor); };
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
      if (name == "aten::is_grad_enabled") step.kind = Step::Kind::GetGradMode;
      if (name == "aten::set_grad_enabled") step.kind = Step::Kind::SetGradMode;
      differentiates_ |= name == "aten::grad" || name.starts_with("aten::backward");
      has_state_ |= name == kAttribute || name == kSetAttribute;
      step.operation = is_bound ? bound[index] : resolve(region, op, attributes_);
      return;
    case Opcode::Segment: step.weights = aten::weights_of(op.regions[0]); return;
    case Opcode::If:
    case Opcode::Loop:
    case Opcode::While: return;
  }
}

void Interpreter::run(size_t method, Stack& stack) {
  Call call{.is_grad_enabled = c10::GradMode::is_enabled(), .may_compile = is_plain_mode()};
  const bool is_training = call.is_grad_enabled && std::ranges::any_of(stack, requires_grad);
  if (is_training && !differentiates_ && !has_warned_.exchange(true)) {
    TORCH_WARN(
        "Ferrule compiles TorchScript for inference, but an argument requires gradients, so what depends on "
        "it runs in PyTorch. Call under torch.no_grad(), or train with torch.compile(backend=\"ferrule\").");
  }
  call.records_gradients = is_training || differentiates_;
  const c10::AutoGradMode mode(call.is_grad_enabled && call.records_gradients);
  std::unique_lock turn(state_mutex_, std::defer_lock);
  if (has_state_) turn.lock();
  try {
    run(methods_.at(method), stack, call);
    // The module's own lists may be among the results, and the next call may change them.
    if (has_state_) std::ranges::for_each(stack, copy_containers);
  } catch (const torch::jit::JITException&) {
    throw;
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw std::runtime_error(cat(message_of(error), call.op ? "\n  in " + describe(*call.op) : ""));
  }
}

void Interpreter::run(const Block& block, Stack& stack, Call& call) {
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
    call.op = step.op;
    run(step, stack, call);
    store(step.results);
  }
  load(block.results);
}

void Interpreter::run(const Step& step, Stack& stack, Call& call) {
  switch (step.op->opcode) {
    case Opcode::If: {
      const Block& branch = step.blocks[holds(stack[0]) ? 0 : 1];
      stack.erase(stack.begin());
      return run(branch, stack, call);
    }
    case Opcode::Loop: return run_loop(step, stack, call);
    case Opcode::While: return run_while(step, stack, call);
    case Opcode::Segment:
      if (!call.may_compile || !run_compiled(step, stack)) run(step.blocks[0], stack, call);
      return;
    default: break;
  }
  switch (step.kind) {
    case Step::Kind::Ordinary: return step.operation(stack);
    case Step::Kind::GetGradMode: stack = {call.is_grad_enabled}; return;
    case Step::Kind::SetGradMode:
      call.is_grad_enabled = stack.at(0).toBool();
      return c10::GradMode::set_enabled(call.is_grad_enabled && call.records_gradients);
  }
}

void Interpreter::run_loop(const Step& step, Stack& stack, Call& call) {
  const int64_t most_trips = stack[0].toInt();
  stack.erase(stack.begin());
  // From here the stack is (condition, carried...) between trips.
  const size_t kept = 1 + step.results.size();
  const Stack invariants(stack.begin() + kept, stack.end());
  stack.resize(kept);
  for (int64_t trip = 0; trip < most_trips && holds(stack[0]); ++trip) {
    stack[0] = trip;
    stack.insert(stack.end(), invariants.begin(), invariants.end());
    run(step.blocks[0], stack, call);
  }
  stack.erase(stack.begin());
}

void Interpreter::run_while(const Step& step, Stack& stack, Call& call) {
  const Stack invariants(stack.begin() + step.results.size(), stack.end());
  for (Stack test;; stack.insert(stack.end(), invariants.begin(), invariants.end())) {
    test = stack;
    run(step.blocks[0], test, call);
    if (!holds(test[0])) return;
    run(step.blocks[1], stack, call);
  }
}

bool Interpreter::run_compiled(const Step& step, Stack& stack) {
  const bool is_recording = c10::GradMode::is_enabled();
  for (int64_t index : step.weights) {
    if ((is_recording && weights_[index].tensor.requires_grad()) || !share(index)) return false;
  }
  std::vector<aten::Datum> arguments;
  arguments.reserve(stack.size());
  for (const IValue& operand : stack) {
    std::optional<aten::Datum> datum = to_datum(operand);
    if (!datum) return false;
    arguments.push_back(std::move(*datum));
  }
  std::optional<std::vector<aten::Datum>> results = segments_->run(step.op->attributes.index, arguments);
  if (!results) return false;
  stack.clear();
  for (aten::Datum& result : *results) stack.push_back(from_datum(std::move(result)));
  return true;
}

bool Interpreter::share(int64_t index) {
  Weight& weight = weights_[index];
  if (!can_cross(weight.tensor)) return false;
  const void* address = weight.tensor.const_data_ptr();
  // A tensor keeps its shape when its storage is freed.
  if (!address && weight.tensor.numel() != 0) return false;
  const uint64_t fingerprint = fingerprint_of(weight.tensor);
  const auto is_current = [&] { return weight.address == address && weight.fingerprint == fingerprint; };
  if (is_current()) return true;
  const std::scoped_lock lock(weights_mutex_);
  if (is_current()) return true;
  segments_->set_weight(index, to_strided(weight.tensor));
  weight.address = address;
  weight.fingerprint = fingerprint;
  return true;
}

std::vector<Value> Interpreter::call(size_t method, std::span<const Value* const> arguments) try {
  const aten::Region& body = program_.methods.at(method).body;
  ensure(arguments.size() == body.parameters().size(), "a method is given every argument");
  Stack stack;
  for (size_t i = 0; i < arguments.size(); ++i)
    stack.push_back(from_value(*arguments[i], body.type(body.parameters()[i])));
  const c10::AutoGradMode mode(differentiates_);
  run(method, stack);

  // A Value never changes, so it shares no memory with the module.
  const auto must_copy = [&](const at::Tensor& tensor) {
    return has_state_ || std::ranges::any_of(weights_, [&](const Weight& weight) {
             return weight.tensor.has_storage() && tensor.has_storage() &&
                    weight.tensor.storage().is_alias_of(tensor.storage());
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
