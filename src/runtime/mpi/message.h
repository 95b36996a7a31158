// What processes send each other: some fields, and then an aligned payload.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/type.h"
#include "runtime/event.h"
#include "runtime/storage.h"

namespace ferrule::runtime::mpi {

/// Owns its bytes, because MPI may go on using them after a collective has given up. Copies share them.
struct Message {
  explicit Message(int64_t size) : storage(std::make_shared<Storage>(size)), size(size) {}

  std::byte* data() const { return storage->data(); }

  std::shared_ptr<Storage> storage;
  int64_t size;
};

class MessageWriter {
 public:
  MessageWriter& integer(int64_t value);
  MessageWriter& text(std::string_view value);
  MessageWriter& integers(const Dims& values);
  MessageWriter& outcome(const Outcome& value);
  /// The payload is the end of the message, and is left for the caller to fill.
  Message finish(int64_t payload_bytes = 0) const;

 private:
  std::string fields_;
};

/// Throws DataLoss where the message ends early.
class MessageReader {
 public:
  explicit MessageReader(Message message) : message_(std::move(message)) {}

  int64_t integer();
  std::string_view text();
  Dims integers();
  Outcome outcome();
  const std::byte* payload(int64_t bytes);

 private:
  const std::byte* take(int64_t bytes);

  Message message_;
  int64_t position_ = 0;
};

}  // namespace ferrule::runtime::mpi
