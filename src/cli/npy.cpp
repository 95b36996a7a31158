#include "cli/npy.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "base/error.h"
#include "base/float_format.h"
#include "base/type.h"
#include "formats/strided.h"
#include "formats/zip.h"
#include "values/conform.h"

namespace ferrule::cli {
namespace {

using formats::Bytes;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMostAxes = 64;
/// NumPy's letter for each Kind.
constexpr std::string_view kKindLetters = "biufc";

struct Header {
  std::string_view descr;
  std::optional<bool> is_fortran;
  std::optional<Dims> dims;
};

/// Reads the Python literal `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    expect("{");
    items("}", [&] { member(); });
    if (!rest_.empty() || header_.descr.size() < 2 || !header_.is_fortran || !header_.dims) refuse();
    return std::move(header_);
  }

 private:
  [[noreturn]] static void refuse() { fail(Code::DataLoss, "the .npy header is damaged"); }
  void skip(size_t count) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n", count), rest_.size()));
  }
  bool take(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    skip(word.size());
    return true;
  }
  void expect(std::string_view word) {
    if (!take(word)) refuse();
  }
  template <typename Read>
  void items(std::string_view end, const Read& read) {
    while (!take(end)) {
      read();
      if (!take(",")) return expect(end);
    }
  }
  std::string_view string() {
    const size_t end =
        rest_.starts_with('\'') || rest_.starts_with('"') ? rest_.find(rest_[0], 1) : std::string_view::npos;
    if (end == std::string_view::npos) refuse();
    const std::string_view text = rest_.substr(1, end - 1);
    skip(end + 1);
    return text;
  }
  void extent() {
    int64_t& value = header_.dims->emplace_back();
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0 || header_.dims->size() > kMostAxes) refuse();
    skip(end - rest_.data());
    // Python 2 wrote long integers so.
    take("L");
  }
  void member() {
    const std::string_view key = string();
    expect(":");
    if (key == "descr") {
      if (take("[")) fail(Code::InvalidArgument, "the array holds records, and a tensor holds numbers");
      header_.descr = string();
    } else if (key == "fortran_order") {
      header_.is_fortran = take("True");
      if (!*header_.is_fortran) expect("False");
    } else if (key == "shape") {
      header_.dims.emplace();
      expect("(");
      items(")", [&] { extent(); });
    } else {
      refuse();
    }
  }

  std::string_view rest_;
  Header header_;
};

bool numpy_has(ElementType element) {
  return element == ElementType::Bool || element == ElementType::F16 ||
         bit_width(element) >= (is_integer(element) ? 8 : 32);
}

/// From a description such as "<f4".
std::pair<ElementType, bool> element_of(std::string_view descr) {
  if (descr[1] == 'O')
    fail(Code::InvalidArgument, "the array holds pickled Python objects, which Ferrule never loads");
  // That is how ml_dtypes' types are saved.
  const bool is_opaque = descr[1] == 'V' || descr.substr(1) == "f1";
  for (const ElementInfo& info : kElementTypes) {
    if (!numpy_has(info.type) || std::string_view("<>|=").find(descr[0]) == std::string_view::npos) continue;
    if (kKindLetters[static_cast<int>(info.kind)] == (is_opaque ? 'u' : descr[1]) &&
        descr.substr(2) == cat(byte_width(info.type)))
      return {info.type, is_opaque};
  }
  fail(Code::InvalidArgument, "the array's dtype '", descr.substr(0, 40), "' is none that a tensor can have");
}

Tensor with_bytes_swapped(const Tensor& tensor) {
  Tensor swapped(tensor.type(), tensor.data());
  const int width = byte_width(part_type(tensor.type().element));
  for (int64_t at = 0, end = tensor.type().bytes(); at < end; at += width)
    std::reverse(swapped.data() + at, swapped.data() + at + width);
  return swapped;
}

Tensor widened(const Tensor& tensor) {
  const ElementType element = tensor.type().element;
  if (numpy_has(element)) return tensor;
  if (element == ElementType::Token) return Tensor({ElementType::Bool, {0}});
  const ElementType wider = is_float(element) ? ElementType::F32 : *find_element_type(kind(element), 8);
  Tensor wide(tensor.type().with_element(wider));
  for (int64_t i = 0, size = tensor.type().size(); i < size; ++i)
    wide.set_bits(i, is_float(element) ? encode(wider, decode(element, tensor.bits(i))) : tensor.integer(i));
  return wide;
}

std::string header_for(std::string_view descr, const Dims& dims) {
  std::string text = cat("{'descr': '", descr, "', 'fortran_order': False, 'shape': (");
  for (int64_t extent : dims) text += cat(extent, ", ");
  text += "), }";
  std::string header = cat(kMagic, '\1', '\0');
  // The data begins at a multiple of 64.
  text.append(-(header.size() + sizeof(uint16_t) + text.size() + 1) % 64, ' ') += '\n';
  formats::append_integer<uint16_t>(header, text.size());
  return header + text;
}

}  // namespace

Tensor with_plain_bools(const Tensor& tensor) {
  if (tensor.type().element != ElementType::Bool) return tensor;
  Tensor bools(tensor.type());
  std::ranges::transform(tensor.elements<uint8_t>(), bools.elements<uint8_t>().begin(),
                         [](uint8_t byte) { return byte != 0; });
  return bools;
}

bool is_npy(std::string_view bytes) { return bytes.starts_with(kMagic); }

InputArray read_npy(const Bytes& file) {
  const std::string_view start = file.part(0, 12, "the .npy header").view;
  if (!is_npy(start)) fail(Code::DataLoss, "not a .npy file, or one that is damaged at its start");
  const int version = static_cast<uint8_t>(start[6]);
  if (version < 1 || version > 3 || start[7] != 0)
    fail(Code::Unimplemented, "the .npy file has format version ", version, '.', int{start[7]},
         ", and 1.0 to 3.0 can be read");
  const size_t text_at = version == 1 ? 10 : 12;
  const size_t text_size =
      version == 1 ? formats::integer_at<uint16_t>(start, 8) : formats::integer_at<uint32_t>(start, 8);
  const Header header = HeaderParser(file.part(text_at, text_size, "the .npy header").view).parse();

  const auto [element, is_opaque] = element_of(header.descr);
  Type type{element, *header.dims};
  const Bytes data{file.view.substr(text_at + text_size), file.owner};
  if (data.view.size() != type.bytes()) {
    fail(Code::DataLoss, "the .npy file is ", data.view.size() < type.bytes() ? "truncated" : "damaged", ": ",
         values::describe(type), " takes ", type.bytes(), " bytes, and it has ", data.view.size());
  }
  if (data.view.empty()) return {Tensor(type), is_opaque};
  Dims order = sequence(0, type.rank());
  if (*header.is_fortran) std::ranges::reverse(order);
  Tensor tensor = formats::row_major(data.as_tensor(type.with_dims(pick(type.dims, order))), order);
  if (header.descr[0] == '>') tensor = with_bytes_swapped(tensor);
  return {with_plain_bools(tensor), is_opaque};
}

NamedArrays read_npz(const Bytes& file, int64_t max_bytes) {
  const formats::ZipReader zip(file, max_bytes);
  NamedArrays arrays;
  for (const formats::ZipEntry& entry : zip.entries()) {
    if (entry.name.ends_with("/data.pkl"))
      fail(Code::InvalidArgument,
           "a pickle from torch.save, which Ferrule never loads; save the tensors as safetensors or with "
           "NumPy");
    // Folders, and what macOS adds to the archives that it makes.
    if (entry.name.ends_with('/') || entry.name.starts_with("__MACOSX/")) continue;
    try {
      arrays.emplace_back(entry.name.substr(0, entry.name.size() - (entry.name.ends_with(".npy") ? 4 : 0)),
                          read_npy(zip.read(entry)));
    } catch (const Error& error) {
      fail(error.code(), entry.name, ": ", error.what());
    }
  }
  return arrays;
}

NpyFile encode_npy(const Tensor& tensor) {
  const Tensor wide = widened(tensor);
  const ElementType element = wide.type().element;
  const int width = byte_width(element);
  return {header_for(cat(width == 1 ? '|' : '<', kKindLetters[static_cast<int>(kind(element))], width),
                     wide.type().dims),
          Bytes::of(wide)};
}

NpyFile encode_npy(std::string_view text) {
  std::vector<uint32_t> points;
  for (const uint8_t byte : text) {
    const int ones = std::countl_one(byte);
    if (ones != 1 || points.empty()) points.push_back(0);
    points.back() = points.back() << 6 | (byte & (0x7f >> ones));
  }
  if (points.empty()) points.push_back(0);
  return {header_for(cat("<U", points.size()), {}),
          Bytes::of(Tensor({ElementType::U32, {std::ssize(points)}}, points.data()))};
}

}  // namespace ferrule::cli
