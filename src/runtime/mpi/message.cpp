#include "runtime/mpi/message.h"

#include <cstring>

namespace ferrule::runtime::mpi {
namespace {

int64_t payload_start(int64_t field_bytes) {
  return ceil_div(field_bytes, kStorageAlignment) * kStorageAlignment;
}

}  // namespace

MessageWriter& MessageWriter::integer(int64_t value) {
  fields_.append(reinterpret_cast<const char*>(&value), sizeof value);
  return *this;
}

MessageWriter& MessageWriter::text(std::string_view value) {
  integer(std::ssize(value));
  fields_ += value;
  return *this;
}

MessageWriter& MessageWriter::integers(const Dims& values) {
  integer(std::ssize(values));
  for (const int64_t value : values) integer(value);
  return *this;
}

MessageWriter& MessageWriter::outcome(const Outcome& value) {
  return value ? integer(static_cast<int>(value->code())).text(value->what()) : integer(0);
}

Message MessageWriter::finish(int64_t payload_bytes) const {
  const int64_t start = payload_start(std::ssize(fields_));
  Message message(start + payload_bytes);
  std::memset(message.data(), 0, start);
  std::memcpy(message.data(), fields_.data(), fields_.size());
  return message;
}

int64_t MessageReader::integer() {
  int64_t value = 0;
  std::memcpy(&value, take(sizeof value), sizeof value);
  return value;
}

std::string_view MessageReader::text() {
  const int64_t size = integer();
  return {reinterpret_cast<const char*>(take(size)), static_cast<size_t>(size)};
}

Dims MessageReader::integers() {
  Dims values;
  for (int64_t left = integer(); left > 0; --left) values.push_back(integer());
  return values;
}

Outcome MessageReader::outcome() {
  const auto code = static_cast<int>(integer());
  if (code == 0) return {};
  return Error(code_from(code), std::string(text()));
}

const std::byte* MessageReader::payload(int64_t bytes) {
  position_ = payload_start(position_);
  return take(bytes);
}

const std::byte* MessageReader::take(int64_t bytes) {
  if (bytes < 0 || bytes > message_.size - position_)
    fail(Code::DataLoss, "a message from another process is too short");
  position_ += bytes;
  return message_.data() + position_ - bytes;
}

}  // namespace ferrule::runtime::mpi
