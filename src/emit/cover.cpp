#include "emit/cover.h"

#include <algorithm>
#include <set>

namespace ferrule::emit {
namespace {

constexpr size_t kMostVariants = 32;
constexpr int kMostBoxes = 8 * kMostVariants;
/// An axis with no more values may get a variant for each.
constexpr size_t kFewValues = 16;
/// If the model works at none of so many probes of a box, the library refuses all of it.
constexpr size_t kMostFailures = 64;

// The bound of a size that has none. It is halved while an array would be too large, the first size's first.
constexpr int64_t kDefaultBound = 1024;
constexpr int64_t kLeastDefaultBound = 16;
constexpr double kLargestArray = 1 << 30;

double largest_array(const ir::Module& module) {
  double largest = 0;
  for (const ir::Function& function : module.functions) {
    const ir::Region& body = function.body;
    for (const ir::Op& op : body.ops()) {
      for (const ir::Value result : op.results)
        largest = std::max<double>(largest, body.type(result).bytes());
    }
  }
  return largest;
}

class Coverer {
 public:
  Coverer(engine::Backend& backend, size_t method, const OpenArguments& arguments)
      : sampler_([&, method](const Dims& sizes) -> std::optional<Sample> {
          try {
            return take_sample(backend, method, arguments, sizes);
          } catch (const Error& error) {
            if (error.code() == Code::Internal) throw;
            if (!first_error_) first_error_ = error;
            return std::nullopt;
          }
        }),
        prober_(arguments.sizes(), arguments.signature().constraints),
        has_state_(!backend.initial_state().empty()),
        cover_{arguments.sizes()} {
    for (const embedded::SizeRange& size : cover_.sizes) names_.push_back(size.name);
  }

  Cover run() && {
    const Box box = bounded();
    for (size_t axis = 0; axis < names_.size(); ++axis) cover_.sizes[axis].most = box.most[axis];
    // One token at a time is the commonest call of a model that has a cache.
    if (has_state_ && box.least != box.most && prober_.is_allowed(box.least)) add_exact(box.least);
    cover(box);
    // If no probe met the constraints, this says which fails.
    if (cover_.drafts.empty() && !first_error_) sampler_(box.most);
    if (cover_.drafts.empty()) throw Error(first_error_.value());
    return std::move(cover_);
  }

 private:
  Box bounded() {
    Box box;
    std::vector<size_t> open;
    for (const auto& [name, least, most] : cover_.sizes) {
      if (most == OpenArguments::kUnbounded) open.push_back(box.least.size());
      box.least.push_back(least);
      box.most.push_back(most == OpenArguments::kUnbounded ? std::max(kDefaultBound, 4 * least) : most);
    }
    const auto largest_at = [&](const Dims& point) {
      const std::optional<Sample> sample = sampler_(prober_.near(point, box).value_or(point));
      return sample ? largest_array(sample->module) : 0;
    };
    for (const size_t axis : open) {
      while (box.most[axis] / 2 >= std::max(kLeastDefaultBound, 4 * box.least[axis]) &&
             largest_at(box.most) > kLargestArray)
        box.most[axis] /= 2;
    }
    return box;
  }

  void cover(const Box& box) {
    if (++boxes_ > kMostBoxes) refuse();
    const std::vector<Dims> probes = prober_.probes(box);
    if (probes.size() == 1) return add_exact(probes[0]);
    std::vector<Dims> typical = prober_.typical(box);
    if (!put_working_first(typical, probes)) return;
    std::vector<Box> parts;
    try {
      Generality generality(sampler_, prober_, names_, box, typical);
      const std::optional<Dims> exception = generality.find_exception(probes);
      if (!exception) return add(std::move(generality).finish());
      cause_ = "its operations depend on the sizes";
      parts = halves(box, typical[0], *exception, generality);
    } catch (const TooMany&) {
      throw;
    } catch (const Error& error) {
      if (error.code() != Code::Unimplemented) throw;
      cause_ = error.what();
      parts = slices(box, probes);
    }
    for (const Box& part : parts) cover(part);
  }

  bool put_working_first(std::vector<Dims>& typical, const std::vector<Dims>& probes) const {
    std::vector<Dims> candidates = typical;
    candidates.insert(candidates.end(), probes.begin(),
                      probes.begin() + std::min(probes.size(), kMostFailures));
    const auto found =
        std::ranges::find_if(candidates, [&](const Dims& point) { return sampler_(point).has_value(); });
    if (found != candidates.end()) typical.insert(typical.begin(), *found);
    return found != candidates.end();
  }

  /// Cuts where the program stops serving, on the way from a point that it serves to one that it does not.
  std::vector<Box> halves(const Box& box, Dims point, const Dims& exception, Generality& generality) const {
    const auto is_fine = [&] { return !prober_.is_allowed(point) || generality.serves(point); };
    for (size_t axis = 0; axis < point.size(); ++axis) {
      int64_t good = std::exchange(point[axis], exception[axis]);
      int64_t bad = exception[axis];
      if (good == bad || is_fine()) continue;
      while (std::abs(good - bad) > 1) {
        point[axis] = (good + bad) / 2;
        (is_fine() ? good : bad) = point[axis];
      }
      std::vector<Box> parts(2, box);
      parts[0].most[axis] = std::min(good, bad);
      parts[1].least[axis] = std::max(good, bad);
      return parts;
    }
    fail(Code::Unimplemented, cause_);
  }

  /// One for each value of the axis that has the fewest.
  std::vector<Box> slices(const Box& box, const std::vector<Dims>& probes) const {
    std::vector<Box> best;
    for (size_t axis = 0; axis < names_.size(); ++axis) {
      std::set<int64_t> values;
      for (const Dims& probe : probes) values.insert(probe[axis]);
      if (values.size() == 1 || values.size() > (best.empty() ? kFewValues : best.size())) continue;
      best.clear();
      for (const int64_t value : values) {
        Box& slice = best.emplace_back(box);
        slice.least[axis] = slice.most[axis] = value;
      }
    }
    if (best.empty()) refuse();
    return best;
  }

  void add_exact(const Dims& point) {
    const auto is_same = [&](const Draft& draft) {
      return draft.variant.least == point && draft.variant.most == point;
    };
    std::optional<Sample> sample =
        std::ranges::any_of(cover_.drafts, is_same) ? std::nullopt : sampler_(point);
    if (!sample) return;
    Draft draft{{point, point}, std::move(*sample)};
    ir::Module& module = draft.sample.module = aten::flattened(draft.sample.module);
    for (size_t i = 0; i < draft.sample.results.size(); ++i) {
      std::vector<std::string>& dims = draft.variant.result_dims.emplace_back();
      for (const int64_t extent : module.main().type(module.main().results()[i]).dims)
        dims.push_back(cat(extent));
    }
    add(std::move(draft));
  }

  void add(Draft draft) {
    if (!cover_.drafts.empty() && !draft.sample.is_called_like(cover_.drafts[0].sample)) {
      throw TooMany(Code::Unimplemented,
                    cat("the ranks or the number of this model's results differ between the sizes ", names_,
                        " = ", cover_.drafts[0].variant.least, " and ", draft.variant.least,
                        "; exclude one with --size, --min-size or --max-size"));
    }
    if (cover_.drafts.size() == kMostVariants) refuse();
    cover_.drafts.push_back(std::move(draft));
  }

  struct TooMany : Error {
    using Error::Error;
  };

  [[noreturn]] void refuse() const {
    std::vector<std::string> varying;
    for (const embedded::SizeRange& size : cover_.sizes) {
      if (size.varies()) varying.push_back(size.name);
    }
    throw TooMany(Code::Unimplemented,
                  cat("one C library cannot serve all sizes of this model: ", cause_, ". Fix some of ",
                      varying, " with --size, or narrow them with --min-size and --max-size"));
  }

  std::optional<Error> first_error_;
  const Sampler sampler_;
  Prober prober_;
  const bool has_state_;
  std::vector<std::string> names_;
  Cover cover_;
  int boxes_ = 0;
  /// Why the last box had to be cut.
  std::string cause_;
};

}  // namespace

Cover cover_sizes(engine::Backend& backend, size_t method, const OpenArguments& arguments) {
  return Coverer(backend, method, arguments).run();
}

}  // namespace ferrule::emit
