// Turns a graph into a syntax tree, and prints that.
#include "stablehlo/write.h"

#include <map>

#include "stablehlo/write/expansions.h"
#include "stablehlo/write/print.h"
#include "stablehlo/write/spelling.h"

namespace ferrule::stablehlo {
namespace {

using ir::Opcode;
using syntax::Attribute;

class Exporter {
 public:
  /// A graph is trusted, so the printer's budget has no practical limit.
  explicit Exporter(const ir::Module& module)
      : module_(module),
        program_(empty_program(module.name.empty() ? "main" : module.name, size_t{1} << 48)) {}

  syntax::Program run(const SignatureShardings& shardings) {
    Entries annotations = grid_.size() > 1 ? device_annotations(shardings) : Entries{};
    if (module_.is_eager) annotations.push_back({"ferrule.numerics", make_.text("eager")});
    if (!annotations.empty()) program_.module.attributes = make_.dictionary(std::move(annotations));
    make_.add_function("main", true, region(module_.main()), parameter_annotations(), result_annotations());
    for (size_t i = 1; i < module_.functions.size(); ++i) {
      const ir::Function& function = module_.functions[i];
      make_.add_function(function_name(function.name), false, region(function.body));
    }
    return std::move(program_);
  }

 private:
  /// The entry point is always "main", and the functions that the writer adds start with '$'.
  static std::string function_name(const std::string& name) {
    return name == "main" || name.starts_with('$') ? "$$" + name : name;
  }

  Entries device_annotations(const SignatureShardings& shardings) {
    Entries entries{{"mhlo.num_replicas", make_.scalar(ElementType::I32, grid_.replicas)},
                    {"mhlo.num_partitions", make_.scalar(ElementType::I32, grid_.partitions)}};
    std::vector<const Attribute*> parameters;
    for (const std::string& sharding : shardings.parameters) parameters.push_back(make_.text(sharding));
    if (!parameters.empty()) entries.push_back({"mhlo.spmd_parameters_shardings", make_.array(parameters)});
    std::string tuple;
    for (const std::string& sharding : shardings.results) tuple += cat(tuple.empty() ? "" : ", ", sharding);
    if (shardings.results.size() > 1) tuple = cat('{', tuple, '}');
    if (!tuple.empty()) entries.push_back({"mhlo.spmd_output_sharding", make_.text(tuple)});
    return entries;
  }

  const Attribute* annotation_list(const std::vector<Entries>& annotations) {
    std::vector<const Attribute*> list;
    for (const Entries& entries : annotations) list.push_back(make_.dictionary(entries));
    return make_.array(list);
  }

  const Attribute* parameter_annotations() {
    std::vector<Entries> annotations(module_.main().parameters().size());
    for (const auto [parameter, result] : module_.donations) {
      annotations.at(parameter).push_back(
          result < 0 ? syntax::Entry{"jax.buffer_donor", make_.flag(true)}
                     : syntax::Entry{"tf.aliasing_output", make_.scalar(ElementType::I32, result)});
    }
    for (int parameter : module_.stable_parameters) {
      annotations.at(parameter).push_back({"ferrule.stable", make_.flag(true)});
    }
    return annotation_list(annotations);
  }

  const Attribute* result_annotations() {
    std::vector<Entries> annotations;
    for (const std::string& kind : module_.result_memory_kinds) {
      annotations.push_back(kind.empty() ? Entries{} : Entries{{"mhlo.memory_kind", make_.text(kind)}});
    }
    return annotation_list(annotations);
  }

  syntax::Value new_value(const Type& type) { return program_.add_value(make_.type(type)); }

  /// The last parameters become uses of `captures`.
  syntax::Region region(const ir::Region& source, const TreeValues& captures = {}) {
    syntax::Region target;
    for (size_t i = 0; i + captures.size() < source.parameters().size(); ++i) {
      target.parameters.push_back(new_value(source.type(source.parameters()[i])));
    }
    TreeValues arguments = target.parameters;
    arguments.insert(arguments.end(), captures.begin(), captures.end());
    target.ops.reserve(source.ops().size() + 1);
    TreeValues results = append_ops(source, arguments, target);
    target.ops.push_back({"return", std::move(results)});
    return target;
  }

  TreeValues append_ops(const ir::Region& source, const TreeValues& arguments, syntax::Region& target) {
    TreeValues mapping(source.value_count());
    const auto bind = [&](const ir::Values& from, const TreeValues& to) {
      for (size_t i = 0; i < from.size(); ++i) mapping[from[i]] = to[i];
    };
    const auto look_up = [&](ir::Values values) {
      for (ir::Value& value : values) value = mapping[value];
      return values;
    };
    bind(source.parameters(), arguments);
    for (const ir::Op& op : source.ops()) {
      if (const std::optional<ir::Region> expansion = expand(op, source)) {
        bind(op.results, append_ops(*expansion, look_up(op.operands), target));
      } else {
        bind(op.results, append_op(op, source, look_up(op.operands), target));
      }
    }
    return look_up(source.results());
  }

  const TreeValues& append_op(const ir::Op& op, const ir::Region& owner, TreeValues operands,
                              syntax::Region& target) {
    Spelling spelling = spell_with_functions(op, owner);
    syntax::Op out{.name = spelling.name, .operands = std::move(operands), .location = op.location};
    if (!spelling.attributes.empty()) out.attributes = make_.dictionary(std::move(spelling.attributes));
    if (op.opcode == Opcode::Rng)
      out.operands.push_back(shape_constant(owner.type(op.result()).dims, target));
    TreeValues captures;
    if (op.opcode == Opcode::While || op.opcode == Opcode::Case) {
      const size_t kept = op.opcode == Opcode::While ? op.results.size() : 1;
      captures.assign(out.operands.begin() + kept, out.operands.end());
      out.operands.resize(kept);
    }
    if (op.opcode != Opcode::CustomCall) {
      for (const ir::Region& inner : op.regions) out.regions.push_back(region(inner, captures));
    }
    for (ir::Value result : op.results) out.results.push_back(new_value(owner.type(result)));
    return target.ops.emplace_back(std::move(out)).results;
  }

  syntax::Value shape_constant(const Dims& dims, syntax::Region& target) {
    const Attribute* value = make_.integers(dims);
    target.ops.push_back(
        {"constant", {}, {program_.add_value(value->type)}, make_.dictionary({{"value", value}})});
    return target.ops.back().results[0];
  }

  const Attribute* add_helper(const ir::Region& body) {
    const std::string name = cat('$', helper_count_++);
    make_.add_function(name, false, region(body));
    return make_.text(name);
  }

  Spelling spell_with_functions(const ir::Op& op, const ir::Region& owner) {
    if (op.opcode == Opcode::Exp2 || op.opcode == Opcode::Log2 || op.opcode == Opcode::Fma) {
      const Type& type = owner.type(op.result());
      const Attribute*& decomposition = decompositions_[cat(op.opcode, type)];
      if (!decomposition) decomposition = add_helper(decompose(op.opcode, type));
      return {"composite",
              {{"name", make_.text(cat("ferrule.", op.opcode))}, {"decomposition", decomposition}}};
    }
    if (op.opcode == Opcode::Call) {
      const Attribute* callee = make_.text(function_name(op.attributes[attr::callee]));
      if (!op.attributes.has(attr::composite)) return {"call", {{"callee", callee}}};
      Entries entries{{"name", make_.text(op.attributes[attr::composite])}, {"decomposition", callee}};
      if (op.attributes.has(attr::arguments)) {
        entries.push_back({"composite_attributes", to_dictionary(op.attributes[attr::arguments], make_)});
      }
      return {"composite", std::move(entries)};
    }
    if (class_of(op.opcode) == ir::OpClass::Distributed) return spell_collective(op, grid_, make_);
    Spelling spelling = spell(op, owner, make_);
    if (op.opcode == Opcode::CustomCall) {
      std::vector<const Attribute*> names;
      for (const ir::Region& computation : op.regions) names.push_back(add_helper(computation));
      spelling.attributes.push_back({"called_computations", make_.array(names)});
    }
    return spelling;
  }

  const ir::Module& module_;
  const ir::Grid grid_ = ir::grid_of(module_.distribution);
  syntax::Program program_;
  TreeBuilder make_{program_};
  std::map<std::string, const Attribute*> decompositions_;
  int helper_count_ = 0;
};

}  // namespace

std::string write(const ir::Module& module, const SignatureShardings& shardings) {
  return print(Exporter(module).run(shardings));
}

}  // namespace ferrule::stablehlo
