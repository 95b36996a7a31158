// Ops in MLIR text. op_parser.cpp has what they share and the generic form; op_forms.cpp the pretty forms.
#pragma once

#include "stablehlo/text/attribute_parser.h"

namespace ferrule::stablehlo::text {

class OpParser {
 public:
  OpParser(std::string_view text, syntax::Program& program)
      : in_(text), program_(program), parse_(in_, program) {}

  /// Reads all of the text.
  syntax::Region top_level();

 private:
  /// An op as far as it has been read.
  struct Draft {
    syntax::Op op;
    Entries attributes;
    SyntaxTypes result_types;
  };

  /// A name for consecutive values.
  struct Binding {
    syntax::Value first = 0;
    int64_t count = 0;
    int depth = 0;
  };

  struct BlockArgument {
    std::string_view name;
    const syntax::Type* type = nullptr;
  };
  using Parameters = std::vector<BlockArgument>;

  syntax::Op operation();
  void generic_form(Draft& draft);
  void spread_structures(Entries& attributes);
  void define(std::string_view name, syntax::Value first, int64_t count);
  syntax::Value operand();
  /// Reads "(%a, %b)".
  void operand_list(Draft& draft);
  /// Reads "(%a: type, %b: type)".
  Parameters parameter_list();
  /// Reads a region, whose parameters come either from its op's syntax or from its own label.
  syntax::Region region(Parameters parameters = {});
  void region_list(Draft& draft);
  void skip_location();
  void optional_attributes(Draft& draft);
  /// Reads any attributes, a colon and the types: in full, or a list whose last is the result's.
  void tail(Draft& draft);

  void pretty_form(Draft& draft, std::string_view dialect);
  /// Reads comma-separated operands and "keyword = value" pairs, which is all that most ops have.
  void clauses(Draft& draft);
  void keyword_clause(Draft& draft);
  void module(Draft& draft);
  void function(Draft& draft);
  void return_op(Draft& draft);
  void call(Draft& draft);
  void constant(Draft& draft);
  void compare(Draft& draft);
  void composite(Draft& draft);
  void convolution(Draft& draft);
  void get_tuple_element(Draft& draft);
  void optimization_barrier(Draft& draft);
  void reduce(Draft& draft);
  void slice(Draft& draft);
  void while_loop(Draft& draft);
  void scan(Draft& draft);
  void top_k(Draft& draft);
  void check(Draft& draft);
  void mesh(Draft& draft);
  void sharding(Draft& draft);
  void sharded_computation(Draft& draft);

  Scanner in_;
  syntax::Program& program_;
  AttributeParser parse_;
  /// For each name, its meanings from the outermost region inwards.
  std::unordered_map<std::string_view, std::vector<Binding>> bindings_;
  /// The names of the open regions, in the order of their definitions.
  std::vector<std::string_view> defined_;
  /// An op's location starts as its place in the text, and is overwritten at the end from its "loc".
  std::vector<std::pair<std::shared_ptr<std::string>, size_t>> unresolved_locations_;
  int depth_ = 0;
};

}  // namespace ferrule::stablehlo::text
