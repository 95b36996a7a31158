#include "cli/safetensors.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"

namespace ferrule::cli {
namespace {

using enum ElementType;

constexpr size_t kHeaderAt = sizeof(uint64_t);
constexpr std::pair<std::string_view, ElementType> kDtypes[] = {{"BOOL", Bool},
                                                                {"U8", U8},
                                                                {"U16", U16},
                                                                {"U32", U32},
                                                                {"U64", U64},
                                                                {"I8", I8},
                                                                {"I16", I16},
                                                                {"I32", I32},
                                                                {"I64", I64},
                                                                {"F16", F16},
                                                                {"BF16", BF16},
                                                                {"F32", F32},
                                                                {"F64", F64},
                                                                {"C64", C64},
                                                                {"F8_E4M3", F8E4M3FN},
                                                                {"F8_E5M2", F8E5M2},
                                                                {"F8_E8M0", F8E8M0FNU},
                                                                {"F8_E4M3FNUZ", F8E4M3FNUZ},
                                                                {"F8_E5M2FNUZ", F8E5M2FNUZ}};

}  // namespace

bool is_safetensors(std::string_view bytes) {
  // The high bytes of the size are zero, as no bytes of JSON are.
  return bytes.substr(std::min<size_t>(4, bytes.size())).starts_with(std::string_view("\0\0\0\0{", 5));
}

NamedArrays read_safetensors(const formats::Bytes& file) {
  constexpr std::string_view kWhat = "the safetensors header";
  const auto size = formats::integer_at<uint64_t>(file.part(0, kHeaderAt, kWhat).view, 0);
  const Json header = Json::parse(file.part(kHeaderAt, size, kWhat).view);
  const formats::Bytes data{file.view.substr(kHeaderAt + size), file.owner};
  NamedArrays arrays;
  uint64_t used = 0;
  for (const auto& [name, entry] : header.object()) {
    if (name == "__metadata__") continue;
    const auto* dtype =
        std::ranges::find(kDtypes, entry["dtype"].text(), [](const auto& row) { return row.first; });
    if (dtype == std::end(kDtypes))
      fail(Code::InvalidArgument, name, " has the dtype ", entry["dtype"].dump(),
           ", which Ferrule cannot read");
    const auto begin = static_cast<uint64_t>(entry["data_offsets"].at(0).integer());
    const formats::Bytes bytes = data.part(begin, entry["data_offsets"].at(1).integer() - begin, name);
    used += bytes.view.size();
    if (used > data.view.size()) fail(Code::DataLoss, "the file is damaged: its tensors overlap");
    arrays.push_back({name, {with_plain_bools(bytes.as_tensor({dtype->second, entry["shape"].integers()}))}});
  }
  return arrays;
}

}  // namespace ferrule::cli
