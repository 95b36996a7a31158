#include "compiler/serialise.h"

#include <cstring>

#include "base/hash.h"
#include "codegen/targets.h"
#include "compiler/version.h"
#include "exec/stored.h"

namespace ferrule {

template <>
constexpr int kMemberCount<ir::Grid> = 2;
template <>
constexpr int kMemberCount<passes::OpenShardings> = 2;
template <>
constexpr int kMemberCount<compiler::DeviceOptions> = 2;
template <>
constexpr int kMemberCount<compiler::Cost> = 3;
template <>
constexpr int kMemberCount<compiler::Tiling> = 4;

}  // namespace ferrule

namespace ferrule::compiler {
namespace {

constexpr std::string_view kMagic = "FERRULEX";
constexpr size_t kCheckedFrom = kMagic.size() + sizeof(uint64_t);

/// `Base` is exec::Program, as constant as the record.
template <typename Base>
void visit_compiled(auto& record, auto& visit) {
  visit(static_cast<Base&>(record), record.result_memory_kinds, record.cost, record.source, record.devices,
        record.parameter_tilings, record.result_tilings);
}

uint64_t checksum(std::string_view bytes) {
  return hash_bytes(bytes.data() + kCheckedFrom, bytes.size() - kCheckedFrom);
}

}  // namespace

std::string serialise(const Compiled& compiled, const std::string& attachment) {
  std::string bytes(kMagic);
  RecordWriter writer(bytes);
  writer(uint64_t{0}, version(), compiled.code.target);
  visit_compiled<const exec::Program>(compiled, writer);
  writer(attachment);
  const uint64_t sum = checksum(bytes);
  std::memcpy(bytes.data() + kMagic.size(), &sum, sizeof sum);
  return bytes;
}

Stored deserialise(std::string_view bytes, const Options& options) {
  if (!bytes.starts_with(kMagic)) fail(Code::InvalidArgument, "these bytes are not a Ferrule executable");
  RecordReader reader(bytes.substr(kMagic.size()));
  const auto stored_sum = reader.next<uint64_t>();
  if (stored_sum != checksum(bytes)) RecordReader::fail_damaged("its checksum does not match");
  if (const auto found = reader.next<std::string>(); found != version()) {
    fail(Code::FailedPrecondition, "the executable was made by Ferrule ", found, ", and this is ", version(),
         "; compile it again");
  }
  if (const auto found = reader.next<std::string>();
      found != codegen::instruction_set(codegen::host_target(options))) {
    fail(Code::FailedPrecondition, "the executable was made for the processor '", found, "', and this is '",
         codegen::instruction_set(codegen::host_target(options)), "'; compile it again");
  }
  Stored stored;
  visit_compiled<exec::Program>(stored.compiled, reader);
  reader(stored.attachment);
  return stored;
}

}  // namespace ferrule::compiler
