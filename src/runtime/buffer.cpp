#include "runtime/buffer.h"

#include <utility>

#include "runtime/copy.h"

namespace ferrule::runtime {

// Releasing borrowed storage calls into the host program, so it never happens under the lock.

void Buffer::check_live() const {
  if (contents_.storage) return;
  fail(Code::InvalidArgument, "the ", type(), " buffer has been ", donated_ ? "donated" : "deleted");
}

bool Buffer::is_deleted() const {
  const std::lock_guard lock(mutex_);
  return !contents_.storage;
}

void Buffer::erase() {
  Contents released;
  const std::lock_guard lock(mutex_);
  std::swap(released, contents_);
  readers_.clear();
}

EventPtr Buffer::defined() const {
  const std::lock_guard lock(mutex_);
  check_live();
  return contents_.defined;
}

std::byte* Buffer::address() const {
  const std::lock_guard lock(mutex_);
  if (externally_held_) return externally_held_->data();
  check_live();
  return contents_.storage->data();
}

Contents Buffer::read(const EventPtr& until) {
  const std::lock_guard lock(mutex_);
  check_live();
  std::erase_if(readers_, [](const EventPtr& reader) { return reader->is_ready(); });
  if (readers_.empty() || readers_.back() != until) readers_.push_back(until);
  return contents_;
}

Donated Buffer::donate() {
  const std::lock_guard lock(mutex_);
  check_live();
  donated_ = true;
  const bool writable = external_references_ == 0 && !contents_.storage->is_borrowed();
  return {std::exchange(contents_, {}), writable, std::exchange(readers_, {})};
}

void Buffer::add_external_reference() {
  const std::lock_guard lock(mutex_);
  check_live();
  externally_held_ = contents_.storage;
  ++external_references_;
}

void Buffer::drop_external_reference() {
  std::shared_ptr<Storage> released;
  const std::lock_guard lock(mutex_);
  if (external_references_ == 0) fail(Code::InvalidArgument, "the buffer has no external reference to drop");
  if (--external_references_ == 0) std::swap(released, externally_held_);
}

Contents Buffer::copy() {
  const int64_t bytes = type().bytes();
  auto storage = std::make_shared<Storage>(bytes);
  return {storage, when_defined([storage, bytes](const std::byte* data) {
            copy_bytes(storage->data(), data, bytes);
          })};
}

EventPtr Buffer::when_defined(std::function<void(const std::byte*)> consume) {
  auto done = std::make_shared<Event>();
  const Contents contents = read(done);
  contents.defined->on_ready(
      [done, storage = contents.storage, consume = std::move(consume)](const Outcome& outcome) {
        done->set(outcome ? outcome : outcome_of([&] { consume(storage->data()); }));
      });
  return done;
}

}  // namespace ferrule::runtime
