// Operators that copy elements to places known from shapes alone.
#include <algorithm>

#include "aten/convert/functions.h"

namespace ferrule::aten::converters {
namespace {

Arrays in_common_type(Arrays parts) {
  require(!parts.empty(), "expected at least one tensor");
  ElementType type = parts[0].element();
  for (const Array part : parts) type = promote(type, part.element());
  for (Array& part : parts) part = cast(part, type).with_strides(part.strides());
  return parts;
}

Array joined(const Arrays& tensors, int64_t dim) {
  Arrays parts = in_common_type(tensors);
  const Array first = parts[0];
  const bool channels_last = std::ranges::all_of(parts, suggests_channels_last);
  // An empty vector may stand beside tensors of any shape.
  std::erase_if(parts, [](Array part) { return part.dims() == Dims{0}; });
  if (parts.empty()) return first;
  const Array result = concatenate(parts, wrap_axis(dim, parts[0].rank()));
  return channels_last ? in_order(result, channels_last_order(result.rank())) : result;
}

Item stack_tensors(const Call& c) {
  const Arrays parts = c[0].tensors();
  const Dims dims = parts.at(0).dims();
  const int64_t axis = wrap_axis(c["dim"].integer(), std::ssize(dims) + 1);
  for (const Array part : parts) require(part.dims() == dims, "the tensors differ in shape");
  const Array result = stack(in_common_type(parts), axis);
  if (axis == std::ssize(dims)) return result;
  // PyTorch views the result of `cat`.
  return result.with_strides(view_strides(joined(parts, axis), result.dims()).value_or(result.strides()));
}

/// `hstack` and `vstack`.
template <int least_rank>
Item join_at_least(const Call& c) {
  Arrays parts = c[0].tensors();
  for (Array& part : parts) {
    if (part.rank() < least_rank) part = reshape(part, join(Dims(least_rank - part.rank(), 1), part.dims()));
  }
  return joined(parts, least_rank == 1 && parts.at(0).rank() > 1 ? 1 : 0);
}

Item channel_shuffle(const Call& c) {
  const Array x = c.self();
  const int64_t groups = c["groups"].integer();
  require(x.rank() > 2 && x.count() > 0 && groups > 0, "expected images that are not empty, and groups");
  const Dims dims{x.size(0), groups, x.size(1) / groups, x.count() / x.size(0) / x.size(1)};
  return reshape(move_axis(reshape(x, dims), 1, 2), x.dims());
}

/// `count` copies of the whole axis, or of each of its elements.
Array repeated(Array x, int64_t axis, int64_t count, bool is_interleaved) {
  const Array single = unsqueeze(x, is_interleaved ? axis + 1 : axis);
  Dims dims = single.dims();
  dims[is_interleaved ? axis + 1 : axis] = count;
  Dims merged = x.dims();
  merged.at(axis) = product({x.size(axis), count});
  return reshape(expand(single, dims), merged);
}

Array tiled(Array x, const Dims& counts) {
  require(std::ssize(counts) >= x.rank(), "there are fewer counts than dimensions");
  x = reshape(x, join(Dims(counts.size() - x.rank(), 1), x.dims()));
  for (size_t axis = 0; axis < counts.size(); ++axis) x = repeated(x, axis, counts[axis], false);
  return x;
}

Item tile(const Call& c) {
  const Dims counts = c["dims"].integers();
  return tiled(c.self(), join(Dims(std::max<int64_t>(c.self().rank() - std::ssize(counts), 0), 1), counts));
}

Item repeat_interleave(const Call& c) {
  const bool is_flat = c["dim"].is_none();
  const int64_t axis = is_flat ? 0 : c.axis();
  const Array result = repeated(is_flat ? flatten(c.self()) : c.self(), axis, c["repeats"].integer(), true);
  require(c["output_size"].integer_or(result.size(axis)) == result.size(axis), "output_size is wrong");
  return result;
}

Item roll(const Call& c) {
  const Dims shifts = c["shifts"].integers();
  Dims axes = c["dims"].integers();
  Array x = axes.empty() ? flatten(c.self()) : c.self();
  if (axes.empty()) axes = {0};
  require(shifts.size() == axes.size(), "shifts and dimensions differ in length");
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = wrap_axis(axes[i], x.rank());
    const int64_t size = x.size(axis);
    const int64_t shift = size == 0 ? 0 : (shifts[i] % size + size) % size;
    x = concatenate({slice(x, axis, size - shift, shift), slice(x, axis, 0, size - shift)}, axis);
  }
  return c["dims"].integers().empty() ? reshape(x, c.self().dims()) : in_suggested_format(x, c.self());
}

template <bool is_upper>
Item triangle(const Call& c) {
  const Array x = c.self();
  const Dims dims{x.size(-2), x.size(-1)};
  const Array offset = c.scope.iota(I64, dims, 1) - c.scope.iota(I64, dims, 0);
  const Array diagonal = c["diagonal"].array(c.scope, I64);
  return where(is_upper ? offset >= diagonal : offset <= diagonal, x, 0);
}

enum class Padding : uint8_t { Reflect, Replicate, Circular };

/// `widths` has two numbers for each of the last axes, from the last one backwards.
Array pad_with_copies(Array x, const Dims& widths, Padding mode) {
  const int64_t count = std::ssize(widths) / 2;
  require(
      widths.size() % 2 == 0 && count >= 1 && count <= 3 && (x.rank() == count + 1 || x.rank() == count + 2),
      "the padding does not suit the number of dimensions");
  require(product(pick(x.dims(), sequence(x.rank() - count - 1, x.rank()))) > 0, "the tensor is empty");
  const Array source = x;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t axis = x.rank() - 1 - i;
    const int64_t size = x.size(axis);
    const int64_t low = widths[2 * i];
    const int64_t high = widths[2 * i + 1];
    require(mode != Padding::Circular || std::min(low, high) >= 0, "circular padding is negative");
    const auto margin = [&](int64_t width, bool is_low) {
      width = std::max<int64_t>(width, 0);
      if (mode == Padding::Replicate)
        return repeated(slice(x, axis, is_low ? 0 : size - 1, 1), axis, width, false);
      if (mode == Padding::Circular) return slice(x, axis, is_low ? size - width : 0, width);
      return reverse(slice(x, axis, is_low ? 1 : size - 1 - width, width), {axis});
    };
    const Array padded = concatenate({margin(low, true), x, margin(high, false)}, axis);
    require(size + low + high > 0, "the padding leaves nothing");
    x = slice(padded, axis, std::max<int64_t>(-low, 0), size + low + high);
  }
  return mode != Padding::Circular && count > 1 ? in_suggested_format(x, source) : x;
}

template <Padding mode, int count>
Item pad_edges(const Call& c) {
  return pad_with_copies(c.self(), c[1].integers(2 * count), mode);
}

Item pad_constant(const Call& c) {
  const Array x = c.self();
  const Dims widths = c["pad"].integers();
  require(widths.size() % 2 == 0 && std::ssize(widths) <= 2 * x.rank(),
          "the padding does not suit the number of dimensions");
  Dims low(x.rank());
  Dims high(x.rank());
  for (size_t i = 0; i < widths.size() / 2; ++i) {
    const int64_t axis = x.rank() - 1 - i;
    low[axis] = widths[2 * i];
    high[axis] = widths[2 * i + 1];
    require(x.size(axis) + std::min<int64_t>(low[axis], 0) + std::min<int64_t>(high[axis], 0) >= 0,
            "the padding removes too much");
  }
  const Array padded =
      pad(x, (c["value"].is_none() ? Item(0) : c["value"]).scalar(c.scope, c.type()), low, high);
  const bool only_crops = std::ranges::all_of(widths, [](int64_t width) { return width <= 0; });
  return only_crops ? laid_out_like(padded, x) : in_suggested_format(padded, x);
}

Item pad_in_mode(const Call& c) {
  const std::string& mode = c["mode"].text();
  if (mode == "constant") return pad_constant(c);
  require(c["value"].real_or(0) == 0, "only constant padding takes a value");
  if (mode == "circular") return pad_with_copies(c.self(), c["pad"].integers(), Padding::Circular);
  require((mode == "reflect" || mode == "replicate") && c.type() != Bool,
          "the mode is unknown, or not for bools");
  return pad_with_copies(c.self(), c["pad"].integers(),
                         mode == "reflect" ? Padding::Reflect : Padding::Replicate);
}

template <bool is_inverse>
Item pixel_shuffle(const Call& c) {
  const Array x = c.self();
  const int64_t factor = c[1].integer();
  require(x.rank() >= 3 && factor > 0, "expected three dimensions and a positive factor");
  const Dims batch = pick(x.dims(), sequence(0, x.rank() - 3));
  const int64_t area = product({factor, factor});
  const int64_t channels = is_inverse ? x.size(-3) : x.size(-3) / area;
  const int64_t rows = is_inverse ? x.size(-2) / factor : x.size(-2);
  const int64_t columns = is_inverse ? x.size(-1) / factor : x.size(-1);
  const Dims deep{product(batch), channels, factor, factor, rows, columns};
  const Dims spread{0, 1, 4, 2, 5, 3};
  if (is_inverse)
    return reshape(permute(reshape(x, pick(deep, spread)), inverse(spread)),
                   join(batch, {channels * area, rows, columns}));
  return reshape(permute(reshape(x, deep), spread), join(batch, {channels, rows * factor, columns * factor}));
}

Item diff(const Call& c) {
  const int64_t axis = c.axis();
  const int64_t order = c["n"].integer();
  require(order >= 0 && c.self().rank() > 0, "the order is negative, or the tensor has no dimension");
  Arrays parts{c["prepend"].optional_tensor(), c.self(), c["append"].optional_tensor()};
  std::erase_if(parts, [](Array part) { return !part; });
  Array x = parts.size() == 1 || order == 0 ? c.self() : joined(parts, axis);
  const Array source = x;
  for (int64_t i = 0; i < order && x.size(axis) > 0; ++i) {
    const int64_t size = x.size(axis) - 1;
    x = apply(x.element() == Bool ? Opcode::Xor : Opcode::Subtract, slice(x, axis, 1, size),
              slice(x, axis, 0, size));
  }
  return laid_out_like(x, source);
}

/// The flat positions in a padded image that each window covers, as [kernel rows, kernel columns, windows].
struct Patches {
  Dims padding;
  Dims padded;
  Array index;

  Patches(const Call& c, const Dims& image) : padding(c["padding"].integers(2)) {
    const Dims kernel = c["kernel_size"].integers(2);
    const Dims dilation = c["dilation"].integers(2);
    const Dims stride = c["stride"].integers(2);
    require(std::ranges::min(join(join(kernel, dilation), image)) > 0 && std::ranges::min(padding) >= 0,
            "a size, dilation or padding is out of range");
    padded = ir::padded_dims(image, padding, padding, {0, 0});
    const Dims dims = join(kernel, ir::window_counts(padded, {kernel, stride, dilation}));
    require(product(dims) > 0, "the windows do not fit the image");
    const auto coordinate = [&](int i) {
      return c.scope.iota(I64, dims, i) * dilation[i] + c.scope.iota(I64, dims, 2 + i) * stride[i];
    };
    index = reshape(coordinate(0) * padded[1] + coordinate(1), {product(kernel), dims[2] * dims[3]});
  }
};

Item im2col(const Call& c) {
  const Array x = c.self();
  require((x.rank() == 3 || x.rank() == 4) && x.size(-3) > 0, "expected an image or a batch of them");
  const Patches patches(c, {x.size(-2), x.size(-1)});
  const Dims margins = join(Dims(x.rank() - 2), patches.padding);
  const Array columns = take(flatten(pad(x, 0, margins, margins), x.rank() - 2), x.rank() - 2, patches.index);
  return reshape(columns, join(pick(x.dims(), sequence(0, x.rank() - 3)),
                               {x.size(-3) * patches.index.size(0), patches.index.size(1)}));
}

Item col2im(const Call& c) {
  const Array x = c.self();
  const Patches patches(c, c["output_size"].integers(2));
  require((x.rank() == 2 || x.rank() == 3) && x.size(-2) > 0 && x.size(-1) == patches.index.size(1),
          "the columns do not suit the image");
  const Dims planes = join(pick(x.dims(), sequence(0, x.rank() - 2)), {x.size(-2) / patches.index.size(0)});
  const Array zeros = c.scope.full(x.element(), join(planes, {product(patches.padded)}), 0);
  const Array image =
      put(zeros, x.rank() - 1, patches.index, reshape(x, join(planes, patches.index.dims())), Opcode::Add);
  const Dims margins = join(Dims(planes.size()), {-patches.padding[0], -patches.padding[1]});
  return pad(reshape(image, join(planes, patches.padded)), 0, margins, margins);
}

constexpr Row kRows[] = {
    {"cat concat concatenate", "tensors dim=0", kComplex,
     [](const Call& c) -> Item { return joined(c[0].tensors(), c[1].integer()); }},
    {"stack", "tensors dim=0", kComplex, stack_tensors},
    {"hstack", "tensors", kComplex, join_at_least<1>},
    {"vstack", "tensors", kComplex, join_at_least<2>},
    {"channel_shuffle", "self groups", kImage, channel_shuffle},
    {"repeat", "self repeats", kComplex,
     [](const Call& c) -> Item { return tiled(c.self(), c[1].integers()); }},
    {"tile", "self dims", kComplex, tile},
    {"repeat_interleave.self_int", "self repeats dim? output_size?", kComplex, repeat_interleave},
    {"flip", "self dims", kPointwise | kComplex,
     [](const Call& c) -> Item { return reverse(c.self(), wrap_axes(c[1].integers(), c.self().rank())); }},
    {"roll", "self shifts dims=[]", kComplex, roll},
    {"tril", "self diagonal=0", kRunTimeNumbers, triangle<false>},
    {"triu", "self diagonal=0", kRunTimeNumbers, triangle<true>},
    {"diff", "self n=1 dim=-1 prepend? append?", 0, diff},
    {"pad", "self pad mode=constant value?", 0, pad_in_mode},
    {"constant_pad_nd", "self pad value=0", kComplex, pad_constant},
    {"reflection_pad1d", "self padding", kNumeric, pad_edges<Padding::Reflect, 1>},
    {"reflection_pad2d", "self padding", kNumeric, pad_edges<Padding::Reflect, 2>},
    {"reflection_pad3d", "self padding", kNumeric, pad_edges<Padding::Reflect, 3>},
    {"replication_pad1d", "self padding", kNumeric, pad_edges<Padding::Replicate, 1>},
    {"replication_pad2d", "self padding", kNumeric, pad_edges<Padding::Replicate, 2>},
    {"replication_pad3d", "self padding", kNumeric, pad_edges<Padding::Replicate, 3>},
    {"pixel_shuffle", "self upscale_factor", kImage, pixel_shuffle<false>},
    {"pixel_unshuffle", "self downscale_factor", kImage, pixel_shuffle<true>},
    {"im2col", "self kernel_size dilation padding stride", kFloat, im2col},
    {"col2im", "self output_size kernel_size dilation padding stride", kFloat, col2im},
};

}  // namespace

ConverterRows movement_rows() { return kRows; }

}  // namespace ferrule::aten::converters
