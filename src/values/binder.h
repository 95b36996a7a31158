// Checks the arguments of a call against a signature. Every back end relies on it, and none checks again.
#pragma once

#include <forward_list>
#include <span>
#include <string>
#include <vector>

#include "ferrule/model.h"
#include "values/size_expression.h"

namespace ferrule::values {

/// Arguments that fit, as leaves (see signatures.h). The leaves point into the caller's values.
struct BoundArguments {
  std::vector<const Value*> leaves;
  /// -1 for a symbol that no argument determines.
  Dims sizes;
  /// Holds the leaves that had to be converted.
  std::forward_list<Value> converted;
};

/// Does once whatever a signature alone decides, so that a call costs a comparison for each extent.
class Binder {
 public:
  /// Throws InvalidArgument where the signature is malformed.
  explicit Binder(Signature signature);
  Binder(const Binder&) = delete;
  Binder& operator=(const Binder&) = delete;

  const Signature& signature() const { return signature_; }

  /// Throws InvalidArgument, naming the path of the first argument that is wrong.
  BoundArguments bind(std::span<const Value> arguments, const Keywords& keywords) const;
  /// Throws FailedPrecondition, naming the path of the first placeholder.
  void require_data(const BoundArguments& bound) const;

 private:
  struct ArgumentPlace {
    const Spec* spec;
    std::string path;
    std::vector<ArgumentPlace> items;
  };
  struct ArgumentLeaf {
    const Spec* spec;
    std::string path;
  };
  /// An extent of a leaf, or with axis -1 its value, which an expression describes.
  struct ArgumentSize {
    size_t leaf;
    int64_t axis;
    SizeExpression expression;
  };

  ArgumentPlace add_place(const Spec& spec, std::string path);
  SizeExpression parse(std::string_view text) const;

  const Value& argument_for(size_t position, std::span<const Value> arguments,
                            const Keywords& keywords) const;
  void check_names(std::span<const Value> arguments, const Keywords& keywords) const;
  void check(const ArgumentPlace& place, const Value& value, BoundArguments& bound) const;
  void check_items(const ArgumentPlace& place, const Value& value, BoundArguments& bound) const;
  void solve(BoundArguments& bound) const;
  bool try_to_solve(const ArgumentSize& size, BoundArguments& bound) const;
  [[noreturn]] void refuse(const ArgumentSize& size, const BoundArguments& bound,
                           const std::string& condition) const;
  std::string sizes_text(const SizeExpression& expression, const BoundArguments& bound,
                         const ArgumentSize* except) const;

  Signature signature_;
  std::vector<ArgumentPlace> parameters_;
  std::vector<ArgumentLeaf> leaves_;
  /// Bare symbols come first.
  std::vector<ArgumentSize> sizes_;
  std::vector<SizeExpression> constraints_;
};

}  // namespace ferrule::values
