#include "compiler/cost.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

namespace ferrule::compiler {
namespace {

using ir::Opcode;

/// In floating point, as a size may overflow 64 bits.
double elements(const Dims& dims) {
  double count = 1;
  for (int64_t dim : dims) count *= static_cast<double>(dim);
  return count;
}

bool is_transcendental(Opcode opcode) {
  using enum Opcode;
  constexpr Opcode kFunctions[] = {Atan2, Cbrt, Cos,      Cosh,  Digamma, Erf, Exp,  Exp2, Expm1, Lgamma, Log,
                                   Log1p, Log2, Logistic, Power, Rsqrt,   Sin, Sinh, Sqrt, Tan,   Tanh};
  return std::ranges::find(kFunctions, opcode) != std::end(kFunctions);
}

Cost operator+(const Cost& a, const Cost& b) {
  return {a.flops + b.flops, a.transcendentals + b.transcendentals, a.bytes_accessed + b.bytes_accessed};
}

class Estimator {
 public:
  explicit Estimator(const ir::Module& module) {
    for (const ir::Function& function : module.functions) functions_[function.name].body = &function.body;
  }

  Cost of(const ir::Region& region) {
    Cost total;
    for (const ir::Op& op : region.ops()) {
      if (ir::class_of(op.opcode) == ir::OpClass::Control) {
        total = total + of_control(op);
      } else if (op.opcode != Opcode::Constant) {
        total = total + arithmetic(region, op);
        total.bytes_accessed += bytes(region, op.operands) + bytes(region, op.results);
      }
    }
    return total;
  }

 private:
  struct Function {
    const ir::Region* body = nullptr;
    std::optional<Cost> cost;
  };

  static double bytes(const ir::Region& region, const ir::Values& values) {
    double total = 0;
    for (ir::Value value : values) {
      total += elements(region.type(value).dims) * byte_width(region.type(value).element);
    }
    return total;
  }

  Cost of_control(const ir::Op& op) {
    if (op.opcode == Opcode::Call) {
      Function& callee = functions_.at(op.attributes[attr::callee]);
      if (!callee.cost) callee.cost = of(*callee.body);
      return *callee.cost;
    }
    Cost total;
    for (const ir::Region& region : op.regions) {
      const Cost cost = of(region);
      if (op.opcode != Opcode::Case) {
        total = total + cost;
      } else if (cost.flops + cost.bytes_accessed > total.flops + total.bytes_accessed) {
        total = cost;
      }
    }
    return total;
  }

  Cost arithmetic(const ir::Region& region, const ir::Op& op) {
    if (op.operands.empty() || op.results.empty()) return {};
    const Dims& input = region.type(op.operands[0]).dims;
    const Dims& last = region.type(op.operands.back()).dims;
    const double inputs = elements(input);
    const double outputs = elements(region.type(op.result()).dims);
    if (inputs == 0 || outputs == 0) return {};
    if (is_transcendental(op.opcode)) return {.transcendentals = outputs};
    if (ir::is_elementwise(op.opcode)) return {.flops = outputs};

    const auto combining = [&](double times) {
      const Cost once = of(op.regions[0]);
      return Cost{once.flops * times, once.transcendentals * times};
    };
    switch (op.opcode) {
      case Opcode::Dot: return {2 * outputs * elements(pick(input, op.attributes[attr::lhs_contracting]))};
      case Opcode::Convolution:
        return {2 * outputs * elements(last) /
                static_cast<double>(last[op.attributes[attr::kernel_layout][0]])};
      case Opcode::Cholesky: return {inputs * static_cast<double>(input.back()) / 3};
      case Opcode::TriangularSolve: return {outputs * static_cast<double>(input.back())};
      case Opcode::Fft:
        return {5 * inputs * std::log2(std::max(1.0, elements(op.attributes[attr::lengths])))};
      case Opcode::Reduce: return combining(inputs - outputs);
      case Opcode::Scan:
      case Opcode::SelectAndScatter: return combining(inputs);
      case Opcode::ReduceWindow:
        return combining(outputs * (elements(op.attributes[attr::window_dimensions]) - 1));
      case Opcode::Scatter: return combining(elements(last));
      case Opcode::Sort: return combining(inputs * std::log2(input[op.attributes[attr::dimension]]));
      default: return {};
    }
  }

  std::unordered_map<std::string_view, Function> functions_;
};

}  // namespace

Cost estimate_cost(const ir::Module& module) { return Estimator(module).of(module.main()); }

}  // namespace ferrule::compiler
