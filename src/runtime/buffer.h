// Arrays that the host program holds and that programs read, define and take over.
#pragma once

#include <memory>
#include <vector>

#include "base/fork.h"
#include "base/type.h"
#include "runtime/event.h"
#include "runtime/storage.h"

namespace ferrule::runtime {

/// Keeps an array's memory alive. The address is known at once; the elements are once `defined` succeeds.
struct Contents {
  std::shared_ptr<Storage> storage;
  EventPtr defined;
};

/// What a buffer leaves behind when it is donated.
struct Donated {
  Contents contents;
  /// False where something outside Ferrule can still see the memory.
  bool writable = false;
  /// The memory may be written only after these.
  std::vector<EventPtr> readers;
};

/// A dense, row-major, immutable array. Thread-safe. Whatever needs the elements of a deleted or donated
/// buffer throws InvalidArgument.
class Buffer {
 public:
  Buffer(std::shared_ptr<const Type> type, Contents contents)
      : type_(std::move(type)), contents_(std::move(contents)) {}

  const Type& type() const { return *type_; }
  bool is_deleted() const;
  /// Work that is already launched keeps the memory until it ends, and so do external references.
  void erase();
  EventPtr defined() const;
  /// Valid while the buffer is live or has an external reference.
  std::byte* address() const;

  /// Nothing overwrites the elements until `until` is ready.
  Contents read(const EventPtr& until);
  /// Deletes the buffer.
  Donated donate();

  void add_external_reference();
  void drop_external_reference();

  /// A buffer with the same elements in memory of its own, defined as soon as this one is.
  Contents copy();
  /// Passes the elements to `consume` once they are defined. The event is ready when that has returned.
  EventPtr when_defined(std::function<void(const std::byte*)> consume);

 private:
  void check_live() const;

  const std::shared_ptr<const Type> type_;
  mutable BriefMutex mutex_;
  Contents contents_;
  bool donated_ = false;
  std::vector<EventPtr> readers_;
  int64_t external_references_ = 0;
  std::shared_ptr<Storage> externally_held_;
};

}  // namespace ferrule::runtime
