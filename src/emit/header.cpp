// A model's header. src/embedded/api.cpp has its functions.
#include <algorithm>

#include "base/type.h"
#include "emit/c_text.h"
#include "ferrule/value.h"
#include "values/size_expression.h"

namespace ferrule::emit {
namespace {

using embedded::Argument;
using embedded::Interface;

constexpr std::string_view kHeader = R"(/* @MARK@, for @PROCESSOR@.
 *
 *   @SIGNATURE@
 *
 * Link with lib@N@.a -lpthread -lm -Wl,--gc-sections,--eh-frame-hdr.
 *
 * Arrays are dense and row-major, and aligned as their elements are. A bool is a byte that is 0 or 1, a complex
 * number is two reals, an element of under 8 bits is in the low bits of a byte, and a float that C lacks is its bits.
 *
 * A function that returns an int gives 0, or else a code, and then fills in `error` unless that is null. None ends
 * the process. Only @N@_create asks the system for memory or threads. An instance serves one call at a time, and
 * different instances may be called at once. */
#ifndef FERRULE_MODEL_@N@_H
#define FERRULE_MODEL_@N@_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define @N@_num_sizes @SIZE_COUNT@
#define @N@_num_arguments @ARGUMENT_COUNT@
#define @N@_num_results @RESULT_COUNT@
#define @N@_highest_rank @RANK@
@SIZES@
/* The arrays, as @N@_shape numbers them. */
@ARRAYS@
enum {
  @N@_invalid_argument = 3,    /* a size, a pointer, or data that the model rejects, such as an index */
  @N@_not_found = 5,           /* the file of weights */
  @N@_out_of_memory = 8,       /* or out of threads */
  @N@_failed_precondition = 9, /* such as a processor that lacks instructions, or a call during another */
  @N@_unimplemented = 12,      /* these arguments need a library for their exact sizes */
  @N@_internal = 13,           /* a fault of Ferrule's */
  @N@_data_loss = 15           /* the weights are damaged, or are another model's */
};

typedef struct @N@_error {
  int code;
  char message[@MESSAGE_BYTES@];
} @N@_error;

/* Zero is the default of each. */
typedef struct @N@_options {
  /* The file of weights, which is read once. By default "@N@.weights", unless the model has none. */
  const char *weights_path;
  /* Or its contents. If they are aligned to 64 bytes they are used in place, so keep them; instances may share them. */
  const void *weights;
  size_t weights_bytes;
  /* How many threads work on a call, with the caller's. By default 1, and a call then takes no lock. */
  int threads;
  /* Where the instance keeps everything, its stacks too. By default it maps memory of its own. */
  void *memory;
  size_t memory_bytes;
} @N@_options;

typedef struct @N@_instance @N@_instance;

/* Enough memory for an instance with its weights, at the largest sizes. Most calls touch far less. */
size_t @N@_memory_bytes(int threads);
/* How much would have been enough for this instance's calls so far, with its weights if it copied them.
   With several threads it varies a little. */
size_t @N@_memory_used(const @N@_instance *instance);

/* `options` may be null. */
int @N@_create(const @N@_options *options, @N@_instance **instance, @N@_error *error);
/* `instance` may be null. */
void @N@_destroy(@N@_instance *instance);
/* Makes the state, of @STATE_BYTES@ bytes, what it was when the instance was created. */
int @N@_reset(@N@_instance *instance, @N@_error *error);

/* The extents and the bytes of an array at these sizes. Either place may be null. */
int @N@_shape(@N@_instance *instance, const int64_t *sizes, int array, int64_t *shape, size_t *bytes,
    @N@_error *error);

/* Runs the model. A result may be given the memory of an argument. */
int @N@_call(
    @N@_instance *instance,
@PARAMETERS@    @N@_error *error);
/* The same with lists of the arrays. `sizes` may be null if there are none. */
int @N@_call_list(@N@_instance *instance, const int64_t *sizes, void *const *arguments, void *const *results,
    @N@_error *error);

#ifdef __cplusplus
}
#endif
#endif
)";

constexpr const char* kVaries = "?";

std::string c_type(ElementType element) {
  const ElementType part = part_type(element);
  if (part == ElementType::F32 || part == ElementType::F64)
    return part == ElementType::F32 ? "float" : "double";
  return cat(is_signed(part) && bit_width(part) >= 8 ? "" : "u", "int", 8 * byte_width(part), "_t");
}

/// An extent is that of the largest general variant, or "?" where exact ones differ.
Argument with_dims(const Interface& interface, size_t result) {
  const auto rank_of = [](const embedded::Variant& variant) {
    int64_t varying = 0;
    for (size_t i = 0; i < variant.least.size(); ++i) varying += variant.least[i] != variant.most[i];
    return std::pair(varying, variant.most);
  };
  Argument described = interface.results[result];
  described.dims = std::ranges::max_element(interface.variants, {}, rank_of)->result_dims[result];
  for (const embedded::Variant& variant : interface.variants) {
    for (size_t axis = 0; std::string& extent : described.dims) {
      const bool is_number = extent.find_first_not_of("0123456789") == std::string::npos;
      if (variant.result_dims[result][axis++] != extent && is_number) extent = kVaries;
    }
  }
  return described;
}

std::string type_text(const Argument& array) {
  std::string dims;
  for (const std::string& extent : array.dims) dims += cat(dims.empty() ? "" : ",", extent);
  return as_plain_text(cat(array.name, ": ", dtype_name(array.element), '[', dims, ']'));
}

class HeaderWriter {
 public:
  explicit HeaderWriter(const Described& library) : library_(library), interface_(library.interface) {}

  std::string run() && {
    const size_t size_count = add_sizes();
    add_arrays();
    int64_t state_bytes = 0;
    for (const embedded::StateBuffer& buffer : interface_.state) state_bytes += buffer.type.bytes();
    return fill_in(kHeader, {{"MARK", mark(library_.name)},
                             {"N", library_.name},
                             {"PROCESSOR", library_.processor},
                             {"SIGNATURE", as_plain_text(library_.signature)},
                             {"SIZE_COUNT", cat(size_count)},
                             {"ARGUMENT_COUNT", cat(interface_.arguments.size())},
                             {"RESULT_COUNT", cat(interface_.results.size())},
                             {"RANK", cat(rank_)},
                             {"SIZES", sizes_},
                             {"ARRAYS", arrays_},
                             {"PARAMETERS", parameters_},
                             {"MESSAGE_BYTES", cat(embedded::kMessageBytes)},
                             {"STATE_BYTES", cat(state_bytes)}});
  }

 private:
  std::string define(std::string_view prefix, const std::string& word, int64_t value) const {
    return cat("#define ", library_.name, '_', prefix, word, ' ', value, '\n');
  }

  size_t add_sizes() {
    std::vector<std::string> names;
    for (const embedded::SizeRange& size : interface_.sizes) names.push_back(size.name);
    const std::vector<std::string> words = as_identifiers(names);
    int64_t count = 0;
    std::string listed;
    for (size_t i = 0; i < words.size(); ++i) {
      const embedded::SizeRange& size = interface_.sizes[i];
      const std::string name = as_plain_text(size.name);
      sizes_ += cat("\n/* ", name,
                    size.varies() ? ": its position in `sizes`, and its bounds. */\n" : " is fixed. */\n");
      if (size.varies()) sizes_ += define("size_", words[i], count++);
      if (size.varies()) listed += cat(listed.empty() ? "" : ", ", name);
      sizes_ += define("min_", words[i], size.least) + define("max_", words[i], size.most);
    }
    for (const std::string& constraint : interface_.constraints)
      sizes_ += cat("/* It must hold that ", as_plain_text(constraint), " */\n");
    if (count > 0) parameters_ = cat("    const int64_t *sizes, /* ", listed, " */\n");
    return count;
  }

  void add_arrays() {
    std::vector<Argument> arrays = interface_.arguments;
    std::vector<std::string> names;
    for (const Argument& argument : arrays) names.push_back("in_" + argument.name);
    for (size_t i = 0; i < interface_.results.size(); ++i) {
      names.push_back("out" +
                      arrays.emplace_back(with_dims(interface_, i)).name.substr(std::size("result") - 1));
    }
    const std::vector<std::string> words = as_identifiers(names);
    for (int64_t i = 0; i < std::ssize(arrays); ++i) {
      const bool is_argument = i < std::ssize(interface_.arguments);
      const bool is_written = is_argument && contains(interface_.writes, i);
      rank_ = std::max(rank_, arrays[i].dims.size());
      arrays_ += cat("/* ", type_text(arrays[i]), " */\n", define("", words[i], i));
      if (const std::optional<int64_t> elements = fixed_elements(arrays[i]))
        arrays_ += define("elements_", words[i], *elements);
      parameters_ +=
          cat("    ", is_argument && !is_written ? "const " : "", c_type(arrays[i].element), " *", words[i],
              ", /* ", type_text(arrays[i]), is_written ? ", which the model changes" : "", " */\n");
    }
  }

  std::optional<int64_t> fixed_elements(const Argument& array) const {
    if (std::ranges::count(array.dims, kVaries) > 0) return std::nullopt;
    Dims sizes;
    for (const embedded::SizeRange& size : interface_.sizes)
      sizes.push_back(size.varies() ? values::kUnsolved : size.least);
    const auto number_of = embedded::position_in(interface_.sizes, &embedded::SizeRange::name);
    Dims dims;
    for (const std::string& formula : array.dims)
      dims.push_back(values::SizeExpression(formula, number_of).evaluate(sizes).value_or(-1));
    return contains(dims, -1) ? std::nullopt : std::optional(product(dims));
  }

  const Described& library_;
  const Interface& interface_;
  std::string sizes_;
  std::string arrays_;
  std::string parameters_;
  size_t rank_ = 0;
};

}  // namespace

std::string write_header(const Described& library) { return HeaderWriter(library).run(); }

}  // namespace ferrule::emit
